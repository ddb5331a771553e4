package host

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms"
)

// This file connects an awake sandbox with its VM.

// ErrNoLinux says that this node cannot start the sandbox's VM. Another node may be able to.
var ErrNoLinux = sandbox.Unplaceable.Errorf("this node cannot start the sandbox's VM")

func (s *Awake) newMachine(template *sandbox.StoredTemplate) *vms.Machine {
	record := s.Record()
	return s.Host.VMs.NewMachine(vms.Options{
		ID:        record.ID,
		Namespace: record.Namespace,
		Template:  template,
		Owned:     s.owned.Context(),
		Gate:      s.Egress,
		Spec:      func() sandbox.Spec { return s.Record().Spec },
		Confirm:   s.Durability.confirmSynced,
		Starting:  s.beforeVMStart,
		Started:   func() { go s.Terminals.followProcesses() },
		Lost:      func() { s.Host.whileQuorum(context.Cause, s.owned.Reset) },
		Changed: func(change sandbox.Change) {
			s.tellWatchers(change)
			s.guestChanges.Add(change.Path)
		},
	})
}

// boot starts the VM, unless it is running, for a request that has done nothing yet. What names the request in errors.
func (s *Awake) boot(ctx context.Context, what string) error {
	err := s.Machine.Boot(ctx)
	if s.handedOver.Load() {
		return errHandedOver
	}
	if err != nil && ctx.Err() != nil {
		return sandbox.NeverStarted(ctx, what)
	}
	return err
}

// beforeVMStart makes room for the VM, or refuses it. It records the driver before that has run anything, so that
// placement always knows which nodes can resume the VM.
func (s *Awake) beforeVMStart() error {
	h := s.Host
	record := s.Record()
	if record.Spec.Tier == "isolate" {
		return sandbox.TierRequired.Errorf(
			`sandbox %q has tier "isolate", which cannot run commands; set its tier to "auto"`, record.Name)
	}
	if !h.Registry.Members.Self().Boots(record.Spec, record.Driver) {
		return ErrNoLinux
	}
	if err := h.memory.admit(record.Namespace, "VM"); err != nil {
		return err
	}
	h.memory.makeRoomForVM(record.Namespace, record.Spec)
	s.Runs.joinLifetime().runs.Done() // This starts the clock of maxLifetime.
	if err := s.Terminals.open(); err != nil {
		return err
	}
	driver, _ := h.VMs.Driver()
	if driver == record.Driver {
		return nil
	}
	return h.whileQuorum(context.Cause, func() error { return s.owned.UseDriver(driver) })
}

// ResumeVM lets the processes that slept with the sandbox go on, in the background. A request that does not need
// those processes defers this call, so that its own answer does not wait for the VM. Only the first call does anything.
func (s *Awake) ResumeVM() { s.vmResumed.Do(s.wakeVM) }

func (s *Awake) wakeVM() {
	if s.Record().Driver != "" {
		go s.Machine.Wake(s.ctx) // A request that needs the VM will hear of any failure.
	}
}

// Restart ends the runs, the variables and the processes, and commits the files. With resetSystem, all that is outside
// the workspace returns to the template's state.
func (s *Awake) Restart(resetSystem bool) error {
	if err := s.restart("the sandbox was restarted", resetSystem); err != nil {
		return err
	}
	return s.Durability.commit()
}

func (s *Awake) restart(why string, resetSystem bool) error {
	return s.Runs.endLifetime(why, func() error {
		if err := s.Terminals.open(); err != nil {
			return err
		}
		s.Terminals.reportLostProcesses(why)
		return s.Machine.Restart(sandbox.Interrupted.Errorf("%s", why), resetSystem)
	})
}
