// Package route chooses, once for each operation, the node that carries it out.
package route

import (
	"context"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// A Router sends each operation to its sandbox's owner.
type Router struct {
	Registry *placement.Registry
	Local    op.Doer
}

// Do keeps a one-shot run, and a sandbox that does not exist yet, on this node.
func (r Router) Do(ctx context.Context, request op.Request, body io.Reader, emit op.Emit) error {
	if request.Kind != op.RunOnce {
		if record := r.Registry.Record(request.Key); record != nil && record.Owner != r.Registry.Self().Name {
			return sandbox.Unavailable.Errorf("sandbox %q belongs to node %q, which this node cannot reach", record.Name, record.Owner)
		}
	}
	return r.Local.Do(ctx, request, body, emit)
}
