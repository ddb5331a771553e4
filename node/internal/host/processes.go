package host

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"regexp"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const (
	defaultWaitMs = 60_000
	portPause     = 50 * time.Millisecond
	// maxLine is the end of a line that a wait matches.
	maxLine = 16 << 10
)

// doLinux carries out what concerns a sandbox's processes.
func (s *session) doLinux(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	emit = s.checked(ctx, emit)
	ctx, release := sandbox.Within(ctx, s.ctx)
	defer release()
	answer := func(p sandbox.Process, err error) error {
		if err != nil {
			return err
		}
		return emit(op.Event{Processes: []sandbox.Process{p}})
	}
	switch r.Kind {
	case op.Spawn:
		if err := s.boot(ctx, "process"); err != nil {
			return err
		}
		return tooLate(answer(s.spawnShown(ctx, r)))
	case op.Processes:
		list, err := s.machine.Processes(ctx)
		if err != nil {
			return err
		}
		return emit(op.Event{Processes: append([]sandbox.Process{}, list...)})
	case op.Process:
		return answer(s.process(ctx, r.Name))
	case op.Logs:
		return s.logs(ctx, r, emit)
	case op.Wait:
		return s.wait(ctx, r, emit)
	case op.Stdin:
		return s.stdin(ctx, r, body)
	case op.Signal:
		return s.machine.Signal(ctx, r.Name, r.Signal)
	case op.Resize:
		return s.machine.Resize(ctx, r.Name, *r.Background.Terminal)
	case op.Contexts:
		list, err := s.machine.Contexts(ctx)
		if err != nil {
			return err
		}
		return emit(op.Event{Contexts: list})
	case op.DropContext:
		return s.dropContext(ctx, r.Name, r.Language)
	case op.Dial:
		return s.dial(ctx, r, body, emit)
	}
	return s.machine.Wake(ctx)
}

func (s *session) process(ctx context.Context, id string) (sandbox.Process, error) {
	log, err := s.machine.Log(ctx, id, math.MaxInt64, false)
	return log.Process, err
}

// logs ends with a stream's process, or else with what had been printed when it began.
func (s *session) logs(ctx context.Context, r op.Request, emit op.Emit) error {
	read := s.machine.Log
	if r.Background.Held {
		read = s.machine.Hold
		defer s.machine.Release(s.ctx, r.Name)
	}
	log, err := read(ctx, r.Name, r.Offset, false)
	if err == nil && r.Stream {
		err = emit(op.Event{Started: true})
	}
	for end, reads := log.Process.LogBytes, 1; err == nil; reads++ {
		// An honest guest's log takes five reads at most.
		err = emit(op.Event{Log: &log})
		if err != nil || log.Finished() || !r.Stream && (log.End() >= end || reads == 8) {
			break
		}
		log, err = read(ctx, r.Name, log.End(), r.Stream)
	}
	if err == nil && r.Background.Held {
		err = cmp.Or(s.files.Flush(), s.confirm(false))
	}
	return err
}

func (s *session) stdin(ctx context.Context, r op.Request, body io.Reader) error {
	_, err := s.process(ctx, r.Name)
	for buffer := make([]byte, 64<<10); err == nil; {
		n, end := body.Read(buffer)
		if end != nil && end != io.EOF {
			return end
		}
		if last := end != nil; n > 0 || last && r.Close {
			err = tooLate(s.machine.Write(ctx, r.Name, buffer[:n], last && r.Close))
		}
		if end != nil {
			break
		}
	}
	return err
}

func (s *session) wait(ctx context.Context, r op.Request, emit op.Emit) (err error) {
	limit := time.Duration(cmp.Or(r.Until.TimeoutMs, defaultWaitMs)) * time.Millisecond
	if err := s.machine.Wake(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(
		ctx,
		limit,
		sandbox.WaitTimeout.Errorf(
			"that did not happen within %v, and the process is still running; see its logs, or give a longer timeoutMs",
			limit,
		),
	)
	defer cancel()
	var p sandbox.Process
	var line string
	switch until := r.Until; {
	case until.Exit:
		var log sandbox.Log
		log, err = s.machine.Log(ctx, r.Name, math.MaxInt64, true)
		p = log.Process
	case until.Port != 0:
		p, err = s.awaitPort(ctx, r.Name, until.Port)
	default:
		p, line, err = s.awaitLine(ctx, r.Name, regexp.MustCompile(until.Log))
	}
	if err != nil {
		return err
	}
	return emit(op.Event{Processes: []sandbox.Process{p}, Line: line})
}

func exitedFirst(p sandbox.Process) error {
	return sandbox.ProcessExited.Errorf("the process exited with %d before that happened; see its logs", *p.ExitCode)
}

// awaitPort outlasts a process that exits with 0, which may have left a daemon.
func (s *session) awaitPort(ctx context.Context, id string, port int) (sandbox.Process, error) {
	for {
		p, err := s.process(ctx, id)
		if err != nil {
			return p, err
		}
		conn, err := s.machine.Dial(ctx, port)
		switch {
		case err == nil:
			return p, conn.Close()
		case !errors.Is(err, sandbox.PortClosed):
			return p, err
		case p.ExitCode != nil && *p.ExitCode != 0:
			return p, exitedFirst(p)
		case !sandbox.Pause(ctx, portPause):
			return p, context.Cause(ctx)
		}
	}
}

// awaitLine also tries a line that has not ended, since a prompt never does.
func (s *session) awaitLine(ctx context.Context, id string, pattern *regexp.Regexp) (sandbox.Process, string, error) {
	unended := map[bool][]byte{}
	for log, err := (sandbox.Log{}), error(nil); ; {
		if log, err = s.machine.Log(ctx, id, log.End(), true); err != nil {
			return log.Process, "", err
		}
		for _, output := range log.Outputs {
			text := append(unended[output.Stderr], output.Data...)
			for line := range bytes.Lines(text) {
				line = bytes.TrimRight(line, "\r\n")
				if pattern.Match(line) {
					return log.Process, string(line), nil
				}
			}
			unended[output.Stderr] = bytes.Clone(text[max(bytes.LastIndexByte(text, '\n')+1, len(text)-maxLine):])
		}
		if log.Finished() {
			return log.Process, "", exitedFirst(log.Process)
		}
	}
}
