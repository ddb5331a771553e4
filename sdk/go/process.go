package sandbar

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
)

// A Process is a command in the background. Its ID is never reused, so once the sandbox's
// processes are lost every call is ErrNotFound. A wait lasts until its context ends.
type Process struct {
	ID    string
	PID   int
	place *place
}

func (s *Sandbox) process(ctx context.Context, r request) (*Process, error) {
	info, err := call[ProcessInfo](ctx, s.place, r)
	if err != nil {
		return nil, err
	}
	return &Process{info.ID, info.PID, s.place}, nil
}

// StartProcess starts one.
func (s *Sandbox) StartProcess(ctx context.Context, command ProcessRequest) (*Process, error) {
	return s.process(ctx, request{method: "POST", path: "/processes", json: command, creates: true})
}

// GetProcess finds one again.
func (s *Sandbox) GetProcess(ctx context.Context, id string) (*Process, error) {
	return s.process(ctx, request{method: "GET", path: "/processes/" + url.PathEscape(id)})
}

// ListProcesses returns them oldest first.
func (s *Sandbox) ListProcesses(ctx context.Context) ([]ProcessInfo, error) {
	return list[ProcessInfo](ctx, s, "processes")
}

func (p *Process) request(method, route string, body any) request {
	return request{method: method, path: "/processes/" + url.PathEscape(p.ID) + route, json: body}
}

// Info describes it.
func (p *Process) Info(ctx context.Context) (*ProcessInfo, error) {
	return call[ProcessInfo](ctx, p.place, p.request("GET", "", nil))
}

// wait makes no request that is so long that a proxy would take it for dead.
func wait[T any](ctx context.Context, p *Process, what string, value any) (*T, error) {
	r := p.request("POST", "/wait", map[string]any{what: value, "timeoutMs": 30_000})
	for r.safe = true; ; {
		if answer, err := call[T](ctx, p.place, r); !errors.Is(err, Code("wait_timeout")) {
			return answer, err
		}
	}
}

// WaitForPort waits until a TCP port takes connections.
func (p *Process) WaitForPort(ctx context.Context, port int) error {
	_, err := wait[struct{}](ctx, p, "port", port)
	return err
}

// WaitForLog returns the first line that matches.
func (p *Process) WaitForLog(ctx context.Context, pattern *regexp.Regexp) (string, error) {
	found, err := wait[struct{ Line string }](ctx, p, "log", pattern.String())
	if err != nil {
		return "", err
	}
	return found.Line, nil
}

// WaitForExit waits until it ends.
func (p *Process) WaitForExit(ctx context.Context) (*ProcessInfo, error) {
	return wait[ProcessInfo](ctx, p, "exit", true)
}

// Logs returns what it has printed so far, from an offset on.
func (p *Process) Logs(ctx context.Context, offset int64) (*Logs, error) {
	return call[Logs](ctx, p.place, p.request("GET", "/logs", nil).with("offset", fmt.Sprint(offset)))
}

// StreamLogs copies its output, as far as that is still kept, from an offset until it exits. If the
// connection breaks it goes on at the same byte.
func (p *Process) StreamLogs(ctx context.Context, offset int64, stdout, stderr io.Writer) error {
	r := p.request("GET", "/logs", nil)
	to := map[string]io.Writer{"stdout": stdout, "stderr": stderr}
	r.header = wantEvents
	return resuming(ctx, p.place, func(moved func()) error {
		s, err := open(ctx, p.place, r.with("offset", fmt.Sprint(offset)))
		if err != nil {
			return err
		}
		_, err = s.events("exit", func(name string, data []byte) error {
			var c chunk
			if err := json.Unmarshal(data, &c); err != nil || to[name] == nil {
				return err
			}
			moved()
			offset = c.Offset + int64(len(c.Data))
			_, err := to[name].Write(c.Data)
			return err
		})
		return err
	})
}

// Write gives it input, and with last ends that.
func (p *Process) Write(ctx context.Context, input []byte, last bool) error {
	r := p.request("POST", "/stdin", nil).with("close", fmt.Sprint(last))
	r.body = &upload{content: bytes.NewReader(input)}
	return do(ctx, p.place, r)
}

// Kill sends it and its group a signal, such as "SIGTERM".
func (p *Process) Kill(ctx context.Context, signal string) error {
	return do(ctx, p.place, p.request("POST", "/signal", map[string]string{"signal": signal}))
}
