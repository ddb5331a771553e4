package sandbar

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// A Sandbox is a handle, which costs nothing to make. The first run, command, write or terminal creates the sandbox.
type Sandbox struct{ sender *sandboxSender }

// Name returns the sandbox's name.
func (s *Sandbox) Name() string { return s.sender.name }

// RunCode runs a cell of code, which is JavaScript unless run.Language says otherwise. If the code fails, the result
// has an Error.
func (s *Sandbox) RunCode(ctx context.Context, run Run, options ...Option) (*Result, error) {
	j := newJob(s.sender, options)
	run.Bindings = j.bindingNames(run.Bindings)
	return j.run(ctx, httpapi.Run(s.Name(), run), httpapi.RunWithBindings(s.Name()), run.TimeoutMs)
}

// Exec runs a command in the sandbox's VM. If ctx ends, the command is killed, unless it has an IdempotencyKey.
func (s *Sandbox) Exec(ctx context.Context, command Exec, options ...Option) (*ExecResult, error) {
	return newJob(s.sender, options).exec(ctx, httpapi.Exec(s.Name(), command))
}

// Interrupt cancels the runs in progress in the named context, or in "main" if the name is empty. Python keeps its
// variables.
func (s *Sandbox) Interrupt(ctx context.Context, name string) error {
	return do(ctx, s.sender, request{Request: httpapi.Interrupt(s.Name(), map[string]string{"context": name})})
}

// ListContexts returns the contexts, which are the named sets of variables in the sandbox's VM.
func (s *Sandbox) ListContexts(ctx context.Context) ([]CodeContext, error) {
	return list[CodeContext](ctx, s.sender, httpapi.ListContexts(s.Name()))
}

// DeleteContext drops the variables of the named context.
func (s *Sandbox) DeleteContext(ctx context.Context, name string) error {
	return do(ctx, s.sender, request{Request: httpapi.DeleteContext(s.Name(), name)})
}

// A Checkout says which repository GitCheckout clones, and how.
type Checkout struct {
	// Branch may also be a tag. Dir is the repository's name by default.
	URL, Branch, Dir string
	Depth            int
	Env              map[string]string
}

// GitCheckout clones a repository, and returns its directory. The sandbox's network must allow the repository's host.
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
		stderr := strings.TrimSpace(result.Stderr)
		return "", ErrCommandFailed.errorf("git clone exited with %d: %.2000s", result.ExitCode, stderr)
	}
	return dir, nil
}

// ExposePort gives a port a preview URL. The URL contains a token, unless public is true.
func (s *Sandbox) ExposePort(ctx context.Context, port int, public bool) (*Port, error) {
	r := httpapi.ExposePort(s.Name(), port, map[string]bool{"public": public})
	return call[Port](ctx, s.sender, request{Request: r, repeatable: true, createsSandbox: true})
}

// UnexposePort removes a port's preview URL, and ends the connections that use the URL.
func (s *Sandbox) UnexposePort(ctx context.Context, port int) error {
	return do(ctx, s.sender, request{Request: httpapi.UnexposePort(s.Name(), port), repeatable: true})
}

// ListPorts returns the ports that have preview URLs.
func (s *Sandbox) ListPorts(ctx context.Context) ([]Port, error) {
	return list[Port](ctx, s.sender, httpapi.ListPorts(s.Name()))
}

// Snapshot saves the sandbox's files and processes.
func (s *Sandbox) Snapshot(ctx context.Context, label string) (*Snapshot, error) {
	r := httpapi.CreateSnapshot(s.Name(), map[string]string{"label": label})
	return call[Snapshot](ctx, s.sender, request{Request: r})
}

// ListSnapshots returns the sandbox's snapshots, oldest first.
func (s *Sandbox) ListSnapshots(ctx context.Context) ([]Snapshot, error) {
	return list[Snapshot](ctx, s.sender, httpapi.ListSnapshots(s.Name()))
}

// Restore rolls the files and the processes back to a snapshot.
func (s *Sandbox) Restore(ctx context.Context, id string) (*SandboxInfo, error) {
	return call[SandboxInfo](ctx, s.sender, request{Request: httpapi.RestoreSnapshot(s.Name(), id)})
}

// DeleteSnapshot deletes a snapshot.
func (s *Sandbox) DeleteSnapshot(ctx context.Context, id string) error {
	return do(ctx, s.sender, request{Request: httpapi.DeleteSnapshot(s.Name(), id)})
}

// Fork makes a new sandbox with the same spec, files and processes. If the fork is deleted, the returned handle does
// not create it again.
func (s *Sandbox) Fork(ctx context.Context, name string) (*Sandbox, error) {
	r := httpapi.Fork(s.Name(), map[string]string{"name": name})
	if err := do(ctx, s.sender, request{Request: r}); err != nil {
		return nil, err
	}
	return &Sandbox{&sandboxSender{cluster: s.sender.cluster, name: name, neverCreate: true}}, nil
}

// Create creates the sandbox now, unless it exists, and applies the handle's spec.
func (s *Sandbox) Create(ctx context.Context) (*SandboxInfo, error) { return s.sender.applySpec(ctx) }

// Info describes the sandbox, and does not wake it.
func (s *Sandbox) Info(ctx context.Context) (*SandboxInfo, error) {
	return call[SandboxInfo](ctx, s.sender, request{Request: httpapi.GetSandbox(s.Name())})
}

// Update merges changes into the sandbox's spec. A nil value in Env or Labels removes its key.
func (s *Sandbox) Update(ctx context.Context, changes SpecPatch) (*SandboxInfo, error) {
	r := httpapi.UpdateSandbox(s.Name(), httpapi.UpdateSandboxQuery{}, changes)
	return call[SandboxInfo](ctx, s.sender, request{Request: r})
}

// SetNetwork replaces the sandbox's network policy. The new policy also applies to connections that are open.
func (s *Sandbox) SetNetwork(ctx context.Context, network Network) (*SandboxInfo, error) {
	return s.Update(ctx, SpecPatch{Network: &network})
}

// Sleep saves the sandbox's VM, and drops the variables of its isolate.
func (s *Sandbox) Sleep(ctx context.Context) (*SandboxInfo, error) {
	return call[SandboxInfo](ctx, s.sender, request{Request: httpapi.Sleep(s.Name())})
}

// Restart ends the sandbox's runs and processes, and drops its variables. With resetSystem, Restart also returns
// everything outside /workspace to the state of the template.
func (s *Sandbox) Restart(ctx context.Context, resetSystem bool) (*SandboxInfo, error) {
	r := httpapi.Restart(s.Name(), map[string]bool{"resetSystem": resetSystem})
	return call[SandboxInfo](ctx, s.sender, request{Request: r})
}

// Commit makes the writes of background processes durable now.
func (s *Sandbox) Commit(ctx context.Context) (*SandboxInfo, error) {
	return call[SandboxInfo](ctx, s.sender, request{Request: httpapi.Commit(s.Name()), repeatable: true})
}

// Destroy deletes the sandbox, with its files and snapshots.
func (s *Sandbox) Destroy(ctx context.Context) error {
	return do(ctx, s.sender, request{Request: httpapi.DeleteSandbox(s.Name()), repeatable: true, skipSpec: true})
}
