package placement

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// followShared takes a version, and answers once there is a later one, or after a while.
var followShared = mesh.Method[uint64, state.Update]{Name: "follow", Lane: mesh.Control}

// awaitSpread answers once every live node has a version.
var awaitSpread = mesh.Method[uint64, struct{}]{Name: "spread", Lane: mesh.Control}

// shared is this node's copy of the nodes, tokens, policies, secrets and templates.
type shared struct {
	mu sync.RWMutex
	state.Shared
	nodes   map[string]Node // a copy of Nodes that is replaced and never changed
	changed signal
	// policies have their defaults, since every request reads one. That of "" has nothing else.
	policies map[string]Policy
	// policyChanges grows whenever any of them may have changed.
	policyChanges uint64
	// Once the copy reaches version due, it can be trusted until then.
	due   uint64
	until time.Duration
}

func (s *shared) init() {
	s.Shared = state.NewShared()
	s.nodes = map[string]Node{}
	s.fillPolicies()
}

func (s *shared) fillPolicies() {
	s.policies = map[string]Policy{"": Policy{}.WithDefaults()}
	for namespace, policy := range s.Policies {
		s.policies[namespace] = policy.WithDefaults()
	}
}

func (r *Registry) follow() {
	for r.ctx.Err() == nil {
		r.shared.mu.RLock()
		version := r.shared.Version
		r.shared.mu.RUnlock()
		if update, err := ask(r.ctx, r, followShared, version, time.Minute); err == nil {
			r.take(update)
		} else {
			sandbox.Pause(r.ctx, renewEvery)
		}
	}
}

func (r *Registry) take(update state.Update) {
	if update.Whole == nil && len(update.Changes) == 0 {
		return
	}
	s := &r.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	moved := update.Whole != nil
	if moved {
		s.Shared = *update.Whole
		s.fillPolicies()
		s.policyChanges++
	}
	for _, change := range update.Changes {
		s.ApplyChange(change)
		if change.SetPolicy != nil {
			s.policies[change.SetPolicy.Namespace] = s.Policies[change.SetPolicy.Namespace].WithDefaults()
			s.policyChanges++
		}
		moved = moved || change.Node != nil || change.RemoveNode != ""
	}
	if moved {
		for id, n := range s.Nodes {
			if was := s.nodes[id]; n.Live && n.Session != was.Session {
				r.mesh.Learn(id, n.Address)
			}
		}
		s.nodes = maps.Clone(s.Nodes)
		r.routes.endTenures(s.nodes)
	}
	r.settleTrust()
	s.changed.fire()
}

// trustAt notes that a quorum vouched for a version.
func (r *Registry) trustAt(version uint64, until time.Duration) {
	s := &r.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.until == 0 { // else the copy has yet to reach an earlier one
		s.due = version
		s.until = until
	}
	r.settleTrust()
}

func (r *Registry) settleTrust() {
	if s := &r.shared; s.until != 0 && s.Version >= s.due {
		r.lease.trusted.Store(int64(s.until))
		s.until = 0
	}
}

// Changed returns a channel that is closed when a node, token, policy or secret next changes.
func (r *Registry) Changed() <-chan struct{} {
	r.shared.mu.Lock()
	defer r.shared.mu.Unlock()
	return r.shared.changed.next()
}

// Nodes returns the cluster's members, by ID.
func (r *Registry) Nodes() map[string]Node {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	return r.shared.nodes
}

// Node returns one of them, or the zero Node.
func (r *Registry) Node(id string) Node { return r.Nodes()[id] }

// Policy returns a namespace's settings, with every default filled in.
func (r *Registry) Policy(namespace string) Policy {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	if policy, ok := r.shared.policies[namespace]; ok {
		return policy
	}
	return r.shared.policies[""]
}

// PolicyChanges returns a number that grows whenever a namespace's settings may have changed.
func (r *Registry) PolicyChanges() uint64 {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	return r.shared.policyChanges
}

// Token returns the token whose secret has this hash, expired or not.
func (r *Registry) Token(hash sandbox.Hash) (Token, bool) {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	token, ok := r.shared.Tokens[hash]
	return token, ok
}

// Tokens returns every token, by the hash of its secret.
func (r *Registry) Tokens() map[sandbox.Hash]Token {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	return maps.Clone(r.shared.Tokens)
}

// SetPolicy replaces a namespace's settings.
func (r *Registry) SetPolicy(ctx context.Context, namespace string, policy Policy) error {
	return r.announce(
		ctx,
		state.Command{Share: &state.Change{SetPolicy: &state.SetPolicy{Namespace: namespace, Policy: policy}}},
	)
}

// AddToken records a token under the hash of its secret.
func (r *Registry) AddToken(ctx context.Context, hash sandbox.Hash, token Token) error {
	return r.announce(ctx, state.Command{Share: &state.Change{AddToken: &state.AddToken{Hash: hash, Token: token}}})
}

// RevokeToken forgets a token.
func (r *Registry) RevokeToken(ctx context.Context, hash sandbox.Hash) error {
	return r.announce(ctx, state.Command{Share: &state.Change{RevokeToken: hash}})
}

// announce changes what nodes share, and returns once all that have a lease know it.
func (r *Registry) announce(ctx context.Context, c state.Command) error {
	_, err := r.spread(ctx, c)
	return err
}

func (r *Registry) spread(ctx context.Context, c state.Command) (state.Outcome, error) {
	ctx, done := r.patient(ctx)
	defer done()
	outcome, err := r.submit(ctx, c)
	if errors.Is(err, errUnsure) && outcome.Err == nil {
		return outcome, sandbox.OutcomeUnknown.Errorf(
			"the cluster lost its quorum, and the change may or may not have been recorded; check once it is back",
		)
	}
	if err == nil {
		ask(ctx, r, awaitSpread, outcome.Version, 2*callTimeout) // the change stands even if this fails
	}
	return outcome, err
}

func (r *Registry) serveFollower(ctx context.Context, from string, version uint64) (update state.Update, _ error) {
	if !r.group.Leads() {
		return update, consensus.ErrNotLeader
	}
	r.leading.follows(from, version)
	look := func(s *state.State) { update = s.Since(version) }
	if changed := r.group.Read(look); update.Whole == nil && len(update.Changes) == 0 {
		select {
		case <-changed:
			r.group.Read(look)
		case <-ctx.Done():
		case <-time.After(callTimeout):
		}
	}
	return update, nil
}

// serveSpread waits for a node that has died no longer than its lease lasts.
func (r *Registry) serveSpread(ctx context.Context, _ string, version uint64) (struct{}, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for ctx.Err() == nil {
		if !r.group.Leads() {
			return struct{}{}, consensus.ErrNotLeader
		}
		followed := r.leading.nextFollower()
		spread := true
		changed := r.group.Read(func(s *state.State) {
			for id, n := range s.Nodes {
				spread = spread && (!n.Live || r.leading.version(id) >= version)
			}
		})
		if spread {
			break
		}
		select {
		case <-followed:
		case <-changed:
		case <-ctx.Done():
		}
	}
	return struct{}{}, nil
}
