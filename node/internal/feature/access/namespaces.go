package access

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/ledger"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/placement"
)

// AtNamespace names a namespace.
type AtNamespace struct {
	Namespace string `path:"namespace"`
}

func getNamespace(ctx context.Context, in *AtNamespace) (*rest.JSON[placement.Policy], error) {
	c := rest.Client(ctx)
	if err := cmp.Or(
		c.May(auth.Admin, ""),
		sandbox.CheckNamespace(in.Namespace),
		c.Registry.Policies.AwaitFresh(ctx),
	); err != nil {
		return nil, err
	}
	return rest.Answer(c.Registry.Policies.Get(in.Namespace), nil)
}

func setNamespace(ctx context.Context, in *struct {
	AtNamespace
	Body placement.Policy
}) (_ *rest.JSON[placement.Policy], err error) {
	c := rest.Client(ctx)
	p := in.Body
	err = cmp.Or(c.Ledger.RequireAdmin(c.Caller, "namespace.update"), sandbox.CheckNamespace(in.Namespace), check(p))
	if err != nil {
		return nil, err
	}
	if err := c.Registry.Policies.AwaitFresh(ctx); err != nil {
		return nil, err
	}
	p.Reach, p.DefaultSpec.Network, err = c.Gate.CleanReach(in.Namespace, p.Reach, p.DefaultSpec.Network)
	if err != nil {
		return nil, err
	}
	if err := c.Registry.Policies.Set(ctx, in.Namespace, p); err != nil {
		return nil, err
	}
	c.Ledger.RecordCaller(c.Caller, in.Namespace, audit.Event{Action: "namespace.update", Settings: redacted(p)}, nil)
	return rest.Answer(c.Registry.Policies.Get(in.Namespace), nil)
}

func check(p placement.Policy) error {
	err := cmp.Or(p.DefaultSpec.Check(), p.AuditRetention.Check("auditRetention"))
	for _, name := range rest.OrZero(p.AllowBindings) {
		err = cmp.Or(err, sandbox.CheckBinding("allowBindings", name))
	}
	return err
}

// redacted hides the values that may hold the operator's credentials, since the namespace's own tokens can read its
// log.
func redacted(p placement.Policy) json.RawMessage {
	p.DefaultSpec.Env = ledger.WithoutValues(p.DefaultSpec.Env)
	p.DefaultSpec.Network = policy.Redacted(p.DefaultSpec.Network)
	p.Webhooks = ledger.WithoutValues(p.Webhooks)
	p.Bindings = ledger.WithoutValues(p.Bindings)
	text, _ := json.Marshal(p)
	return text
}
