package rest

import (
	"context"
	"net/http"

	"github.com/sandbar-edge/sandbar/node/internal/service"
	"github.com/sandbar-edge/sandbar/placement"
)

// A TokenList holds no secrets.
type TokenList struct {
	Tokens []placement.Token `json:"tokens" nullable:"false"`
}

func (d *door) adminRoutes() {
	register(d, route{"POST", "/v1/tokens", "createToken", "Make a token; its secret is shown only here"},
		func(ctx context.Context, in *struct{ Body service.Grant }) (*answer[service.Issued], error) {
			return answering(d.IssueToken(ctx, caller(ctx), in.Body))
		}, status(http.StatusCreated))
	register(d, route{"GET", "/v1/tokens", "listTokens", "List the tokens that still work"},
		func(ctx context.Context, _ *struct{}) (*answer[TokenList], error) {
			tokens, err := d.ListTokens(ctx, caller(ctx))
			return answering(TokenList{tokens}, err)
		})
	register(d, route{"DELETE", "/v1/tokens/{id}", "revokeToken", "Revoke a token, and end its requests"},
		func(ctx context.Context, in *struct {
			ID string `path:"id"`
		}) (*struct{}, error) {
			return nil, d.RevokeToken(ctx, caller(ctx), in.ID)
		})

	const namespace = "/v1/namespaces/{namespace}"
	register(d, route{"GET", namespace, "getNamespace", "Show a namespace's settings"},
		func(ctx context.Context, in *struct {
			Namespace string `path:"namespace"`
		}) (*answer[placement.Policy], error) {
			return answering(d.Policy(ctx, caller(ctx), in.Namespace, nil))
		})
	register(d, route{"PUT", namespace, "setNamespace", "Replace a namespace's settings"},
		func(ctx context.Context, in *struct {
			Namespace string `path:"namespace"`
			Body      placement.Policy
		}) (*answer[placement.Policy], error) {
			return answering(d.Policy(ctx, caller(ctx), in.Namespace, &in.Body))
		})
}
