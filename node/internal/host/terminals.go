package host

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty"
)

var defaultWindow = sandbox.Window{Cols: 80, Rows: 24}

// Terminals runs the programs in an awake sandbox's terminal sessions.
type Terminals struct {
	s   *Awake
	set *terminalSet

	// opened says that the set is loaded, and that its saved copy is no longer in the files.
	opened  atomic.Bool
	opening sync.Mutex
	// starting is held while a session is looked for and started.
	starting sync.Mutex
	programs pty.Programs
}

// A Typist runs a REPL's statement on behalf of whoever typed its last key. Its type must be comparable.
type Typist interface {
	Evaluate(ctx context.Context, code string, print func(sandbox.Output)) (sandbox.Result, error)
}

// newTerminals needs the sandbox's machine.
func newTerminals(s *Awake) *Terminals {
	t := &Terminals{s: s}
	t.programs = pty.Programs{
		Awake:     s.ctx,
		Processes: s.Machine,
		OnOutput:  func() { s.Host.markUsed(s.Record().Key) },
		WhyLost:   t.whyLost,
		Run: func(ctx context.Context, by any, code string, print func(sandbox.Output)) (sandbox.Result, error) {
			return by.(Typist).Evaluate(ctx, code, print)
		},
	}
	return t
}

// A Launch says which session to start, and what it runs.
type Launch struct {
	Session string `json:"session"`
	// Shell is "bash" or "js". By default it is bash, unless the sandbox's tier is "isolate".
	Shell string `json:"shell,omitempty"`
	// Exec, if set, runs in place of a shell.
	Exec   *sandbox.Exec  `json:"exec,omitempty"`
	Window sandbox.Window `json:"window,omitzero"`
}

// Sessions returns the sandbox's sessions, for reading their output.
func (t *Terminals) Sessions() *pty.Set { return &t.set.Set }

// Find returns a session. If outputID is set, the session's output must have that ID.
func (t *Terminals) Find(name, outputID string) (*pty.Session, error) {
	if err := t.open(); err != nil {
		return nil, err
	}
	session, err := t.set.Session(name, outputID)
	return session, t.unlessHandedOver(err)
}

// unlessHandedOver replaces a failure with one that sends the request to the next owner, if there is to be one.
func (t *Terminals) unlessHandedOver(err error) error {
	if err != nil && t.s.handedOver.Load() {
		return errHandedOver
	}
	return err
}

// FindOrStart returns a session, and starts it if it does not exist. A session whose program has ended is started
// again only if restartEnded is set.
func (t *Terminals) FindOrStart(
	ctx context.Context, launch Launch, restartEnded bool,
) (_ *pty.Session, started bool, _ error) {
	if err := t.open(); err != nil {
		return nil, false, err
	}
	t.starting.Lock()
	defer t.starting.Unlock()
	session, err := t.findWithProcess(ctx, launch.Session)
	if err != nil {
		return nil, false, t.unlessHandedOver(err)
	}
	if session != nil && (session.Running() || !restartEnded) {
		return session, false, nil
	}
	session, err = t.start(ctx, launch)
	return session, true, t.unlessHandedOver(err)
}

// findWithProcess returns nil if there is no such session, or if the session's process turns out to have been lost.
func (t *Terminals) findWithProcess(ctx context.Context, name string) (*pty.Session, error) {
	session, _ := t.set.Session(name, "")
	if session == nil || !session.Running() || session.Process() == "" {
		return session, nil
	}
	_, err := t.s.Runs.Process(ctx, session.Process())
	if !errors.Is(err, sandbox.NotFound) {
		return session, err
	}
	if session.Orphan(t.whyLost()) {
		return nil, nil
	}
	return session, nil
}

func (t *Terminals) start(ctx context.Context, launch Launch) (*pty.Session, error) {
	record := t.s.Record()
	js := launch.Shell == "js" || launch.Shell == "" && launch.Exec == nil && record.Spec.Tier == "isolate"
	window := cmp.Or(launch.Window, defaultWindow)
	session, err := t.set.Start(launch.Session, window, func() (processID string, _ error) {
		if js {
			return "", nil
		}
		if launch.Exec != nil {
			return t.s.Machine.StartTerminal(ctx, *launch.Exec, window)
		}
		allowed := t.s.Host.Registry.Policies.Get(record.Namespace).AllowCommands
		if allowed != nil && !slices.Contains(*allowed, "bash") {
			return "", sandbox.PolicyDenied.Errorf(
				`"bash" is not in the namespace's allowCommands; use the shell js, or have the operator add it`)
		}
		return t.s.Machine.StartTerminal(ctx, sandbox.Exec{Argv: []string{"bash"}}, window)
	})
	if err == nil {
		t.programs.Connect(session)
	}
	return session, err
}

// Resize changes a session's window. The zero window changes nothing.
func (t *Terminals) Resize(ctx context.Context, session *pty.Session, window sandbox.Window) error {
	return t.programs.Resize(ctx, session, window)
}

// Type gives input to a session's program. If the program is a REPL, the typist runs each statement that the input
// ends.
func (t *Terminals) Type(ctx context.Context, session *pty.Session, input []byte, by Typist) error {
	return AsOutcomeUnknown(t.programs.Type(ctx, session, input, by))
}

// Kill ends a session's program.
func (t *Terminals) Kill(ctx context.Context, session *pty.Session) error {
	return t.programs.Kill(ctx, session)
}

// followProcesses connects again to the processes that were running when the VM was saved.
func (t *Terminals) followProcesses() {
	for _, session := range t.set.Sessions() {
		if session.Process() != "" && session.Running() {
			t.programs.Connect(session)
		}
	}
	for id, entry := range t.set.Activity.Processes() {
		go t.showProcess(id, entry)
	}
}

// reportLostProcesses tells the viewers that the VM's processes have ended with it.
func (t *Terminals) reportLostProcesses(why string) {
	for _, session := range t.set.Sessions() {
		if session.Process() != "" {
			session.Lose(why)
		}
	}
	for _, entry := range t.set.Activity.Processes() {
		entry.End(false, "ended with its VM")
	}
}

func (t *Terminals) whyLost() string {
	return cmp.Or(t.s.Machine.Notice(), "the sandbox's processes were lost")
}

// readLog reads a process's output. It fails with NotFound if the process was lost, and with another error if the
// sandbox is stopping.
func (t *Terminals) readLog(ctx context.Context, id string, offset int64, wait bool) (log sandbox.Log, err error) {
	// The first failure may only say that the guest has gone. The second says what became of the process.
	for try := 0; try < 2 && ctx.Err() == nil; try++ {
		log, err = t.s.Machine.Take(ctx, id, offset, wait)
		if err == nil {
			return log, nil
		}
	}
	return log, cmp.Or(context.Cause(ctx), err)
}
