package pty

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/repl"
)

// hangUpGrace is how long a shell has to end its jobs before it is killed.
const hangUpGrace = time.Second

// A program is whatever runs in a session. To add a kind of program, implement this interface and choose it in
// Programs.programOf.
type program interface {
	// connect starts to show the program's output in its session, in the background.
	connect()
	// input delivers what a viewer has typed.
	input(ctx context.Context, data []byte, typist any) error
	resize(ctx context.Context, window sandbox.Window) error
	// kill ends the program and its session.
	kill(ctx context.Context) error
}

// Processes controls the processes in a sandbox's VM. A method fails with NotFound if the process does not exist.
type Processes interface {
	// Take returns the output from offset on, and discards the output before it.
	Take(ctx context.Context, id string, offset int64, wait bool) (sandbox.Log, error)
	Write(ctx context.Context, id string, data []byte, thenClose bool) error
	Resize(ctx context.Context, id string, window sandbox.Window) error
	Signal(ctx context.Context, id, signal string) error
	// Forget drops the log of a process that has exited.
	Forget(ctx context.Context, id string) error
}

// Programs connects sessions with their programs while a sandbox is awake. Sessions outlast a sleep, so each wake
// has a new Programs.
type Programs struct {
	// Awake ends when the sandbox stops.
	Awake     context.Context
	Processes Processes
	// Run evaluates a statement of a JavaScript session among the sandbox's variables. The typist is the value that
	// was passed to Type with the statement's last key.
	Run func(ctx context.Context, typist any, code string, print func(sandbox.Output)) (sandbox.Result, error)
	// OnOutput is called whenever a process has printed something.
	OnOutput func()
	// WhyLost explains why a process no longer exists.
	WhyLost func() string

	// repls maps each *Session of JavaScript that has been used since the wake to its *replProgram.
	repls sync.Map
}

func (p *Programs) programOf(s *Session) program {
	if s.process != "" {
		return processProgram{p, s}
	}
	found, _ := p.repls.LoadOrStore(s, &replProgram{programs: p, session: s})
	return found.(*replProgram)
}

// Connect starts to show the output of a session's program. Call it for a new session, and for each session of a
// process when the VM has resumed. A JavaScript session reconnects by itself at its next input.
func (p *Programs) Connect(s *Session) { p.programOf(s).connect() }

// Type sends input to a session's program. The typist says who typed it, and must be comparable.
func (p *Programs) Type(ctx context.Context, s *Session, data []byte, typist any) error {
	if !s.Running() {
		return sandbox.ProcessExited.Errorf("terminal session %q has ended; start it again with PUT", s.name)
	}
	return p.programOf(s).input(ctx, data, typist)
}

// Resize changes a session's window, and tells its program. The zero window changes nothing.
func (p *Programs) Resize(ctx context.Context, s *Session, window sandbox.Window) error {
	return s.Resize(window, func() error { return p.programOf(s).resize(ctx, window) })
}

// Kill ends a session's program. The session stays listed, with its last screen.
func (p *Programs) Kill(ctx context.Context, s *Session) error {
	if !s.Running() {
		return nil
	}
	return p.programOf(s).kill(ctx)
}

// A processProgram is a process in the sandbox's VM.
type processProgram struct {
	*Programs
	session *Session
}

func (p processProgram) connect() {
	go func() {
		s := p.session
		err := s.Pump(p.Awake, p.read, func(ctx context.Context, answer []byte) error {
			return p.input(ctx, answer, nil)
		})
		if errors.Is(err, sandbox.NotFound) {
			s.Orphan(p.WhyLost())
			return
		}
		// If a restore has replaced the session, its process's ID may belong to the restored session by now.
		state := s.Describe()
		if _, replaced := s.set.Session(state.Session, state.ID); state.ExitCode != nil && replaced == nil {
			p.Processes.Forget(p.Awake, s.process)
		}
	}()
}

// read waits for output. It fails with NotFound if the process was lost, and with another error if the sandbox is
// stopping.
func (p processProgram) read(ctx context.Context, offset int64) (log sandbox.Log, err error) {
	// When the guest dies, the first try only learns of that. The second learns whether the process survived.
	for try := 0; try < 2 && ctx.Err() == nil; try++ {
		log, err = p.Processes.Take(ctx, p.session.process, offset, true)
		if err == nil {
			if len(log.Outputs) > 0 {
				p.OnOutput()
			}
			return log, nil
		}
	}
	return log, cmp.Or(context.Cause(ctx), err)
}

func (p processProgram) input(ctx context.Context, data []byte, _ any) error {
	return p.Processes.Write(ctx, p.session.process, data, false)
}

func (p processProgram) resize(ctx context.Context, window sandbox.Window) error {
	// The session already has the new window, so the process must get it even if the viewer leaves.
	return p.Processes.Resize(context.WithoutCancel(ctx), p.session.process, window)
}

func (p processProgram) kill(ctx context.Context) error {
	for _, signal := range []string{"SIGHUP", "SIGKILL"} {
		err := p.Processes.Signal(ctx, p.session.process, signal)
		if err != nil && !errors.Is(err, sandbox.NotFound) {
			return err
		}
		select {
		case <-p.session.Done():
			return nil
		case <-time.After(hangUpGrace):
		}
	}
	p.session.Exit(137) // the session ends even if the guest has not reported the exit
	return nil
}

// A replProgram is the JavaScript REPL, which runs in the node and evaluates each statement as a run.
type replProgram struct {
	programs *Programs
	session  *Session
	start    sync.Once
	repl     *repl.REPL
}

func (p *replProgram) connect() {
	p.start.Do(func() {
		p.repl = p.session.REPL(p.programs.Awake, p.programs.Run)
		context.AfterFunc(p.session.ended, func() { p.programs.repls.Delete(p.session) })
	})
}

func (p *replProgram) input(ctx context.Context, data []byte, typist any) error {
	p.connect()
	return p.repl.Type(ctx, data, typist)
}

func (p *replProgram) resize(_ context.Context, window sandbox.Window) error {
	p.connect()
	p.repl.Resize(window)
	return nil
}

func (p *replProgram) kill(context.Context) error {
	p.session.Exit(129) // as a shell does after SIGHUP
	p.programs.repls.Delete(p.session)
	return nil
}

// Pump copies a process's output into the session, until the process exits, ctx ends or read fails. The function read
// waits for output from an offset on. The function write sends the process the answers to its terminal queries, which
// no viewer sees.
func (s *Session) Pump(
	ctx context.Context,
	read func(ctx context.Context, offset int64) (sandbox.Log, error),
	write func(context.Context, []byte) error,
) error {
	s.serving.Lock()
	defer s.serving.Unlock()
	ctx, release := sandbox.Within(ctx, s.ended)
	defer release()
	go s.answerQueries(ctx, write)
	for s.Running() {
		s.mu.Lock()
		offset := s.consumed
		s.mu.Unlock()
		log, err := read(ctx, offset)
		if err != nil {
			return err
		}
		for _, output := range log.Outputs {
			s.print(output.Data)
		}
		if log.Finished() {
			s.Exit(*log.Process.ExitCode)
		} else if log.End() <= log.Offset { // an honest guest never answers with nothing
			sandbox.Pause(ctx, 100*time.Millisecond)
		}
	}
	return nil
}

// A REPL is the program of a JavaScript session, while its sandbox is awake.
type REPL = repl.REPL

type printer struct{ *Session }

func (p printer) Write(data []byte) (int, error) {
	p.print(data)
	return len(data), nil
}

// REPL starts the session's JavaScript REPL, which lasts until the session or ctx ends.
func (s *Session) REPL(ctx context.Context, run repl.Run) *REPL {
	if s.feed.End().Cursor == 0 {
		s.print([]byte(repl.Greeting))
	}
	r := repl.New(printer{s}, s.feed.End().Window, &s.history)
	go func() {
		s.serving.Lock()
		defer s.serving.Unlock()
		ctx, release := sandbox.Within(ctx, s.ended)
		defer release()
		if r.Serve(ctx, run, s.set.evaluate) == nil {
			s.Exit(0)
		}
	}()
	return r
}
