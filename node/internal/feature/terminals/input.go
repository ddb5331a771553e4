package terminals

import (
	"cmp"
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/feature/runs"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// Keys are input for a session, or a new size for its window, or both.
type Keys struct {
	Session string
	// OutputID is set by a viewer. The keys then reach the session only while its output has this ID, so that they
	// never reach a program that was started later under the same name.
	OutputID string
	Window   sandbox.Window
	Data     []byte
}

func (k Keys) fromViewer() bool { return k.OutputID != "" }

// Type gives input to a session's program. A viewer's keys are neither audited nor rate-limited, since its attachment
// was both.
var Type = op.Define(op.Traits{Name: "terminal.input", Scope: auth.Run, Interactive: true}, op.Steps[Keys, op.None]{
	Validate:       func(in *Keys) error { return cmp.Or(checkWindow(in.Window), checkControllable(in.Session)) },
	SkipsRateLimit: Keys.fromViewer,
	Audit: func(in Keys) op.Audit {
		event := auditSession(in.Session)
		event.Skip = in.fromViewer()
		return event
	},
	Awake: typeKeys,
})

func typeKeys(ctx context.Context, s *host.Awake, call *op.Call[Keys, op.None]) error {
	ctx, done := begin(ctx, s)
	defer done()
	session, err := s.Terminals.Find(call.In.Session, call.In.OutputID)
	if err != nil {
		return err
	}
	if err := s.Terminals.Resize(ctx, session, call.In.Window); err != nil || len(call.In.Data) == 0 {
		return err
	}
	by := typist{via: call.FollowUp, key: call.Key, actor: call.Actor, pass: call.Pass}
	by.pass.SandboxID = s.Record().ID
	return s.Terminals.Type(ctx, session, call.In.Data, by)
}

// A typist is whoever typed the last key of a REPL's statement. The statement is a run of that caller's, so it is
// checked, metered and audited like any other, and fails if the caller has lost its access meanwhile.
type typist struct {
	via   op.Doer
	key   sandbox.Key
	actor op.Actor
	pass  sandbox.Pass
}

func (t typist) Evaluate(ctx context.Context, code string, print func(sandbox.Output)) (sandbox.Result, error) {
	target := op.Target{Via: t.via, Envelope: op.Envelope{Key: t.key, Actor: t.actor, Pass: t.pass}}
	finished, err := runs.Run.Stream(ctx, target, sandbox.Run{Code: code}, op.Streams[op.Finished]{
		Output: func(output sandbox.Output) error {
			print(output)
			return nil
		},
	})
	if finished.Result == nil {
		return sandbox.Result{}, err
	}
	return *finished.Result, err
}
