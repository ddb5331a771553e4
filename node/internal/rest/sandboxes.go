package rest

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/service"
)

// A SpecPatch is a Spec in which a null removes a key of env or labels.
type SpecPatch struct {
	sandbox.Spec
	Env    map[string]*string `json:"env,omitempty"`
	Labels map[string]*string `json:"labels,omitempty"`
}

func split(changes map[string]*string) (set map[string]string, unset []string) {
	set = map[string]string{}
	for key, value := range changes {
		if value == nil {
			unset = append(unset, key)
		} else {
			set[key] = *value
		}
	}
	return set, unset
}

// Paged is the part of a request that asks for one page of a list.
type Paged struct {
	Limit  int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
	Cursor string `query:"cursor" doc:"The nextCursor of the page before"`
}

type (
	// A ForkRequest names the new sandbox.
	ForkRequest struct {
		Name string `json:"name"`
	}
	// A RestartRequest may be left out.
	RestartRequest struct {
		ResetSystem bool `json:"resetSystem,omitempty" doc:"Also return all that is outside /workspace to the template's"`
	}
	// A MoveRequest has one of its fields.
	MoveRequest struct {
		Region string `json:"region,omitempty" maxLength:"64"`
		Node   string `json:"node,omitempty" maxLength:"64"`
	}
	// A SnapshotRequest labels the new snapshot.
	SnapshotRequest struct {
		Label string `json:"label,omitempty" maxLength:"256"`
	}
	// A SnapshotList is oldest first.
	SnapshotList struct {
		Snapshots []sandbox.Snapshot `json:"snapshots" nullable:"false"`
	}
)

type described = answer[*sandbox.Sandbox]

func (d *door) describe(ctx context.Context, r op.Request) (*described, error) {
	e, err := d.one(ctx, r)
	return answering(e.Sandbox, err)
}

func (d *door) noContent(ctx context.Context, r op.Request) (*struct{}, error) {
	_, err := d.one(ctx, r)
	return nil, err
}

func (d *door) sandboxRoutes() {
	register(d, route{"GET", "/v1/sandboxes", "listSandboxes", "List sandboxes, by name"},
		func(ctx context.Context, in *struct {
			Paged
			Label  []string `query:"label,explode" doc:"key or key=value; may be repeated"`
			Search string   `query:"search" maxLength:"256" doc:"Part of the name, in any letter case"`
		}) (*answer[service.Listing], error) {
			return answering(d.List(ctx, caller(ctx), in.Search, in.Label, in.Cursor, in.Limit))
		})

	register(d, route{"GET", sandboxPath + "/metrics", "getMetrics", "Show what a sandbox uses now, without waking it"},
		func(ctx context.Context, in *Named) (*answer[*sandbox.Metrics], error) {
			e, err := d.one(ctx, in.request(op.Metrics))
			return answering(e.Metrics, err)
		})

	type created struct {
		Status int
		Body   *sandbox.Sandbox
	}
	register(d, route{"PUT", sandboxPath, "createSandbox", "Create a sandbox, or check that it exists with this spec"},
		func(ctx context.Context, in *struct {
			Named
			Keyed
			Body *sandbox.Spec
		}) (*created, error) {
			r := in.request(op.Create)
			r.IdempotencyKey = in.IdempotencyKey
			if in.Body != nil {
				r.Patch.Set = *in.Body
			}
			e, err := d.one(ctx, r)
			if e.Created {
				return &created{http.StatusCreated, e.Sandbox}, err
			}
			return &created{http.StatusOK, e.Sandbox}, err
		}, func(o *huma.Operation) {
			o.Responses["201"] = &huma.Response{
				Description: "Created",
				Content:     content[sandbox.Sandbox](d, "application/json"),
			}
		})

	register(d, route{"PATCH", sandboxPath, "updateSandbox", "Merge changes into a sandbox's spec"},
		func(ctx context.Context, in *struct {
			Named
			KeepNetwork bool `query:"keepNetwork" doc:"Leave the network as it is if it is pinned, and do not pin it"`
			Body        SpecPatch
		}) (*described, error) {
			r := in.request(op.Patch)
			r.Patch.Set = in.Body.Spec
			r.KeepNetwork = in.KeepNetwork
			r.Patch.Set.Env, r.Patch.UnsetEnv = split(in.Body.Env)
			r.Patch.Set.Labels, r.Patch.UnsetLabels = split(in.Body.Labels)
			return d.describe(ctx, r)
		})

	register(d, route{"DELETE", sandboxPath, "deleteSandbox", "Delete a sandbox with its files and snapshots"},
		func(ctx context.Context, in *Named) (*struct{}, error) {
			return d.noContent(ctx, in.request(op.Delete))
		})

	for kind, r := range map[op.Kind]route{
		op.Get:    {"GET", sandboxPath, "getSandbox", "Describe a sandbox, without waking it"},
		op.Sleep:  {"POST", sandboxPath + "/sleep", "sleep", "Commit its files, save its VM and drop its variables"},
		op.Commit: {"POST", sandboxPath + "/commit", "commit", "Make every write so far durable"},
	} {
		register(d, r, func(ctx context.Context, in *Named) (*described, error) {
			return d.describe(ctx, in.request(kind))
		})
	}

	register(d, route{"POST", sandboxPath + "/restart", "restart", "End its runs, variables and processes"},
		func(ctx context.Context, in *struct {
			Named
			Body *RestartRequest
		}) (*described, error) {
			r := in.request(op.Restart)
			r.ResetSystem = in.Body != nil && in.Body.ResetSystem
			return d.describe(ctx, r)
		})

	register(d, route{"POST", sandboxPath + "/fork", "fork", "Make a sandbox with the same spec, files and processes"},
		func(ctx context.Context, in *struct {
			Named
			Body ForkRequest
		}) (*described, error) {
			r := in.request(op.Fork)
			r.Name = in.Body.Name
			return d.describe(ctx, r)
		}, status(http.StatusCreated))

	register(
		d,
		route{
			"POST",
			sandboxPath + "/move",
			"move",
			"Give a sandbox to another node. It keeps its files and processes, and drops its variables",
		},
		func(ctx context.Context, in *struct {
			Named
			Body MoveRequest
		}) (*described, error) {
			r := in.request(op.Move)
			r.Name = in.Body.Node
			r.Region = in.Body.Region
			return d.describe(ctx, r)
		},
	)

	register(d, route{"GET", sandboxPath + "/usage", "getUsage", "Show what a sandbox has used, on every node"},
		func(ctx context.Context, in *Named) (*answer[service.Metered], error) {
			return answering(d.Metered(ctx, caller(ctx), "", in.request(op.Get).Key.Name))
		})
	d.snapshotRoutes()
}

func (d *door) snapshotRoutes() {
	const path = sandboxPath + "/snapshots"
	register(d, route{"POST", path, "createSnapshot", "Save the files and the processes as they are now"},
		func(ctx context.Context, in *struct {
			Named
			Body *SnapshotRequest
		}) (*answer[sandbox.Snapshot], error) {
			r := in.request(op.Snapshot)
			if in.Body != nil {
				r.Name = in.Body.Label
			}
			e, err := d.one(ctx, r)
			if err != nil {
				return nil, err
			}
			return answering(e.Snapshots[0], nil)
		}, status(http.StatusCreated))

	register(d, route{"GET", path, "listSnapshots", "List a sandbox's snapshots"},
		func(ctx context.Context, in *Named) (*answer[SnapshotList], error) {
			e, err := d.one(ctx, in.request(op.Snapshots))
			return answering(SnapshotList{listed(e.Snapshots)}, err)
		})

	type one struct {
		Named
		ID string `path:"id"`
	}
	request := func(in *one, kind op.Kind) op.Request {
		r := in.request(kind)
		r.Name = in.ID
		return r
	}
	register(d, route{"DELETE", path + "/{id}", "deleteSnapshot", "Delete a snapshot"},
		func(ctx context.Context, in *one) (*struct{}, error) {
			return d.noContent(ctx, request(in, op.DropSnapshot))
		})
	register(
		d,
		route{
			"POST",
			path + "/{id}/restore",
			"restoreSnapshot",
			"Roll the files and the processes back, and drop the variables",
		},
		func(ctx context.Context, in *one) (*described, error) {
			return d.describe(ctx, request(in, op.Restore))
		},
	)
}
