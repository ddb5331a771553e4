package e2b

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const snapshotPrefix = "e2b-snapshot-"

func (d *Door) snapshotRoutes() {
	d.control("POST /sandboxes/{id}/snapshots", http.StatusCreated, about((*call).snapshot))
	d.control("GET /snapshots", http.StatusOK, (*call).listSnapshots)
	d.control("DELETE /templates/{id}", http.StatusNoContent, func(c *call) (any, error) {
		s, err := c.findSnapshot(c.r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		if s == nil {
			return nil, sandbox.NotFound.Errorf("there is no snapshot %.80q", c.r.PathValue("id"))
		}
		return c.one(s.Name, op.Request{Kind: op.Delete})
	})
}

func describeSnapshot(s *sandbox.Sandbox) any {
	return map[string]any{
		"snapshotID": s.Name,
		"names": slices.DeleteFunc([]string{s.Spec.Labels[nameLabel]}, func(name string) bool {
			return name == ""
		}),
	}
}

func (c *call) snapshot(b box) (any, error) {
	var want struct {
		Name   string
		Memory *bool
	}
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	if !unlessFalse(want.Memory) {
		return nil, unsupported("snapshots without memory")
	}
	// A fork of it wakes it, though not its VM.
	kept := sandbox.Spec{
		DeleteAt:    never,
		DeleteAfter: sandbox.Never,
		SleepAt:     never,
		SleepAfter:  "1m",
		Labels:      map[string]string{sourceLabel: b.Name, nameLabel: want.Name},
	}
	made, err := c.one(
		b.Name,
		op.Request{
			Kind:  op.Fork,
			Name:  snapshotPrefix + sandbox.NewID(),
			Patch: sandbox.Patch{Set: kept, UnsetLabels: slices.Collect(maps.Keys(b.Spec.Labels))},
		},
	)
	if err != nil {
		return nil, err
	}
	return describeSnapshot(made.Sandbox), nil
}

// findSnapshot returns the one with an ID, or the newest with a name, or nil.
func (c *call) findSnapshot(name string) (*sandbox.Sandbox, error) {
	if strings.HasPrefix(name, snapshotPrefix) {
		e, err := c.one(name, op.Request{Kind: op.Get})
		if errors.Is(err, sandbox.SandboxNotFound) {
			err = sandbox.NotFound.Errorf("there is no snapshot %q", name)
		}
		return e.Sandbox, err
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
