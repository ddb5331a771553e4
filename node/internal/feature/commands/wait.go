package commands

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const (
	defaultWaitMs = 60_000
	portPollEvery = 50 * time.Millisecond
	// maxLineBytes is how much of a long line's end a pattern is matched against.
	maxLineBytes = 16 << 10
)

// Until says what to wait for. It has one of its first three fields.
type Until struct {
	Exit      bool   `json:"exit,omitempty"`
	Log       string `json:"log,omitempty" maxLength:"1000" doc:"Wait for a line of stdout or stderr that matches this regular expression (RE2). The search begins at the start of the log"`
	Port      int    `json:"port,omitempty" minimum:"1" maximum:"65535" doc:"Wait until this TCP port accepts connections"`
	TimeoutMs int64  `json:"timeoutMs,omitempty" minimum:"1" maximum:"2592000000" doc:"How long to wait. The default is 60,000"`
}

// WaitInput names a process, and what to wait for.
type WaitInput struct {
	ID    string
	Until Until
}

// Awaited is a process, once what was waited for has happened.
type Awaited struct {
	sandbox.Process
	Line string `json:"line,omitempty" doc:"The line that matched the regular expression in log"`
}

// Wait waits for a process to exit, for it to print a line, or for a port to open.
var Wait = op.Define(op.Traits{Name: "process.wait", Scope: auth.Read, Reads: true}, op.Steps[WaitInput, Awaited]{
	Validate: func(in *WaitInput) error { return in.Until.check() },
	Awake:    answerFromVM(wait),
})

func (u Until) check() error {
	if _, err := regexp.Compile(u.Log); err != nil {
		return sandbox.Invalid.Errorf("log is not a regular expression: %v", err)
	}
	given := slices.DeleteFunc([]bool{u.Exit, u.Log != "", u.Port != 0}, func(given bool) bool { return !given })
	if len(given) != 1 {
		return sandbox.Invalid.Errorf("give one of exit, log and port to wait for")
	}
	return nil
}

func wait(ctx context.Context, s *host.Awake, in WaitInput) (Awaited, error) {
	if err := s.Machine.Wake(ctx); err != nil {
		return Awaited{}, err
	}
	limit := time.Duration(cmp.Or(in.Until.TimeoutMs, defaultWaitMs)) * time.Millisecond
	ctx, cancel := context.WithTimeoutCause(ctx, limit, sandbox.WaitTimeout.Errorf(
		"that did not happen within %v, and the process is still running; see its logs, or give a longer timeoutMs",
		limit,
	))
	defer cancel()
	nextOutput := func(offset int64) (sandbox.Log, error) { return s.Machine.Log(ctx, in.ID, offset, true) }
	switch {
	case in.Until.Exit:
		log, err := nextOutput(math.MaxInt64) // No output comes at that offset, so this waits for the exit.
		return Awaited{Process: log.Process}, err
	case in.Until.Port != 0:
		p, err := awaitPort(ctx, s, in.ID, in.Until.Port)
		return Awaited{Process: p}, err
	}
	return awaitLine(nextOutput, regexp.MustCompile(in.Until.Log))
}

func exitedFirst(p sandbox.Process) error {
	return sandbox.ProcessExited.Errorf("the process exited with %d before that happened; see its logs", *p.ExitCode)
}

// awaitPort goes on after the process has exited with 0, since the process may have left a daemon behind.
func awaitPort(ctx context.Context, s *host.Awake, id string, port int) (sandbox.Process, error) {
	for {
		p, err := s.Runs.Process(ctx, id)
		if err != nil {
			return p, err
		}
		conn, err := s.Machine.Dial(ctx, port)
		switch {
		case err == nil:
			return p, conn.Close()
		case !errors.Is(err, sandbox.PortClosed):
			return p, err
		case p.ExitCode != nil && *p.ExitCode != 0:
			return p, exitedFirst(p)
		case !sandbox.Pause(ctx, portPollEvery):
			return p, context.Cause(ctx)
		}
	}
}

// awaitLine also tries a line that has not ended yet, since a prompt never ends.
func awaitLine(nextOutput func(offset int64) (sandbox.Log, error), pattern *regexp.Regexp) (Awaited, error) {
	unended := map[bool][]byte{} // The key is true for stderr.
	for offset := int64(0); ; {
		log, err := nextOutput(offset)
		if err != nil {
			return Awaited{}, err
		}
		for _, output := range log.Outputs {
			text := append(unended[output.Stderr], output.Data...)
			for line := range bytes.Lines(text) {
				line = bytes.TrimRight(line, "\r\n")
				if pattern.Match(line) {
					return Awaited{log.Process, string(line)}, nil
				}
			}
			lastLine := max(bytes.LastIndexByte(text, '\n')+1, len(text)-maxLineBytes)
			unended[output.Stderr] = bytes.Clone(text[lastLine:])
		}
		if log.Finished() {
			return Awaited{}, exitedFirst(log.Process)
		}
		offset = log.End()
	}
}
