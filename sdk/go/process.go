package sandbar

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// A Process is a command that runs in the background. Its ID is never reused, so once the sandbox's processes are
// lost, every method fails with ErrNotFound. The methods that wait do so until their context ends.
type Process struct {
	ID      string
	PID     int
	sandbox *sandboxSender
}

func (s *Sandbox) processHandle(ctx context.Context, r request) (*Process, error) {
	info, err := call[ProcessInfo](ctx, s.sender, r)
	if err != nil {
		return nil, err
	}
	return &Process{ID: info.ID, PID: info.PID, sandbox: s.sender}, nil
}

// StartProcess starts a command in the background.
func (s *Sandbox) StartProcess(ctx context.Context, command ProcessRequest) (*Process, error) {
	return s.processHandle(ctx, request{Request: httpapi.StartProcess(s.Name(), command), createsSandbox: true})
}

// GetProcess returns a handle for a process that was started earlier.
func (s *Sandbox) GetProcess(ctx context.Context, id string) (*Process, error) {
	return s.processHandle(ctx, request{Request: httpapi.GetProcess(s.Name(), id)})
}

// ListProcesses returns the background processes, oldest first.
func (s *Sandbox) ListProcesses(ctx context.Context) ([]ProcessInfo, error) {
	return list[ProcessInfo](ctx, s.sender, httpapi.ListProcesses(s.Name()))
}

// Info describes the process.
func (p *Process) Info(ctx context.Context) (*ProcessInfo, error) {
	return call[ProcessInfo](ctx, p.sandbox, request{Request: httpapi.GetProcess(p.sandbox.name, p.ID)})
}

// waitUntil waits for a condition in a series of short requests, because a proxy may take a long request for dead.
func waitUntil[T any](ctx context.Context, p *Process, condition string, value any) (*T, error) {
	until := map[string]any{condition: value, "timeoutMs": maxPlainMs}
	r := request{Request: httpapi.WaitForProcess(p.sandbox.name, p.ID, until), repeatable: true}
	for {
		if result, err := call[T](ctx, p.sandbox, r); !errors.Is(err, Code("wait_timeout")) {
			return result, err
		}
	}
}

// WaitForPort waits until a TCP port accepts connections.
func (p *Process) WaitForPort(ctx context.Context, port int) error {
	_, err := waitUntil[struct{}](ctx, p, "port", port)
	return err
}

// WaitForLog waits for a line of output that matches the pattern, and returns the first such line.
func (p *Process) WaitForLog(ctx context.Context, pattern *regexp.Regexp) (string, error) {
	found, err := waitUntil[struct{ Line string }](ctx, p, "log", pattern.String())
	if err != nil {
		return "", err
	}
	return found.Line, nil
}

// WaitForExit waits until the process ends.
func (p *Process) WaitForExit(ctx context.Context) (*ProcessInfo, error) {
	return waitUntil[ProcessInfo](ctx, p, "exit", true)
}

func (p *Process) logsFrom(offset int64) httpapi.Request {
	return httpapi.GetLogs(p.sandbox.name, p.ID, httpapi.GetLogsQuery{Offset: offset})
}

// Logs returns what the process has printed so far, starting at a byte offset.
func (p *Process) Logs(ctx context.Context, offset int64) (*Logs, error) {
	return call[Logs](ctx, p.sandbox, request{Request: p.logsFrom(offset)})
}

// StreamLogs copies the process's output, from a byte offset until the process exits. It skips output that the node
// no longer keeps. If the connection breaks, StreamLogs continues at the same byte.
func (p *Process) StreamLogs(ctx context.Context, offset int64, stdout, stderr io.Writer) error {
	writers := map[string]io.Writer{"stdout": stdout, "stderr": stderr}
	return resuming(ctx, p.sandbox, func(progressed func()) error {
		s, err := openStream(ctx, p.sandbox, request{Request: p.logsFrom(offset).AsEvents()})
		if err != nil {
			return err
		}
		_, err = s.readEvents("exit", func(name string, data []byte) error {
			var c chunk
			if err := json.Unmarshal(data, &c); err != nil || writers[name] == nil {
				return err
			}
			progressed()
			offset = c.Offset + int64(len(c.Data))
			_, err := writers[name].Write(c.Data)
			return err
		})
		return err
	})
}

// Write sends input to the process's standard input. If last is true, Write then closes the standard input.
func (p *Process) Write(ctx context.Context, input []byte, last bool) error {
	r := httpapi.WriteStdin(p.sandbox.name, p.ID, httpapi.WriteStdinQuery{Close: last})
	return do(ctx, p.sandbox, request{Request: r, upload: &upload{content: bytes.NewReader(input)}})
}

// Kill sends a signal, such as "SIGTERM", to the process and its group.
func (p *Process) Kill(ctx context.Context, signal string) error {
	r := httpapi.SignalProcess(p.sandbox.name, p.ID, map[string]string{"signal": signal})
	return do(ctx, p.sandbox, request{Request: r})
}
