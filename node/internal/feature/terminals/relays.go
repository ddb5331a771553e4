package terminals

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/pty"
)

// A relayKey names the output that a relay carries.
type relayKey struct {
	sandbox                      sandbox.Key
	sandboxID, session, outputID string
}

// A relay is this node's one stream of a session's output, however many viewers the session has here.
type relay struct {
	mirror pty.Mirror
	stop   context.CancelFunc
	// flowing ends once the first frame has come, or once no frame will come.
	flowing     context.Context
	markFlowing context.CancelFunc

	// The mutex of Viewers guards the rest.
	viewers map[*attachedViewer]struct{}
	// pass is what the owner last said that a ticket must have.
	pass sandbox.Pass
}

// join adds a viewer to a relay, and starts the relay if the viewer is its first.
func (all *Viewers) join(key relayKey, from sandbox.Position, v *attachedViewer) *relay {
	all.mu.Lock()
	defer all.mu.Unlock()
	r := all.relays[key]
	if r == nil {
		ctx, stop := context.WithCancel(all.detached)
		r = &relay{stop: stop, viewers: map[*attachedViewer]struct{}{}, pass: sandbox.Pass{SandboxID: key.sandboxID}}
		r.flowing, r.markFlowing = context.WithCancel(ctx)
		all.relays[key] = r
		go func() { all.endRelay(key, r, all.runRelay(ctx, key, from, r)) }()
	}
	if err := v.pass.Check(r.pass); err != nil {
		v.end(err)
	}
	r.viewers[v] = struct{}{}
	v.onClose(func() { all.leave(key, r, v) })
	return r
}

func (all *Viewers) leave(key relayKey, r *relay, v *attachedViewer) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(r.viewers, v)
	if len(r.viewers) == 0 {
		all.remove(key, r)
	}
}

func (all *Viewers) endRelay(key relayKey, r *relay, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.remove(key, r)
	if err == nil {
		return
	}
	for v := range r.viewers {
		v.end(sandbox.Public(err))
	}
}

// remove stops a relay. The caller holds all.mu.
func (all *Viewers) remove(key relayKey, r *relay) {
	r.stop()
	if all.relays[key] == r {
		delete(all.relays, key)
	}
}

// runRelay goes on through changes of owner. It returns nil when the session ends.
func (all *Viewers) runRelay(ctx context.Context, key relayKey, at sandbox.Position, r *relay) error {
	target := all.pipeline.System(key.sandbox)
	target.Pass = sandbox.Pass{SandboxID: key.sandboxID}
	receive := func(u update) error {
		if u.Pass != nil {
			all.checkPasses(r, *u.Pass)
			return nil
		}
		r.mirror.Add(*u.Frame)
		at = u.Frame.Position
		r.markFlowing()
		return nil
	}
	for {
		_, err := follow.Stream(ctx, target, followRequest{key.session, at}, op.Streams[update]{Answer: receive})
		if !errors.Is(err, sandbox.Interrupted) || !sandbox.Pause(ctx, 10*time.Millisecond) {
			return err
		}
	}
}

// checkPasses ends the viewers whose tickets have been revoked.
func (all *Viewers) checkPasses(r *relay, now sandbox.Pass) {
	all.mu.Lock()
	defer all.mu.Unlock()
	r.pass = now
	for v := range r.viewers {
		if err := v.pass.Check(now); err != nil {
			v.end(err)
		}
	}
}

// Relays counts the streams of output that the node's viewers share.
func (all *Viewers) Relays() int64 {
	all.mu.Lock()
	defer all.mu.Unlock()
	return int64(len(all.relays))
}
