package host

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// This file gives sandboxes to other nodes: on request, for lack of memory or of a VM, in a drain, and at shutdown.

const (
	// A drain waits up to drainWait, which is a run's longest timeout, for the requests that a sandbox had in progress.
	// Then the drain holds new requests back, and gives drainGrace to the requests that have begun since.
	drainWait  = 10 * time.Minute
	drainGrace = 30 * time.Second
	// Up to maxUnhurried sandboxes can each make one more commit within a second or two of a shutdown.
	maxUnhurried = 1000
)

var errHandedOver = sandbox.StaleOwner.Errorf("the sandbox is going to another node; try again")

// move gives a sandbox to another node, where it stays asleep until it is used, unless a process keeps it awake.
func (h *Host) move(
	ctx context.Context, key sandbox.Key, to string, only func(*Awake) bool,
) (record *placement.Record, err error) {
	order := stopOrder{
		why:             "the sandbox was moved",
		grace:           sleepGrace,
		handover:        true,
		resumeElsewhere: true,
		only:            only,
	}
	order.then = func(owned *placement.Owned) error {
		err := owned.Move(to)
		record = owned.Record()
		if err == nil {
			h.watchers.end(record.ID, errHandedOver)
			h.VMs.Forget(record.ID)
		}
		return err
	}
	err = h.stop(ctx, key, order)
	return record, err
}

// moveToLinuxNode gives a sandbox to a node that can start its VM. On success it returns errHandedOver, which has
// the router send the request to that node.
func (h *Host) moveToLinuxNode(ctx context.Context, key sandbox.Key) error {
	owned, err := h.Registry.Ownership.Own(ctx, key)
	if err != nil {
		return err
	}
	to, err := owned.LinuxNode()
	if _, noDriver := h.VMs.Driver(); errors.Is(err, sandbox.Unplaceable) && noDriver != nil {
		h.Log.Warn("a sandbox needs a VM, and this node cannot run any", "reason", noDriver)
	}
	if err != nil {
		return err
	}
	err = h.whileQuorum(context.Cause, func() error {
		_, err := h.move(ctx, key, to, nil)
		return err
	})
	return cmp.Or(err, errHandedOver)
}

// moveIfShortOfMemory gives a sleeping sandbox to a node with room, if this node has none. It succeeds either way,
// since the cluster refuses to wake a sandbox that has moved, and the router then finds the new owner.
func (h *Host) moveIfShortOfMemory(ctx context.Context, key sandbox.Key) error {
	if !h.memory.short.Load() || len(h.Registry.Members.Nodes()) == 1 {
		return nil
	}
	if state, _ := h.State(key); state != sandbox.Sleeping {
		return nil
	}
	owned, err := h.Registry.Ownership.Own(ctx, key)
	if err != nil {
		return err
	}
	if to, err := owned.Destination("", ""); err == nil {
		h.whileQuorum(outcomeUnknown, func() error {
			_, err := h.move(ctx, key, to, func(s *Awake) bool { return s == nil })
			return err
		})
	}
	return nil
}

// Resumable yields each sandbox that this node has let go while a process kept it awake, so that the reader can wake
// it on its next owner. A host needs exactly one reader. The sequence ends when Close has finished.
func (h *Host) Resumable() iter.Seq[sandbox.Key] {
	return func(yield func(sandbox.Key) bool) {
		for {
			select {
			case key := <-h.toResume:
				if !yield(key) {
					return
				}
			case <-h.done:
				return
			}
		}
	}
}

func (h *Host) offerToResume(key sandbox.Key) {
	select {
	case h.toResume <- key:
	case <-h.done:
	}
}

// Close puts every sandbox to sleep, with its files committed. Requests in progress first get some time to finish.
func (h *Host) Close(grace time.Duration) {
	defer close(h.done)
	h.stopTasks()
	h.mu.Lock()
	h.closed = true
	keys := slices.Collect(maps.Keys(h.slots))
	h.mu.Unlock()
	h.watchers.endAll(errHandedOver)
	deadline := time.Now().Add(grace)
	inParallel(keys, func(key sandbox.Key) {
		order := leavingNode("the node is shutting down", time.Until(deadline))
		order.hurried = len(keys) > maxUnhurried
		err := h.stop(context.Background(), key, order)
		if err != nil && !errors.Is(err, sandbox.StaleOwner) && h.Registry.Context().Err() == nil {
			h.Log.Error("a sandbox did not stop cleanly", "namespace", key.Namespace, "sandbox", key.Name, "error", err)
		}
	})
	h.tasks.Wait()
}

// leavingNode is the order for a sandbox that cannot stay on this node.
func leavingNode(why string, grace time.Duration) stopOrder {
	return stopOrder{why: why, grace: grace, handover: true, must: true, resumeElsewhere: true}
}

// drainer returns the task that puts the node's sandboxes to sleep while the node drains. The cluster takes each
// sandbox from the node as soon as its sleep is recorded.
func (h *Host) drainer() func() {
	var drain uint64
	var began time.Time
	stopping := make(chan struct{}, 128)
	return func() {
		self := h.Registry.Members.Node(h.Registry.Members.Self().ID)
		if self.Released != drain {
			drain = self.Released
			began = time.Now()
			h.watchers.endAll(errHandedOver)
		}
		if !self.Draining {
			return
		}
		for _, s := range h.observeRunning() {
			if h.hasRequestsFromBefore(s.Awake, drain) && time.Since(began) < drainWait {
				continue
			}
			order := leavingNode("the node is draining", drainGrace)
			order.only = s.is
			stopping <- struct{}{}
			h.tasks.Go(func() {
				defer func() { <-stopping }()
				h.stopAutomatically(s.Record(), order)
			})
		}
	}
}

// hasRequestsFromBefore reports whether any request is still in progress that was so when a drain first asked.
func (h *Host) hasRequestsFromBefore(s *Awake, drain uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.drain != drain {
		s.drain = drain
		s.requestsBeforeDrain = s.requests
	}
	return s.requestsBeforeDrain != 0
}
