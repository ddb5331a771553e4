package host

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/pty"
)

// hangUpGrace is how long a shell has to end its jobs before it is killed.
const hangUpGrace = time.Second

var defaultWindow = sandbox.Window{Cols: 80, Rows: 24}

// terminals are the part of a session that runs their programs.
type terminals struct {
	desk *desk
	// opened says that the desk is loaded, and no longer in the tree.
	opened  atomic.Bool
	opening sync.Mutex
	// launching is held while one is started.
	launching sync.Mutex
	// repls has a *repl for each *pty.Session of JavaScript that has been used since the wake.
	repls sync.Map
}

type repl struct {
	once sync.Once
	*pty.REPL
}

// A typist runs the statements that it ends, if it still has access when their turn comes.
type typist struct {
	actor op.Actor
	pass  sandbox.Pass
}

func (s *session) doTerminal(ctx context.Context, r op.Request, emit op.Emit) error {
	ctx, release := sandbox.Within(ctx, s.ctx)
	defer release()
	defer s.rouse()
	if err := s.openDesk(); err != nil {
		return err
	}
	if r.Kind == op.DropRecording {
		s.flushRecordings()
		return cmp.Or(pty.DeleteRecording(s.tree.Journal(), r.Name), s.commit())
	}
	t, err := s.desk.Session(r.Terminal.Session, r.Terminal.ID)
	created := false
	if r.Kind == op.Attach || r.Kind == op.StartTerminal {
		t, created, err = s.findOrStart(ctx, r)
	}
	if err != nil && s.handover.Load() {
		return errHandedOver
	}
	if err != nil {
		return err
	}
	switch r.Kind {
	case op.KillTerminal:
		return s.kill(ctx, t)
	case op.Type:
		if err := s.resize(ctx, t, r.Terminal.Window); err != nil || len(r.Terminal.Input) == 0 {
			return err
		}
		return tooLate(s.give(ctx, t, r))
	case op.StartTerminal:
		return emit(op.Event{Terminals: []sandbox.Terminal{t.Describe()}, Created: created})
	}
	if err := s.resize(ctx, t, r.Terminal.Window); err != nil {
		return err
	}
	return s.desk.emitFrames(ctx, r, s.record(), emit)
}

// findOrStart starts a session that has ended again only if that is all that was asked for.
func (s *session) findOrStart(ctx context.Context, r op.Request) (_ *pty.Session, created bool, _ error) {
	s.launching.Lock()
	defer s.launching.Unlock()
	want := r.Terminal
	t, _ := s.desk.Session(want.Session, "")
	if t != nil && t.Running() && t.Process() != "" {
		if _, err := s.process(ctx, t.Process()); err != nil && !errors.Is(err, sandbox.NotFound) {
			return nil, false, err
		} else if err != nil && t.Orphan(s.whyLost()) {
			t = nil
		}
	}
	if t != nil && (t.Running() || r.Kind == op.Attach) {
		return t, false, nil
	}
	js := want.Shell == "js" || want.Shell == "" && r.Exec == nil && s.record().Spec.Tier == "isolate"
	window := cmp.Or(want.Window, defaultWindow)
	t, err := s.desk.Start(want.Session, window, func() (string, error) {
		if js {
			return "", nil
		}
		if allowed := s.h.Registry.Policy(
			r.Key.Namespace,
		).AllowCommands; r.Exec == nil && allowed != nil &&
			!slices.Contains(*allowed, "bash") {
			return "", sandbox.PolicyDenied.Errorf(
				`"bash" is not in the namespace's allowCommands; use the shell js, or have the operator add it`,
			)
		}
		return s.machine.StartTerminal(ctx, *cmp.Or(r.Exec, &sandbox.Exec{Argv: []string{"bash"}}), window)
	})
	if err == nil && js {
		s.repl(t)
	} else if err == nil {
		go s.pump(t)
	}
	return t, true, err
}

func (s *session) repl(t *pty.Session) *repl {
	found, _ := s.repls.LoadOrStore(t, &repl{})
	r := found.(*repl)
	r.once.Do(func() {
		r.REPL = t.REPL(
			s.ctx,
			func(ctx context.Context, by any, code string, print func(sandbox.Output)) (result sandbox.Result,
				err error) {
				request := op.Request{
					Kind:   op.Run,
					Key:    s.record().Key,
					Pass:   by.(typist).pass,
					Actor:  by.(typist).actor,
					Run:    &sandbox.Run{Code: code},
					Stream: true,
				}
				err = s.h.Execute(ctx, request, func(e op.Event) error {
					if e.Output != nil {
						print(*e.Output)
					} else if e.Result != nil {
						result = *e.Result
					}
					return nil
				})
				return result, err
			},
		)
		go func() {
			select {
			case <-t.Done():
				s.repls.Delete(t)
			case <-s.ctx.Done():
			}
		}()
	})
	return r
}

func (s *session) resize(ctx context.Context, t *pty.Session, window sandbox.Window) error {
	return t.Resize(window, func() error {
		if t.Process() == "" {
			s.repl(t).Resize(window)
			return nil
		}
		return s.machine.Resize(context.WithoutCancel(ctx), t.Process(), window)
	})
}

func (s *session) give(ctx context.Context, t *pty.Session, r op.Request) error {
	switch {
	case !t.Running():
		return sandbox.ProcessExited.Errorf(
			"terminal session %q has ended; start it again with PUT",
			r.Terminal.Session,
		)
	case t.Process() != "":
		return s.machine.Write(ctx, t.Process(), r.Terminal.Input, false)
	}
	r.Pass.SandboxID = s.record().ID
	return s.repl(t).Type(ctx, r.Terminal.Input, typist{r.Actor, r.Pass})
}

func (s *session) kill(ctx context.Context, t *pty.Session) error {
	if t.Process() == "" {
		t.Exit(129)
	}
	for _, signal := range []string{"SIGHUP", "SIGKILL"} {
		if !t.Running() {
			return nil
		}
		if err := s.machine.Signal(ctx, t.Process(), signal); err != nil && !errors.Is(err, sandbox.NotFound) {
			return err
		}
		select {
		case <-t.Done():
		case <-time.After(hangUpGrace):
		}
	}
	t.Exit(137) // whatever its guest has yet to say
	return nil
}

// pump connects a session with its process, until either or the wake ends.
func (s *session) pump(t *pty.Session) {
	id := t.Process()
	err := t.Pump(s.ctx, func(ctx context.Context, offset int64) (sandbox.Log, error) {
		log, err := s.readLog(ctx, id, offset, true)
		if len(log.Outputs) > 0 {
			s.h.touchAwake(s.record().Key)
		}
		return log, err
	}, func(ctx context.Context, data []byte) error { return s.machine.Write(ctx, id, data, false) })
	if errors.Is(err, sandbox.NotFound) {
		t.Orphan(s.whyLost())
	} else if state := t.Describe(); state.ExitCode != nil {
		if _, lost := s.desk.Session(state.Session, state.ID); lost == nil { // or else its ID may be a restored one's
			s.machine.Forget(s.ctx, id)
		}
	}
}

// readLog fails with NotFound if the process was lost, and otherwise if the sandbox is stopping.
func (s *session) readLog(ctx context.Context, id string, offset int64, wait bool) (log sandbox.Log, err error) {
	for try := 0; try < 2 && ctx.Err() == nil; try++ { // the first only learns that the guest has gone
		if log, err = s.machine.Take(ctx, id, offset, wait); err == nil {
			return log, nil
		}
	}
	return log, cmp.Or(context.Cause(ctx), err)
}

func (s *session) whyLost() string {
	return cmp.Or(s.machine.Notice(), "the sandbox's processes were lost")
}

// resumeTerminals follows what was running when the guest was saved.
func (s *session) resumeTerminals() {
	for _, t := range s.desk.Sessions() {
		if t.Process() != "" && t.Running() {
			go s.pump(t)
		}
	}
	for id, entry := range s.desk.Activity.Processes() {
		go s.showProcess(id, entry)
	}
}

func (s *session) loseProcesses(why string) {
	for _, t := range s.desk.Sessions() {
		if t.Process() != "" {
			t.Lose(why)
		}
	}
	for _, entry := range s.desk.Activity.Processes() {
		entry.End(false, "ended with its VM")
	}
}
