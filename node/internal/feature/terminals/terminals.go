// Package terminals has terminal sessions, their viewers, their recordings, and the tickets with which a page attaches.
//
// A viewer's WebSocket ends at the node where it entered. That node first asks the owner for the session's screen, and
// then sends each keystroke to the owner as an operation. Output comes back over one relay for each session, which all
// of the node's viewers of that session share (relays.go).
package terminals

import (
	"cmp"
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/pty"
)

func auditSession(name string) op.Audit { return op.Audit{Target: name, NotContent: true} }

// checkControllable refuses a name that no session with a program can have.
func checkControllable(session string) error {
	if session == sandbox.Activity {
		return sandbox.Invalid.Errorf("the session %q can only be watched", sandbox.Activity)
	}
	return sandbox.CheckSession(session)
}

// checkWindow accepts the zero window, which stands for no change.
func checkWindow(window sandbox.Window) error {
	if window == (sandbox.Window{}) {
		return nil
	}
	return window.Check()
}

func checkLaunch(launch *host.Launch) error {
	if launch.Exec != nil && launch.Shell == "js" {
		return sandbox.Invalid.Errorf(`the shell "js" takes no command, cwd, env or user`)
	}
	return cmp.Or(checkWindow(launch.Window), checkControllable(launch.Session))
}

// Started is the answer of Start. New is false if the session was running already.
type Started struct {
	Terminal sandbox.Terminal
	New      bool
}

// Start starts a session, unless it is running.
var Start = op.Define(
	op.Traits{Name: "terminal.start", Scope: auth.Run, WhenMissing: op.CreateOnFirstUse},
	op.Steps[host.Launch, Started]{
		Validate: checkLaunch,
		Audit:    func(in host.Launch) op.Audit { return auditSession(in.Session) },
		Code:     func(in *host.Launch) op.Code { return op.Code{Exec: in.Exec} },
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[host.Launch, Started]) error {
			ctx, done := begin(ctx, s)
			defer done()
			session, isNew, err := s.Terminals.FindOrStart(ctx, call.In, true)
			if err != nil {
				return err
			}
			return call.Answer(Started{session.Describe(), isNew})
		},
	},
)

// begin returns a context that also ends when the sandbox stops. The handler defers the returned function, which
// releases that context and resumes a sleeping VM in the background.
func begin(ctx context.Context, s *host.Awake) (_ context.Context, done func()) {
	ctx, release := s.UntilStop(ctx)
	return ctx, func() {
		s.ResumeVM()
		release()
	}
}

// Kill ends the program of the session with a name.
var Kill = op.Define(op.Traits{Name: "terminal.kill", Scope: auth.Run, Frees: true}, op.Steps[string, op.None]{
	Validate: func(session *string) error { return checkControllable(*session) },
	Audit:    auditSession,
	Awake: func(ctx context.Context, s *host.Awake, call *op.Call[string, op.None]) error {
		ctx, done := begin(ctx, s)
		defer done()
		session, err := s.Terminals.Find(call.In, "")
		if err != nil {
			return err
		}
		return s.Terminals.Kill(ctx, session)
	},
})

// List lists a sandbox's sessions, in order of name.
var List = op.Define(
	op.Traits{Name: "terminal.list", Scope: auth.Read, OrScope: auth.Run, Reads: true},
	op.Steps[op.None, []sandbox.Terminal]{
		Owned: func(ctx context.Context, s *host.Owned, call *op.Call[op.None, []sandbox.Terminal]) error {
			return s.ViewTerminals(ctx, func(set *pty.Set) error {
				var list []sandbox.Terminal
				for _, session := range set.Sessions() {
					list = append(list, session.Describe())
				}
				return call.Answer(list)
			})
		},
	},
)
