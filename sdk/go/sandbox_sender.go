package sandbar

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// maxCreations bounds how often one request creates its sandbox, if something else keeps deleting the sandbox.
const maxCreations = 3

// A sandboxSender carries the requests of one sandbox's handle. A node would create a missing sandbox with the
// default spec. So if the handle has a spec, the sender forbids that, and creates the sandbox itself.
type sandboxSender struct {
	*cluster
	name string
	spec *Spec
	// neverCreate is set for the handle of a fork, which could not be made again from a spec.
	neverCreate bool
	specApplied atomic.Bool
}

func (s *sandboxSender) perform(ctx context.Context, r request, attempt attemptFunc) error {
	if s.spec != nil || s.neverCreate {
		r.Request = r.Existing()
	}
	if s.spec == nil || r.skipSpec {
		return s.cluster.perform(ctx, r, attempt)
	}
	for tries := 1; ; tries++ {
		var err error
		if !s.specApplied.Load() {
			_, err = s.applySpec(ctx)
		} else if r.checkExists {
			_, err = s.describe(ctx)
		}
		if err == nil {
			err = s.cluster.perform(ctx, r, attempt)
		}
		if !errors.Is(err, ErrSandboxNotFound) || !r.createsSandbox || tries == maxCreations || !r.upload.rewind() {
			return err
		}
		s.specApplied.Store(false) // The sandbox has been deleted since the spec was applied.
	}
}

func (s *sandboxSender) describe(ctx context.Context) (*SandboxInfo, error) {
	return call[SandboxInfo](ctx, s.cluster, request{Request: httpapi.GetSandbox(s.name)})
}

// applySpec creates the sandbox. If the sandbox exists with another spec, applySpec merges the handle's spec into it.
func (s *sandboxSender) applySpec(ctx context.Context) (*SandboxInfo, error) {
	if s.neverCreate {
		return s.describe(ctx)
	}
	spec := cmp.Or(s.spec, &Spec{})
	info, err := call[SandboxInfo](
		ctx,
		s.cluster,
		request{Request: httpapi.CreateSandbox(s.name, spec), repeatable: true},
	)
	if errors.Is(err, ErrSpecConflict) {
		merge := httpapi.UpdateSandbox(s.name, httpapi.UpdateSandboxQuery{KeepNetwork: true}, spec)
		info, err = call[SandboxInfo](ctx, s.cluster, request{Request: merge, repeatable: true})
	}
	if err == nil {
		s.specApplied.Store(true)
	}
	return info, err
}
