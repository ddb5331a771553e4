package e2b

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const snapshotPrefix = "e2b-snapshot-"

func (d *Door) snapshotRoutes() {
	d.control("POST /sandboxes/{id}/snapshots", http.StatusCreated, withSandbox((*call).snapshot))
	d.control("GET /snapshots", http.StatusOK, (*call).listSnapshots)
	d.control("DELETE /templates/{id}", http.StatusNoContent, func(c *call) (any, error) {
		s, err := c.findSnapshot(c.r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		if s == nil {
			return nil, sandbox.NotFound.Errorf("there is no snapshot %.80q", c.r.PathValue("id"))
		}
		return nil, sandboxes.Delete.Do(c.ctx, c.at(s.Name), op.None{})
	})
}

func describeSnapshot(s *sandbox.Sandbox) any {
	names := []string{}
	if name := s.Spec.Labels[nameLabel]; name != "" {
		names = append(names, name)
	}
	return map[string]any{"snapshotID": s.Name, "names": names}
}

func (c *call) snapshot(b e2bSandbox) (any, error) {
	var want struct {
		Name   string
		Memory *bool
	}
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	if !trueByDefault(want.Memory) {
		return nil, unsupported("snapshots without memory")
	}
	// Each fork wakes the snapshot's sandbox, though not its VM. So that sandbox needs a sleepAfter.
	kept := sandbox.Spec{
		DeleteAt:    never,
		DeleteAfter: sandbox.Never,
		SleepAt:     never,
		SleepAfter:  "1m",
		Labels:      map[string]string{sourceLabel: b.Name, nameLabel: want.Name},
	}
	patch := sandbox.Patch{Set: kept, UnsetLabels: slices.Collect(maps.Keys(b.Spec.Labels))}
	made, err := c.forkAs(b.Name, snapshotPrefix+sandbox.NewID(), patch)
	if err != nil {
		return nil, err
	}
	return describeSnapshot(made), nil
}

// findSnapshot returns the snapshot with an ID, or the newest snapshot with a name, or nil.
func (c *call) findSnapshot(name string) (*sandbox.Sandbox, error) {
	if strings.HasPrefix(name, snapshotPrefix) {
		found, err := sandboxes.Get.Call(c.ctx, c.at(name), op.None{})
		if errors.Is(err, sandbox.SandboxNotFound) {
			err = sandbox.NotFound.Errorf("there is no snapshot %q", name)
		}
		return found, err
	}
	all, err := c.labelled(sourceLabel, nameLabel+"="+name)
	if len(all) == 0 || name == "" {
		return nil, err
	}
	return all[0], nil
}

func (c *call) listSnapshots() (any, error) {
	labels := []string{sourceLabel}
	for parameter, label := range map[string]string{"sandboxID": sourceLabel, "name": nameLabel} {
		if value := c.r.URL.Query().Get(parameter); value != "" {
			labels = append(labels, label+"="+value)
		}
	}
	all, err := c.labelled(labels...)
	if err != nil {
		return nil, err
	}
	return c.page(all, describeSnapshot)
}
