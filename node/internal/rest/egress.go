package rest

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/service"
)

type (
	// A SecretList is in order of name, and holds no values.
	SecretList struct {
		Secrets []sandbox.Secret `json:"secrets" nullable:"false"`
	}
	// A ScanRequest is code that is not to be run.
	ScanRequest struct {
		Code     string `json:"code"`
		Language string `json:"language,omitempty" doc:"javascript (the default), typescript, python or bash"`
	}
)

// AtSecret is the part of a request that names one.
type AtSecret struct {
	Secret string `path:"secret" maxLength:"64"`
}

func (d *door) egressRoutes() {
	const one = "/v1/secrets/{secret}"
	register(d, route{"PUT", one, "setSecret", "Set or replace a secret, which rules then add to requests"},
		func(ctx context.Context, in *struct {
			AtSecret
			Body service.SecretRequest
		}) (*answer[sandbox.Secret], error) {
			return answering(d.SetSecret(ctx, caller(ctx), in.Secret, &in.Body))
		})
	register(d, route{"DELETE", one, "deleteSecret", "Delete a secret, and end the requests that use it"},
		func(ctx context.Context, in *AtSecret) (*struct{}, error) {
			_, err := d.SetSecret(ctx, caller(ctx), in.Secret, nil)
			return nil, err
		})
	register(d, route{"GET", "/v1/secrets", "listSecrets", "List secrets, without their values"},
		func(ctx context.Context, _ *struct{}) (*answer[SecretList], error) {
			secrets, err := d.Secrets(ctx, caller(ctx))
			return answering(SecretList{secrets}, err)
		})
	register(d, route{"POST", "/v1/policy/check", "checkPolicy", "Explain the verdict that a request would get"},
		func(ctx context.Context, in *struct{ Body service.Trial }) (*answer[egress.Explanation], error) {
			return answering(d.Explain(ctx, caller(ctx), in.Body))
		})
	register(d, route{"POST", "/v1/policy/scan", "scanCode", "Scan code, without running it"},
		func(ctx context.Context, in *struct{ Body ScanRequest }) (*answer[service.Scan], error) {
			return answering(
				d.Scan(ctx, caller(ctx), sandbox.Source{Name: "code", Language: in.Body.Language, Code: in.Body.Code}),
			)
		}, runSized)
}
