// Package ports has the operations that reach TCP ports in a sandbox's VM, and that give those ports preview URLs.
package ports

import (
	"context"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// Exposure is the answer of the operations on previews: all the exposed ports of the sandbox with an ID.
type Exposure struct {
	SandboxID string
	Ports     []sandbox.Exposed
}

func exposureOf(s *host.Owned) Exposure { return Exposure{s.Record().ID, s.Record().Ports} }

func auditPort(port int) op.Audit { return op.Audit{Target: strconv.Itoa(port), NotContent: true} }

// ExposeInput names a port. A Public preview needs no token.
type ExposeInput struct {
	Port   int
	Public bool
}

// Expose gives a port a preview URL.
var Expose = op.Define(
	op.Traits{Name: "port.expose", Scope: auth.Run, WhenMissing: op.CreateOnFirstUse},
	op.Steps[ExposeInput, Exposure]{
		Audit: func(in ExposeInput) op.Audit { return auditPort(in.Port) },
		Owned: func(_ context.Context, s *host.Owned, call *op.Call[ExposeInput, Exposure]) error {
			if s.Record().Spec.Tier == "isolate" {
				return sandbox.TierRequired.Errorf(
					`sandbox %q has tier "isolate", which has no ports; set its tier to "auto"`, call.Key.Name)
			}
			s.MarkUsed()
			err := s.Change(func(owned *placement.Owned) error { return owned.Expose(call.In.Port, call.In.Public) })
			return call.AnswerOrFail(exposureOf(s), err)
		},
	},
)

// Unexpose takes a port's preview away, with its token and its connections.
var Unexpose = op.Define(op.Traits{Name: "port.unexpose", Scope: auth.Run, Frees: true}, op.Steps[int, op.None]{
	Audit: auditPort,
	Owned: func(_ context.Context, s *host.Owned, call *op.Call[int, op.None]) error {
		return s.Change(func(owned *placement.Owned) error { return owned.Unexpose(call.In) })
	},
})

// List lists the ports that have previews. It needs the scope run, since its answer has the previews' tokens.
var List = op.Define(op.Traits{Name: "port.list", Scope: auth.Run, Reads: true}, op.Steps[op.None, Exposure]{
	Owned: func(_ context.Context, s *host.Owned, call *op.Call[op.None, Exposure]) error {
		return call.Answer(exposureOf(s))
	},
})
