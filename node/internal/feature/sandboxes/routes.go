package sandboxes

import (
	"context"
	"net/http"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// Routes adds sandboxes and their snapshots to the REST door.
func Routes(a *rest.API) {
	const one, snapshots = rest.SandboxPath, rest.SandboxPath + "/snapshots"
	created := rest.Status(http.StatusCreated)

	rest.Register(a, rest.Get("/v1/sandboxes", "listSandboxes", "List sandboxes, by name"), serveList)
	rest.Register(a, rest.Put(one, "createSandbox", "Create a sandbox, or check that it exists with this spec"),
		serveCreate, rest.MayCreate[sandbox.Sandbox]("Created"))
	rest.Register(a, rest.Get(one, "getSandbox", "Describe a sandbox, without waking it"), withoutInput(Get))
	rest.Register(a, rest.Patch(one, "updateSandbox", "Merge changes into a sandbox's spec"), serveUpdate)
	rest.Register(a, rest.Delete(one, "deleteSandbox", "Delete a sandbox with its files and snapshots"), serveDelete)
	rest.Register(a, rest.Get(one+"/metrics", "getMetrics", "Show what a sandbox uses now, without waking it"),
		withoutInput(GetMetrics))
	rest.Register(a, rest.Post(one+"/sleep", "sleep",
		"Put a sandbox to sleep: commit its files, save its VM and drop its variables"),
		withoutInput(Sleep))
	rest.Register(a, rest.Post(one+"/commit", "commit", "Make every write so far durable"), withoutInput(Commit))
	rest.Register(a, rest.Post(one+"/restart", "restart", "End a sandbox's runs, variables and processes"),
		serveRestart)
	rest.Register(a, rest.Post(one+"/fork", "fork", "Copy a sandbox with its spec, files and processes"),
		serveFork, created)
	rest.Register(a, rest.Post(one+"/move", "move",
		"Give a sandbox to another node. It keeps its files and processes, and drops its variables"), serveMove)

	rest.Register(a, rest.Post(snapshots, "createSnapshot", "Save the files and the processes as they are now"),
		serveCreateSnapshot, created)
	rest.Register(a, rest.Get(snapshots, "listSnapshots", "List a sandbox's snapshots"), serveSnapshots)
	rest.Register(a, rest.Delete(snapshots+"/{id}", "deleteSnapshot", "Delete a snapshot"), serveDeleteSnapshot)
	rest.Register(a, rest.Post(snapshots+"/{id}/restore", "restoreSnapshot",
		"Roll the files and the processes back, and drop the variables"), serveRestore)
}

type (
	// A SpecPatch is a Spec in which a null removes a key of env or labels.
	SpecPatch struct {
		sandbox.Spec
		Env    map[string]*string `json:"env,omitempty"`
		Labels map[string]*string `json:"labels,omitempty"`
	}
	// A ForkRequest names the new sandbox.
	ForkRequest struct {
		Name string `json:"name"`
	}
	// A SnapshotRequest labels the new snapshot.
	SnapshotRequest struct {
		Label string `json:"label,omitempty" maxLength:"256"`
	}
	// A SnapshotList is oldest first.
	SnapshotList struct {
		Snapshots []sandbox.Snapshot `json:"snapshots" nullable:"false"`
	}
	// AtSnapshot names a snapshot.
	AtSnapshot struct {
		rest.Named
		ID string `path:"id"`
	}

	described = rest.JSON[*sandbox.Sandbox]
)

// withoutInput serves an operation whose route has only the sandbox's name.
func withoutInput[In, Out any](
	operation op.Typed[In, Out],
) func(context.Context, *rest.Named) (*rest.JSON[Out], error) {
	return func(ctx context.Context, named *rest.Named) (*rest.JSON[Out], error) {
		var zero In
		return rest.Answer(operation.Call(ctx, named.Target(ctx), zero))
	}
}

func serveList(ctx context.Context, in *struct {
	rest.Paged
	Label  []string `query:"label,explode" doc:"List only the sandboxes with this label, given as key or key=value. The parameter may be repeated"`
	Search string   `query:"search" maxLength:"256" doc:"List only the sandboxes whose names contain this text, in any letter case"`
}) (*rest.JSON[Listing], error) {
	return rest.Answer(List(ctx, rest.Client(ctx), Filter{in.Search, in.Label, in.Cursor, in.Limit}))
}

func serveCreate(ctx context.Context, in *struct {
	rest.Named
	rest.Keyed
	Body *sandbox.Spec
}) (*rest.MaybeCreated[*sandbox.Sandbox], error) {
	target := in.Target(ctx).WithIdempotencyKey(in.IdempotencyKey)
	created, err := Create.Call(ctx, target, sandbox.Patch{Set: rest.OrZero(in.Body)})
	return rest.AnswerCreated(created.Sandbox, created.New, err)
}

func (p SpecPatch) patch() sandbox.Patch {
	patch := sandbox.Patch{Set: p.Spec}
	patch.Set.Env, patch.UnsetEnv = splitNulls(p.Env)
	patch.Set.Labels, patch.UnsetLabels = splitNulls(p.Labels)
	return patch
}

func splitNulls(changes map[string]*string) (set map[string]string, unset []string) {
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

func serveUpdate(ctx context.Context, in *struct {
	rest.Named
	KeepNetwork bool `query:"keepNetwork" doc:"Do not change the network policy if it is pinned, and do not pin it"`
	Body        SpecPatch
}) (*described, error) {
	return rest.Answer(Update.Call(ctx, in.Target(ctx), UpdateInput{in.Body.patch(), in.KeepNetwork}))
}

func serveDelete(ctx context.Context, in *rest.Named) (*rest.NoContent, error) {
	return nil, Delete.Do(ctx, in.Target(ctx), op.None{})
}

func serveRestart(ctx context.Context, in *struct {
	rest.Named
	Body *RestartRequest
}) (*described, error) {
	return rest.Answer(Restart.Call(ctx, in.Target(ctx), rest.OrZero(in.Body)))
}

func serveFork(ctx context.Context, in *struct {
	rest.Named
	Body ForkRequest
}) (*described, error) {
	return rest.Answer(Fork.Call(ctx, in.Target(ctx), ForkInput{Name: in.Body.Name}))
}

func serveMove(ctx context.Context, in *struct {
	rest.Named
	Body MoveRequest
}) (*described, error) {
	return rest.Answer(Move.Call(ctx, in.Target(ctx), in.Body))
}

func serveCreateSnapshot(ctx context.Context, in *struct {
	rest.Named
	Body *SnapshotRequest
}) (*rest.JSON[sandbox.Snapshot], error) {
	return rest.Answer(CreateSnapshot.Call(ctx, in.Target(ctx), rest.OrZero(in.Body).Label))
}

func serveSnapshots(ctx context.Context, in *rest.Named) (*rest.JSON[SnapshotList], error) {
	list, err := ListSnapshots.Call(ctx, in.Target(ctx), op.None{})
	return rest.Answer(SnapshotList{rest.NeverNull(list)}, err)
}

func serveDeleteSnapshot(ctx context.Context, in *AtSnapshot) (*rest.NoContent, error) {
	return nil, DeleteSnapshot.Do(ctx, in.Target(ctx), in.ID)
}

func serveRestore(ctx context.Context, in *AtSnapshot) (*described, error) {
	return rest.Answer(RestoreSnapshot.Call(ctx, in.Target(ctx), in.ID))
}
