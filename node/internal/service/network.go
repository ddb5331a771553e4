package service

import (
	"cmp"
	"context"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// cleanNetwork refuses a request's network if it is not the caller's to set, or could not be enforced.
func (s *Service) cleanNetwork(ctx context.Context, c Caller, r *op.Request) (err error) {
	if r.Patch.Set.Network == nil && r.Patch.Extend == nil {
		return nil
	}
	if c.Sandbox != "" {
		return sandbox.Forbidden.Errorf("a token for one sandbox cannot set its network; use one for the namespace")
	}
	if err := s.Registry.Trusted(ctx); err != nil {
		return err
	}
	r.Patch.PinNetwork = r.Kind == op.Patch && !r.KeepNetwork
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
		return sandbox.Forbidden.Errorf(
			"a token for one sandbox cannot set deleteAfter or deleteAt; use one for the namespace",
		)
	}
	if c.Sandbox == "" || r.Kind != op.Delete {
		return nil
	}
	record, err := s.Registry.Find(ctx, r.Key)
	if record != nil && record.Spec.Network.Text() != s.Registry.Policy(c.Namespace).DefaultSpec.Network.Text() {
		return sandbox.Forbidden.Errorf(
			"a token for one sandbox cannot delete it while it has a network of its own; use one for the namespace",
		)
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
	if err := cmp.Or(
		sandbox.CheckName(cmp.Or(key.Name, "any")),
		c.May(auth.Read, key.Name),
		s.Registry.Trusted(ctx),
	); err != nil {
		return e, err
	}
	if err := s.cleanNetwork(ctx, c, &r); err != nil {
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
