package service

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A SecretRequest sets all of a secret.
type SecretRequest struct {
	Value     string    `json:"value" writeOnly:"true" doc:"One line, of up to 8 KiB. It is never read back"`
	Hosts     []string  `json:"hosts" minItems:"1" maxItems:"64" nullable:"false" doc:"Names, or *.example.com: the only ones that it is sent to"`
	Sandbox   string    `json:"sandbox,omitempty" doc:"The name of the only one that may use it"`
	ExpiresAt time.Time `json:"expiresAt,omitzero" required:"false"`
}

// SetSecret replaces one of the caller's namespace, or without a request deletes it.
func (s *Service) SetSecret(ctx context.Context, c Caller, name string, r *SecretRequest) (sandbox.Secret, error) {
	sealed := sandbox.SealedSecret{Secret: sandbox.Secret{Name: name}}
	err := c.May(auth.Write, "")
	e := c.did(audit.Event{Action: "secret.delete", Target: name})
	if r != nil {
		e.Action = "secret.set"
		if err == nil {
			sealed, err = s.Gate.Seal(
				ctx,
				c.Namespace,
				sandbox.Secret{Name: name, Hosts: r.Hosts, Sandbox: r.Sandbox, ExpiresAt: r.ExpiresAt.UTC()},
				r.Value,
			)
			if err = cmp.Or(err, sandbox.CheckName(cmp.Or(r.Sandbox, "any"))); err != nil {
				return sandbox.Secret{}, err
			}
			e.Settings, _ = json.Marshal(sealed.Secret)
		}
	}
	if err == nil {
		err = s.admitted(ctx, c, func(ctx context.Context) error {
			return s.Registry.SetSecret(ctx, c.Namespace, sealed)
		})
	}
	e.Outcome = outcome(op.Event{}, err)
	s.record(c.Namespace, e)
	return sealed.Secret, err
}

// Secrets lists those that the caller's sandboxes can use, without their values.
func (s *Service) Secrets(ctx context.Context, c Caller) ([]sandbox.Secret, error) {
	if err := cmp.Or(c.May(auth.Read, c.Sandbox), s.Registry.Trusted(ctx)); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(s.Registry.Secrets(c.Namespace), func(secret sandbox.Secret) bool {
		return c.Sandbox != "" && secret.Sandbox != "" && secret.Sandbox != c.Sandbox
	}), nil
}
