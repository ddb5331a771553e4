package sandbar

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"sync/atomic"
)

// A place is the link to one sandbox. No request through it creates that without its spec, or at
// all if it must be existing.
type place struct {
	*cluster
	name     string
	spec     *Spec
	existing bool
	applied  atomic.Bool
}

func (p *place) prefix() string { return "/v1/sandboxes/" + url.PathEscape(p.name) }

func (p *place) perform(ctx context.Context, r request, attempt func(string) error) error {
	deletes := r.method == "DELETE" && r.path == ""
	r.path = p.prefix() + r.path
	if p.spec != nil || p.existing {
		r = r.with("existing", "true")
	}
	if deletes || p.spec == nil {
		return p.cluster.perform(ctx, r, attempt)
	}
	for tries := 1; ; tries++ {
		var err error
		if !p.applied.Load() {
			_, err = p.apply(ctx)
		} else if r.confirm {
			err = do(ctx, p.cluster, request{method: "GET", path: p.prefix()})
		}
		if err == nil {
			err = p.cluster.perform(ctx, r, attempt)
		}
		if !errors.Is(err, ErrSandboxNotFound) || !r.creates || tries == 3 || !r.body.rewind() {
			return err
		}
		p.applied.Store(false) // it has been deleted since
	}
}

func (p *place) apply(ctx context.Context) (*SandboxInfo, error) {
	r := request{method: "PUT", path: p.prefix(), json: cmp.Or(p.spec, &Spec{}), safe: true}
	if p.existing {
		r.method = "GET"
		r.json = nil
	}
	info, err := call[SandboxInfo](ctx, p.cluster, r)
	r.method = "PATCH"
	if errors.Is(err, ErrSpecConflict) {
		info, err = call[SandboxInfo](ctx, p.cluster, r.with("keepNetwork", "true"))
	}
	if err == nil {
		p.applied.Store(true)
	}
	return info, err
}
