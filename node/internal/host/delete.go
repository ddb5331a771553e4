package host

import (
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// Delete stops a sandbox, and deletes it with its files and snapshots.
func (h *Host) Delete(ctx context.Context, key sandbox.Key) error {
	order := h.deletion("the sandbox was deleted")
	h.discardStoppingVM(key, order.cause())
	return h.whileQuorum(outcomeUnknown, func() error { return h.stop(ctx, key, order) })
}

// DeleteIfExpired deletes a sandbox that is asleep and past its deleteAfter or its deleteAt.
// The clocks of an awake sandbox are checked by checkClocks.
func (h *Host) DeleteIfExpired(ctx context.Context, key sandbox.Key) error {
	order := h.deletion("the sandbox was deleted")
	remove := order.then
	order.only = func(s *Awake) bool { return s == nil }
	order.then = func(owned *placement.Owned) error {
		if !owned.Record().Expired(time.Now()) {
			return errNotDue
		}
		err := remove(owned)
		clock := "deleteAfter"
		if owned.Record().Spec.DeleteAt.Passed(time.Now()) {
			clock = "deleteAt"
		}
		h.reportAutomatic(owned.Record(), actionDelete, clock, err)
		return err
	}
	err := h.whileQuorum(outcomeUnknown, func() error { return h.stop(ctx, key, order) })
	if err == errNotDue {
		return nil
	}
	return err
}

func (h *Host) deletion(why string) stopOrder {
	return stopOrder{why: why, deletes: true, then: func(owned *placement.Owned) error {
		record := owned.Record()
		if err := owned.Delete(); err != nil {
			return err
		}
		h.Storage.Forget(record.Store)
		h.VMs.Forget(record.ID)
		h.watchers.end(record.ID, sandbox.SandboxNotFound.Errorf("the sandbox was deleted"))
		return nil
	}}
}

// discardStoppingVM throws away the VM of a sandbox that is going to sleep, so that a deletion need not wait until
// the VM is saved.
func (h *Host) discardStoppingVM(key sandbox.Key, why error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if slot := h.slots[key]; slot != nil && slot.phase == stopping && slot.awake != nil {
		go slot.awake.Machine.Close(why)
	}
}
