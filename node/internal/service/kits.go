package service

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// kitMarks has a file for each kit that has changed the VM's system, which says how far it got. It is
// in that system, so it is lost or rolled back with what the kit installed.
const kitMarks = "/var/lib/sandbar/kits/"

// An application is that of some kits to one sandbox, by ordinary requests of its caller's.
type application struct {
	*Service
	ctx     context.Context
	caller  Caller
	key     sandbox.Key
	print   func(sandbox.Output) error
	changed bool
}

// ApplyKits applies kits in order, to the sandbox that a request names, and reports whether that changed
// anything. It calls started once they have been accepted.
func (s *Service) ApplyKits(
	ctx context.Context,
	c Caller,
	to op.Request,
	kits []sandbox.Kit,
	started func() error,
	print func(sandbox.Output) error,
) (changed bool, err error) {
	a := &application{Service: s, ctx: ctx, caller: c, key: to.Key, print: print}
	var patch sandbox.Patch
	for i, kit := range kits {
		if err := kit.Check(); err != nil {
			return false, err
		}
		if slices.ContainsFunc(kits[:i], func(other sandbox.Kit) bool { return other.Name == kit.Name }) {
			return false, sandbox.Invalid.Errorf("two kits are named %q; give each a name of its own", kit.Name)
		}
		patch.Set.Env = sandbox.MergeMaps(patch.Set.Env, kit.Env)
		if kit.Network == nil {
			continue
		}
		one := op.Request{
			Key:   sandbox.Key{Namespace: c.Namespace, Name: to.Key.Name},
			Kind:  op.Patch,
			Patch: sandbox.Patch{Extend: kit.Network},
		}
		if err := authorise(c, one); err != nil {
			return false, err
		}
		if err := s.cleanNetwork(ctx, c, &one); err != nil {
			return false, sandbox.Public(err).Code.Errorf("kit %q: %v", kit.Name, sandbox.Public(err))
		}
		patch.Extend = patch.Extend.Extend(one.Patch.Extend)
	}
	to.Kind = op.Create
	if to.Existing {
		to.Kind = op.Get
	}
	if _, err := a.do(to, nil); err != nil {
		return false, err
	}
	spec, done, err := a.awaitTurn()
	defer done()
	if err != nil {
		return false, err
	}
	if next, err := patch.Apply(spec); err != nil {
		return false, err
	} else {
		a.changed = !maps.Equal(next.Env, spec.Env) || next.Network.Text() != spec.Network.Text()
		if a.changed {
			if _, err := a.do(op.Request{Kind: op.Patch, Patch: patch}, nil); err != nil {
				return false, err
			}
		}
	}
	if err := started(); err != nil {
		return a.changed, err
	}
	for _, kit := range kits {
		if err := a.apply(kit, spec); err != nil {
			return a.changed, err
		}
	}
	return a.changed, nil
}

// awaitTurn returns the sandbox's spec once no other kits are being applied to it, through any node.
func (a *application) awaitTurn() (_ sandbox.Spec, done func(), _ error) {
	ctx, cancel := context.WithCancel(a.ctx)
	granted := make(chan sandbox.Spec, 1)
	ended := make(chan struct{})
	var err error
	go func() {
		defer close(ended)
		err = a.Do(
			ctx,
			a.caller,
			op.Request{Kind: op.Turn, Key: a.key, Existing: true, Stream: true},
			nil,
			func(e op.Event) error {
				if len(granted) == 0 {
					granted <- e.Sandbox.Spec
				}
				return nil
			},
		)
	}()
	select {
	case spec := <-granted:
		return spec, func() {
			cancel()
			<-ended
		}, nil
	case <-ended:
		return sandbox.Spec{}, cancel, cmp.Or(
			err,
			sandbox.Interrupted.Errorf("the sandbox stopped before the kits were applied; try again"),
		)
	}
}

// do returns a request's last event, with all of its data.
func (a *application) do(r op.Request, body io.Reader) (last op.Event, err error) {
	var data []byte
	r.Key = a.key
	r.Existing = true
	err = a.Do(a.ctx, a.caller, r, body, func(e op.Event) error {
		last = e
		data = append(data, e.Data...)
		if e.Output != nil {
			return a.print(*e.Output)
		}
		return nil
	})
	last.Data = data
	return last, err
}

func hashOf(parts ...any) string {
	text, _ := json.Marshal(parts) // which were JSON
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

func (a *application) write(path string, content []byte, mode *uint32) error {
	a.changed = true
	_, err := a.do(op.Request{Kind: op.WriteFile, Path: path, Put: sandbox.Put{Mode: mode}}, bytes.NewReader(content))
	return err
}

func (a *application) apply(kit sandbox.Kit, spec sandbox.Spec) error {
	inWorkspace := func(f sandbox.KitFile) bool { return sandbox.Below(sandbox.Root, sandbox.Absolute(f.Path)) }
	// Each mark stands for the files and the steps up to one, so a kit goes on from where it failed or has changed.
	marks := []string{hashOf(kit.Files)}
	had := []string(nil)
	for _, step := range kit.Setup {
		marks = append(marks, hashOf(marks[len(marks)-1], step))
	}
	onDisk := len(kit.Setup) > 0 || slices.ContainsFunc(kit.Files, func(f sandbox.KitFile) bool {
		return !inWorkspace(f)
	})
	if onDisk {
		e, err := a.do(op.Request{Kind: op.ReadFile, Path: kitMarks + kit.Name, Range: "bytes=0-9999"}, nil)
		if err != nil && !errors.Is(err, sandbox.FileNotFound) && !errors.Is(err, sandbox.BadRange) {
			return err
		}
		had = strings.Fields(string(e.Data))
	}
	mark := func(last int) error {
		return a.write(kitMarks+kit.Name, []byte(strings.Join(marks[:last+1], "\n")+"\n"), nil)
	}
	if !slices.Contains(had, marks[0]) {
		if err := a.writeFiles(
			kit,
			marks[0],
			spec.Labels[sandbox.KitLabel+kit.Name] == marks[0],
			inWorkspace,
		); err != nil {
			return err
		}
		if onDisk {
			if err := mark(0); err != nil {
				return err
			}
		}
	}
	for i, step := range kit.Setup {
		if slices.Contains(had, marks[i+1]) {
			continue
		}
		if err := a.print(
			sandbox.Output{Data: fmt.Appendf(nil, "%s: %s\n", kit.Name, strings.TrimSpace(step.Line()))},
		); err != nil {
			return err
		}
		step.Cwd = cmp.Or(step.Cwd, sandbox.Root) // where its files are, whatever an image's WORKDIR
		e, err := a.do(op.Request{Kind: op.Exec, Exec: &step, Stream: true}, nil)
		a.changed = true
		if err != nil {
			return err
		}
		x := e.Exited
		if x.TimedOut {
			return sandbox.SetupFailed.Errorf(
				"step %d of kit %q ran out of time; give it a longer timeout",
				i+1,
				kit.Name,
			)
		}
		if x.ExitCode != 0 {
			return sandbox.SetupFailed.Errorf(
				"step %d of kit %q exited with %d; %s",
				i+1,
				kit.Name,
				x.ExitCode,
				cmp.Or(x.Reason, "applying the kit again goes on from there"),
			)
		}
		if err := mark(i + 1); err != nil {
			return err
		}
	}
	return nil
}

// writeFiles leaves a workspace's file as it is if this very kit wrote it before, since it may have been edited.
func (a *application) writeFiles(
	kit sandbox.Kit,
	mark string,
	again bool,
	inWorkspace func(sandbox.KitFile) bool,
) error {
	for _, f := range kit.Files {
		if again && inWorkspace(f) {
			if _, err := a.do(op.Request{Kind: op.Stat, Path: f.Path}, nil); err == nil {
				continue
			} else if !errors.Is(err, sandbox.FileNotFound) {
				return err
			}
		}
		if err := a.write(f.Path, f.Bytes(), f.Permissions()); err != nil {
			return err
		}
	}
	if again || len(kit.Files) == 0 {
		return nil
	}
	_, err := a.do(
		op.Request{
			Kind:  op.Patch,
			Patch: sandbox.Patch{Set: sandbox.Spec{Labels: map[string]string{sandbox.KitLabel + kit.Name: mark}}},
		},
		nil,
	)
	return err
}
