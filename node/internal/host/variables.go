package host

import (
	"context"
	"errors"
	"maps"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
)

// variables are what a sandbox keeps between runs: an isolate for JavaScript, one for Python, or both.
// They are replaced and never changed, and a sandbox that loses one isolate loses both.
type variables struct {
	isolates map[isolates.Tenant]*isolates.Isolate
	alone    string
	life     context.Context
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
func (v *variables) stale() bool   { return v.lost() || v.life.Err() != nil }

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

// runKept needs the turn.
func (s *session) runKept(
	ctx context.Context,
	life *life,
	tenant isolates.Tenant,
	job isolates.Job,
) (sandbox.Result, error) {
	if err := s.dropVariables(func(v *variables) bool { return v.stale() || v.alone != tenant.Alone }); err != nil {
		return sandbox.Result{}, err
	}
	v := s.variables.Load()
	if v == nil || v.isolates[tenant] == nil {
		isolate, err := s.h.Isolates.Isolate(ctx, tenant)
		if err != nil {
			return sandbox.Result{}, err
		}
		all := map[isolates.Tenant]*isolates.Isolate{tenant: isolate}
		if v != nil {
			maps.Copy(all, v.isolates)
		}
		v = &variables{all, tenant.Alone, life.ctx}
		s.variables.Store(v)
	}
	result, err := v.isolates[tenant].Run(ctx, job)
	return result, errors.Join(err, tooLate(s.dropVariables((*variables).lost)))
}

// dropVariables ends the variables if they are due, and raises the generation. It
// needs the turn.
func (s *session) dropVariables(due func(*variables) bool) error {
	v := s.variables.Load()
	if v == nil || !due(v) {
		return nil
	}
	v.close()
	if err := s.h.patiently(context.Cause, s.owned.Reset); err != nil {
		return err // they stay, lost, so that the generation rises before the next run
	}
	s.variables.Store(nil)
	return nil
}

func (s *session) dropStale() error {
	s.runs.RLock()
	defer s.runs.RUnlock()
	return s.withTurn(s.ctx, sandbox.MainContext, func() error { return s.dropVariables((*variables).stale) })
}
