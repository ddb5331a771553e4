package network

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

type (
	// AtSecret names a secret.
	AtSecret struct {
		Secret string `path:"secret" maxLength:"64"`
	}
	// A SecretRequest sets all of a secret.
	SecretRequest struct {
		Value     string    `json:"value" writeOnly:"true" doc:"The secret itself, as one line of up to 8 KiB. The API never returns it"`
		Hosts     []string  `json:"hosts" minItems:"1" maxItems:"64" nullable:"false" doc:"The only hosts to which the secret is sent. Each is a host name, or a pattern such as *.example.com"`
		Sandbox   string    `json:"sandbox,omitempty" doc:"If set, the name of the only sandbox that may use the secret"`
		ExpiresAt time.Time `json:"expiresAt,omitzero" required:"false"`
	}
	// A SecretList is in order of name, and holds no values.
	SecretList struct {
		Secrets []sandbox.Secret `json:"secrets" nullable:"false"`
	}
)

func setSecret(ctx context.Context, in *struct {
	AtSecret
	Body SecretRequest
}) (*rest.JSON[sandbox.Secret], error) {
	c := rest.Client(ctx)
	e := audit.Event{Action: "secret.set", Target: in.Secret}
	if err := requireWrite(c, e); err != nil {
		return nil, err
	}
	want := in.Body
	secret := sandbox.Secret{Name: in.Secret, Hosts: want.Hosts, Sandbox: want.Sandbox, ExpiresAt: want.ExpiresAt.UTC()}
	sealed, err := c.Gate.Seal(ctx, c.Namespace, secret, want.Value)
	if err := cmp.Or(err, sandbox.CheckOptionalName(want.Sandbox)); err != nil {
		return nil, err
	}
	e.Settings, _ = json.Marshal(sealed.Secret)
	return rest.Answer(sealed.Secret, store(ctx, c, sealed, e))
}

func deleteSecret(ctx context.Context, in *AtSecret) (*rest.NoContent, error) {
	c := rest.Client(ctx)
	e := audit.Event{Action: "secret.delete", Target: in.Secret}
	if err := requireWrite(c, e); err != nil {
		return nil, err
	}
	// Storing a secret that has no value deletes it.
	return nil, store(ctx, c, sandbox.SealedSecret{Secret: sandbox.Secret{Name: in.Secret}}, e)
}

// requireWrite audits a refusal.
func requireWrite(c *pipeline.Client, e audit.Event) error {
	err := c.May(auth.Write, "")
	if err != nil {
		c.Ledger.RecordCaller(c.Caller, c.Namespace, e, err)
	}
	return err
}

func store(ctx context.Context, c *pipeline.Client, secret sandbox.SealedSecret, e audit.Event) error {
	err := c.Admit(ctx, func(ctx context.Context) error { return c.Registry.Secrets.Set(ctx, c.Namespace, secret) })
	c.Ledger.RecordCaller(c.Caller, c.Namespace, e, err)
	return err
}

// listSecrets shows a token for one sandbox only the secrets which that sandbox can use.
func listSecrets(ctx context.Context, _ *struct{}) (*rest.JSON[SecretList], error) {
	c := rest.Client(ctx)
	if err := cmp.Or(c.May(auth.Read, c.Sandbox), c.Registry.Policies.AwaitFresh(ctx)); err != nil {
		return nil, err
	}
	usable := slices.DeleteFunc(c.Registry.Secrets.List(c.Namespace), func(secret sandbox.Secret) bool {
		return c.Sandbox != "" && secret.Sandbox != "" && secret.Sandbox != c.Sandbox
	})
	return rest.Answer(SecretList{usable}, nil)
}
