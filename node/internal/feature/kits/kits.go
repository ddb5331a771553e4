// Package kits applies kits, which are sets of files, settings and set-up commands for a sandbox.
//
// Applying kits is a series of ordinary requests of the caller's, so each step is authorised, limited and audited like
// any other. Applying a kit again does only what is missing; progress.go says how that is known.
package kits

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/feature/commands"
	"github.com/sandbar-edge/sandbar/node/internal/feature/files"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

type (
	// A KitsRequest has kits in the order in which they apply.
	KitsRequest struct {
		Kits []sandbox.Kit `json:"kits" minItems:"1" maxItems:"64" nullable:"false"`
	}
	// Applied is the answer to a KitsRequest.
	Applied struct {
		Changed bool `json:"changed" doc:"False if all of the kits had already been applied to the sandbox"`
	}
)

// Routes adds kits to the REST door.
func Routes(a *rest.API) {
	rest.Register(a, rest.Post(rest.SandboxPath+"/kits", "applyKits",
		"Apply the files, settings and setup commands of kits"), serveApply, rest.GivesOutputThen[Applied]())
}

func serveApply(_ context.Context, in *struct {
	rest.Named
	Body KitsRequest
}) (*rest.Streamed, error) {
	return rest.RunJob(func(ctx context.Context, progress rest.Progress) (Applied, error) {
		a := &application{client: rest.Client(ctx), target: in.Target(ctx).OnlyExisting(), progress: progress}
		err := a.applyAll(ctx, in.Body.Kits, in.Existing)
		return Applied{a.changed}, err
	})
}

// An application is one request that applies kits to one sandbox.
type application struct {
	client   *pipeline.Client
	target   op.Target
	progress rest.Progress
	changed  bool
}

func (a *application) applyAll(ctx context.Context, kits []sandbox.Kit, onlyExisting bool) error {
	patch, err := a.settingsOf(ctx, kits)
	if err != nil {
		return err
	}
	// Both of these refuse a sandbox that does not exist, before anything waits for its lock.
	if onlyExisting {
		err = sandboxes.Get.Do(ctx, a.target, op.None{})
	} else {
		err = sandboxes.Create.Do(ctx, a.target, sandbox.Patch{})
	}
	if err != nil {
		return err
	}
	current, unlock, err := sandboxes.Lock(ctx, a.target)
	if err != nil {
		return err
	}
	defer unlock()
	if err := a.applySettings(ctx, patch, current.Spec); err != nil {
		return err
	}
	if err := a.progress.Started(); err != nil {
		return err
	}
	for _, kit := range kits {
		if err := a.apply(ctx, kit, current.Spec); err != nil {
			return err
		}
	}
	return nil
}

// settingsOf checks every kit before anything is changed, and merges their variables and networks into one patch.
func (a *application) settingsOf(ctx context.Context, kits []sandbox.Kit) (patch sandbox.Patch, _ error) {
	key := sandbox.Key{Namespace: a.client.Namespace, Name: a.target.Key.Name}
	for i, kit := range kits {
		if err := kit.Check(); err != nil {
			return patch, err
		}
		if slices.ContainsFunc(kits[:i], func(other sandbox.Kit) bool { return other.Name == kit.Name }) {
			return patch, sandbox.Invalid.Errorf("two kits are named %q; give each a name of its own", kit.Name)
		}
		patch.Set.Env = sandbox.MergeMaps(patch.Set.Env, kit.Env)
		if kit.Network == nil {
			continue
		}
		if err := a.client.May(sandboxes.Update.Scope, key.Name); err != nil {
			return patch, err
		}
		own := sandbox.Patch{Extend: kit.Network}
		if err := a.client.CleanNetwork(ctx, key, &own); err != nil {
			return patch, sandbox.Public(err).Code.Errorf("kit %q: %v", kit.Name, sandbox.Public(err))
		}
		patch.Extend = patch.Extend.Extend(own.Extend)
	}
	return patch, nil
}

func (a *application) applySettings(ctx context.Context, patch sandbox.Patch, spec sandbox.Spec) error {
	next, err := patch.Apply(spec)
	if err != nil || maps.Equal(next.Env, spec.Env) && next.Network.Text() == spec.Network.Text() {
		return err
	}
	a.changed = true
	return sandboxes.Update.Do(ctx, a.target, sandboxes.UpdateInput{Patch: patch})
}

// apply goes on from where the kit last failed, or from its first step that has changed.
func (a *application) apply(ctx context.Context, kit sandbox.Kit, spec sandbox.Spec) error {
	marks := marksOf(kit)
	done, err := a.readMarks(ctx, kit)
	if err != nil {
		return err
	}
	if !slices.Contains(done, marks[0]) {
		if err := a.writeFiles(ctx, kit, marks[0], spec); err != nil {
			return err
		}
		if err := a.writeMarks(ctx, kit, marks[:1]); err != nil {
			return err
		}
	}
	for i := range kit.Setup {
		if slices.Contains(done, marks[i+1]) {
			continue
		}
		if err := a.runStep(ctx, kit, i); err != nil {
			return err
		}
		if err := a.writeMarks(ctx, kit, marks[:i+2]); err != nil {
			return err
		}
	}
	return nil
}

func (a *application) runStep(ctx context.Context, kit sandbox.Kit, index int) error {
	step := kit.Setup[index]
	heading := fmt.Appendf(nil, "%s: %s\n", kit.Name, strings.TrimSpace(step.Line()))
	if err := a.progress.Print(sandbox.Output{Data: heading}); err != nil {
		return err
	}
	step.Cwd = cmp.Or(step.Cwd, sandbox.Root) // The kit's files are there, whatever the image's WORKDIR is.
	a.changed = true
	finished, err := commands.Exec.Stream(ctx, a.target, step, op.Streams[op.Finished]{Output: a.progress.Print})
	switch exited := finished.Exited; {
	case err != nil:
		return err
	case exited.TimedOut:
		return sandbox.SetupFailed.Errorf(
			"step %d of kit %q ran out of time; give it a longer timeout",
			index+1,
			kit.Name,
		)
	case exited.ExitCode != 0:
		return sandbox.SetupFailed.Errorf("step %d of kit %q exited with %d; %s", index+1, kit.Name, exited.ExitCode,
			cmp.Or(exited.Reason, "applying the kit again goes on from there"))
	}
	return nil
}

// writeFiles leaves a file in the workspace alone if this same kit wrote it before, since a user may have edited it.
func (a *application) writeFiles(ctx context.Context, kit sandbox.Kit, mark string, spec sandbox.Spec) error {
	label := sandbox.KitLabel + kit.Name
	wroteBefore := spec.Labels[label] == mark
	for _, f := range kit.Files {
		if wroteBefore && inWorkspace(f) {
			err := files.Stat.Do(ctx, a.target, files.StatInput{Path: f.Path})
			if err == nil {
				continue
			}
			if !errors.Is(err, sandbox.FileNotFound) {
				return err
			}
		}
		if err := a.write(ctx, f.Path, f.Bytes(), f.Permissions()); err != nil {
			return err
		}
	}
	if wroteBefore || len(kit.Files) == 0 {
		return nil
	}
	return sandboxes.Set(ctx, a.target, sandbox.Spec{Labels: map[string]string{label: mark}})
}

func (a *application) write(ctx context.Context, path string, content []byte, mode *uint32) error {
	a.changed = true
	in := files.WriteInput{Path: path, Put: sandbox.Put{Mode: mode}}
	_, err := files.Write.Upload(ctx, a.target, in, bytes.NewReader(content))
	return err
}
