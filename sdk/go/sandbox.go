package sandbar

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"strings"
)

// A Sandbox is a handle, which costs nothing. The first run, command, write or terminal creates the sandbox.
type Sandbox struct{ place *place }

// Name is what it was got by.
func (s *Sandbox) Name() string { return s.place.name }

func list[T any](ctx context.Context, s *Sandbox, what string) ([]T, error) {
	return collect(pages[T](ctx, s.place, "/"+what, url.Values{}, what))
}

// RunCode runs a cell, in JavaScript unless its Language says otherwise. If the code fails, the result has an Error.
func (s *Sandbox) RunCode(ctx context.Context, run Run, options ...Option) (*Result, error) {
	j := newJob(s.place, "/run", options)
	run.Bindings = j.granted(run.Bindings)
	return j.run(ctx, run, run.TimeoutMs)
}

// Exec runs a command in the sandbox's VM. The end of ctx kills that, unless it has a key.
func (s *Sandbox) Exec(ctx context.Context, command Exec, options ...Option) (*ExecResult, error) {
	j := newJob(s.place, "/exec", options)
	r := new(ExecResult)
	j.json = command
	if len(j.functions) > 0 {
		return nil, ErrInvalidRequest.errorf("bindings are for runs, and not for commands")
	}
	if err := j.stream(ctx, r, &r.Stdout, &r.Stderr, &r.Truncated); err != nil {
		return nil, err
	}
	return r, nil
}

// Interrupt cancels the runs in progress in a context, which is main if that is empty. Python keeps its variables.
func (s *Sandbox) Interrupt(ctx context.Context, name string) error {
	return do(ctx, s.place, request{method: "POST", path: "/interrupt", json: map[string]string{"context": name}})
}

// ListContexts returns the sets of variables in its VM.
func (s *Sandbox) ListContexts(ctx context.Context) ([]CodeContext, error) {
	return list[CodeContext](ctx, s, "contexts")
}

// DeleteContext drops one's variables.
func (s *Sandbox) DeleteContext(ctx context.Context, name string) error {
	return do(ctx, s.place, request{method: "DELETE", path: "/contexts/" + url.PathEscape(name)})
}

// A Checkout is a clone of a repository.
type Checkout struct {
	// Branch may be a tag. Dir is the repository's name by default.
	URL, Branch, Dir string
	Depth            int
	Env              map[string]string
}

// GitCheckout clones a repository, which the sandbox's network must allow, and returns its directory.
func (s *Sandbox) GitCheckout(ctx context.Context, c Checkout) (string, error) {
	name := strings.TrimRight(c.URL, "/")
	dir := cmp.Or(c.Dir, strings.TrimSuffix(name[strings.LastIndexAny(name, "/:")+1:], ".git"))
	git := Exec{Argv: []string{"git", "clone", "--quiet"}, Env: map[string]string{"GIT_TERMINAL_PROMPT": "0"}}
	maps.Copy(git.Env, c.Env)
	if c.Branch != "" {
		git.Argv = append(git.Argv, "--branch="+c.Branch)
	}
	if c.Depth != 0 {
		git.Argv = append(git.Argv, fmt.Sprint("--depth=", c.Depth))
	}
	git.Argv = append(git.Argv, "--", c.URL, dir)
	result, err := s.Exec(ctx, git)
	if err != nil {
		return "", err
	}
	if result.ExitCode != 0 {
		return "", ErrCommandFailed.errorf(
			"git clone exited with %d: %.2000s",
			result.ExitCode,
			strings.TrimSpace(result.Stderr),
		)
	}
	return dir, nil
}

// ExposePort gives a port a preview URL, which has a token unless it is public.
func (s *Sandbox) ExposePort(ctx context.Context, port int, public bool) (*Port, error) {
	return call[Port](
		ctx,
		s.place,
		request{
			method:  "PUT",
			path:    fmt.Sprint("/ports/", port),
			json:    map[string]bool{"public": public},
			safe:    true,
			creates: true,
		},
	)
}

// UnexposePort takes that away, with its connections.
func (s *Sandbox) UnexposePort(ctx context.Context, port int) error {
	return do(ctx, s.place, request{method: "DELETE", path: fmt.Sprint("/ports/", port), safe: true})
}

// ListPorts returns those that are exposed.
func (s *Sandbox) ListPorts(ctx context.Context) ([]Port, error) { return list[Port](ctx, s, "ports") }

// Snapshot saves the files and the processes.
func (s *Sandbox) Snapshot(ctx context.Context, label string) (*Snapshot, error) {
	return call[Snapshot](
		ctx,
		s.place,
		request{method: "POST", path: "/snapshots", json: map[string]string{"label": label}},
	)
}

// ListSnapshots returns them oldest first.
func (s *Sandbox) ListSnapshots(ctx context.Context) ([]Snapshot, error) {
	return list[Snapshot](ctx, s, "snapshots")
}

// Restore rolls the files and the processes back to a snapshot.
func (s *Sandbox) Restore(ctx context.Context, id string) (*SandboxInfo, error) {
	return call[SandboxInfo](
		ctx,
		s.place,
		request{method: "POST", path: "/snapshots/" + url.PathEscape(id) + "/restore"},
	)
}

// DeleteSnapshot deletes one.
func (s *Sandbox) DeleteSnapshot(ctx context.Context, id string) error {
	return do(ctx, s.place, request{method: "DELETE", path: "/snapshots/" + url.PathEscape(id)})
}

// Fork makes a sandbox with the same spec, files and processes. Its handle never creates it again.
func (s *Sandbox) Fork(ctx context.Context, name string) (*Sandbox, error) {
	if err := do(
		ctx,
		s.place,
		request{method: "POST", path: "/fork", json: map[string]string{"name": name}},
	); err != nil {
		return nil, err
	}
	return &Sandbox{&place{cluster: s.place.cluster, name: name, existing: true}}, nil
}

// Create creates it now, unless it exists, and applies its spec.
func (s *Sandbox) Create(ctx context.Context) (*SandboxInfo, error) { return s.place.apply(ctx) }

// Info describes it, without waking it.
func (s *Sandbox) Info(ctx context.Context) (*SandboxInfo, error) {
	return call[SandboxInfo](ctx, s.place, request{method: "GET"})
}

// Update merges changes into its spec. Nil removes a key of Env or Labels.
func (s *Sandbox) Update(ctx context.Context, changes SpecPatch) (*SandboxInfo, error) {
	return call[SandboxInfo](ctx, s.place, request{method: "PATCH", json: changes})
}

// SetNetwork replaces what it may reach, for open connections too.
func (s *Sandbox) SetNetwork(ctx context.Context, network Network) (*SandboxInfo, error) {
	return s.Update(ctx, SpecPatch{Network: &network})
}

// Sleep saves its VM, and drops its isolate's variables.
func (s *Sandbox) Sleep(ctx context.Context) (*SandboxInfo, error) {
	return call[SandboxInfo](ctx, s.place, request{method: "POST", path: "/sleep"})
}

// Restart ends its runs, variables and processes. With resetSystem, all that is outside /workspace is the template's
// again.
func (s *Sandbox) Restart(ctx context.Context, resetSystem bool) (*SandboxInfo, error) {
	return call[SandboxInfo](
		ctx,
		s.place,
		request{method: "POST", path: "/restart", json: map[string]bool{"resetSystem": resetSystem}},
	)
}

// Commit makes background writes durable now.
func (s *Sandbox) Commit(ctx context.Context) (*SandboxInfo, error) {
	return call[SandboxInfo](ctx, s.place, request{method: "POST", path: "/commit", safe: true})
}

// Destroy deletes it, with its files and snapshots.
func (s *Sandbox) Destroy(ctx context.Context) error {
	return do(ctx, s.place, request{method: "DELETE", safe: true})
}
