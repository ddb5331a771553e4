package host

import (
	"context"
	"errors"
	"maps"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
)

// variables are what a sandbox keeps between runs: an isolate for JavaScript, one for Python, or both.
// A variables value is replaced and never changed. A sandbox that loses one isolate loses both.
type variables struct {
	isolates map[isolates.Tenant]*isolates.Isolate
	// alone is the ID of the sandbox if it has a worker of its own.
	alone string
	// lifetime is the lifetime of the runs that made the variables. Once it ends, the variables are stale.
	lifetime context.Context
}

func (v *variables) any(is func(*isolates.Isolate) bool) bool {
	for _, isolate := range v.isolates {
		if is(isolate) {
			return true
		}
	}
	return false
}

func (v *variables) lost() bool    { return v.any((*isolates.Isolate).Lost) }
func (v *variables) crowded() bool { return v.any((*isolates.Isolate).Crowded) }
func (v *variables) stale() bool   { return v.lost() || v.lifetime.Err() != nil }

// memory is 0 without variables.
func (v *variables) memory() (bytes int64) {
	if v != nil {
		for _, isolate := range v.isolates {
			bytes += isolate.Memory()
		}
	}
	return bytes
}

func (v *variables) close() {
	for _, isolate := range v.isolates {
		isolate.Close()
	}
}

// runWithVariables runs a job in the sandbox's lasting isolate. The caller has the main context's turn.
func (r *Runs) runWithVariables(
	ctx context.Context, lifetime *lifetime, tenant isolates.Tenant, job isolates.Job,
) (sandbox.Result, error) {
	unusable := func(v *variables) bool { return v.stale() || v.alone != tenant.Alone }
	if err := r.dropVariables(unusable); err != nil {
		return sandbox.Result{}, err
	}
	v := r.variables.Load()
	if v == nil || v.isolates[tenant] == nil {
		isolate, err := r.s.Host.Isolates.Isolate(ctx, tenant)
		if err != nil {
			return sandbox.Result{}, err
		}
		all := map[isolates.Tenant]*isolates.Isolate{tenant: isolate}
		if v != nil {
			maps.Copy(all, v.isolates)
		}
		v = &variables{isolates: all, alone: tenant.Alone, lifetime: lifetime.ctx}
		r.variables.Store(v)
	}
	result, err := v.isolates[tenant].Run(ctx, job)
	return result, errors.Join(err, AsOutcomeUnknown(r.dropVariables((*variables).lost)))
}

// dropVariables ends the variables if they are due, and raises the generation.
// The caller has the main context's turn.
func (r *Runs) dropVariables(due func(*variables) bool) error {
	v := r.variables.Load()
	if v == nil || !due(v) {
		return nil
	}
	v.close()
	if err := r.s.Host.whileQuorum(context.Cause, r.s.owned.Reset); err != nil {
		return err // The closed variables stay in place, so the next run tries again to raise the generation.
	}
	r.variables.Store(nil)
	return nil
}

func (r *Runs) dropStaleVariables() error {
	r.inProgress.RLock()
	defer r.inProgress.RUnlock()
	return r.withTurn(r.s.ctx, sandbox.MainContext, func() error { return r.dropVariables((*variables).stale) })
}
