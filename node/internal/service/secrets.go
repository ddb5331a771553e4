package service

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress"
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
	sealed, err := sandbox.SealedSecret{Secret: sandbox.Secret{Name: name}}, c.May(auth.Write, "")
	e := audit.Event{Actor: c.ID, Client: c.Address, RequestID: c.RequestID, Action: "secret.delete", Target: name}
	if r != nil {
		if e.Action = "secret.set"; err == nil {
			sealed, err = s.Gate.Seal(ctx, c.Namespace, sandbox.Secret{Name: name, Hosts: r.Hosts, Sandbox: r.Sandbox, ExpiresAt: r.ExpiresAt.UTC()}, r.Value)
			if err = cmp.Or(err, sandbox.CheckName(cmp.Or(r.Sandbox, "any"))); err != nil {
				return sandbox.Secret{}, err
			}
			e.Settings, _ = json.Marshal(sealed.Secret)
		}
	}
	if err == nil {
		err = s.admitted(ctx, c, func(ctx context.Context) error { return s.Registry.SetSecret(ctx, c.Namespace, sealed) })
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

// cleanNetwork refuses a request's network if it is not the caller's to set, or could not be enforced.
func (s *Service) cleanNetwork(ctx context.Context, c Caller, r *op.Request) (err error) {
	if r.Patch.Set.Network == nil && r.Patch.Extend == nil {
		return nil
	} else if c.Sandbox != "" {
		return sandbox.Forbidden.Errorf("a token for one sandbox cannot set its network; use one for the namespace")
	} else if err := s.Registry.Trusted(ctx); err != nil {
		return err
	}
	if more := r.Patch.Extend; more != nil {
		if r.Patch.Extend, err = s.Gate.CleanNetwork("network", r.Key, more); err == nil {
			r.Patch.Extend.Preset = more.Preset // which may be none
		}
		return err
	}
	r.Patch.Set.Network, err = s.Gate.CleanNetwork("network", r.Key, r.Patch.Set.Network)
	return err
}

// mayLoseNetwork keeps a token for one sandbox from having that made again, with the default spec's.
func (s *Service) mayLoseNetwork(ctx context.Context, c Caller, r op.Request) error {
	if c.Sandbox != "" && (r.Patch.Set.DeleteAfter != "" || r.Patch.Set.DeleteAt != "") {
		return sandbox.Forbidden.Errorf("a token for one sandbox cannot set deleteAfter or deleteAt; use one for the namespace")
	} else if c.Sandbox == "" || r.Kind != op.Delete {
		return nil
	}
	record, err := s.Registry.Find(ctx, r.Key)
	if record != nil && record.Spec.Network.Text() != s.Registry.Policy(c.Namespace).DefaultSpec.Network.Text() {
		return sandbox.Forbidden.Errorf("a token for one sandbox cannot delete it while it has a network of its own; use one for the namespace")
	}
	return err
}

// A Trial asks for the verdict on a request that is not made.
type Trial struct {
	Target  string           `json:"target" maxLength:"4096" doc:"A URL, or HOST:PORT for a connection"`
	Method  string           `json:"method,omitempty" maxLength:"20" doc:"GET by default"`
	Sandbox string           `json:"sandbox,omitempty" doc:"Whose network to try. By default the namespace's default spec's"`
	Network *sandbox.Network `json:"network,omitempty" doc:"To try in place of that"`
}

// Explain gives that verdict.
func (s *Service) Explain(ctx context.Context, c Caller, t Trial) (e egress.Explanation, err error) {
	key := sandbox.Key{Namespace: c.Namespace, Name: cmp.Or(t.Sandbox, c.Sandbox)}
	r := op.Request{Key: key, Patch: sandbox.Patch{Set: sandbox.Spec{Network: t.Network}}}
	if err := cmp.Or(sandbox.CheckName(cmp.Or(key.Name, "any")), c.May(auth.Read, key.Name), s.Registry.Trusted(ctx)); err != nil {
		return e, err
	} else if err := s.cleanNetwork(ctx, c, &r); err != nil {
		return e, err
	}
	network := cmp.Or(r.Patch.Set.Network, s.Registry.Policy(c.Namespace).DefaultSpec.Network)
	if key.Name != "" && t.Network == nil {
		record, err := s.find(ctx, key)
		if err != nil {
			return e, err
		}
		network = record.Spec.Network
	}
	err = s.admitted(ctx, c, func(ctx context.Context) error {
		e, err = s.Gate.Explain(ctx, key, network, t.Method, t.Target)
		return err
	})
	return e, err
}
