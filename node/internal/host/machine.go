package host

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms"
)

// rouseTimeout allows for fetching a machine from other nodes.
const rouseTimeout = 10 * time.Minute

// errNoLinux refuses to start a VM that this node cannot. Another may.
var errNoLinux = sandbox.Unplaceable.Errorf("this node cannot start the sandbox's VM")

func (s *session) newMachine(template *sandbox.StoredTemplate) *vms.Machine {
	h := s.h
	record := s.record()
	return h.VMs.NewMachine(vms.Options{
		ID: record.ID, Template: template, Owned: s.owned.Context(), Starting: s.starting, Started: func() {
			go s.resumeTerminals()
		}, Gate: s.client,
		Changed: func(change sandbox.Change) {
			s.changed(change)
			s.guestChanges.add(change.Path)
		},
		Namespace: record.Namespace,
		Spec:      func() sandbox.Spec { return s.record().Spec },
		Confirm:   s.confirmSynced,
		Lost:      func() { h.patiently(context.Cause, s.owned.Reset) },
	})
}

// boot starts the VM, unless that is running, for a request that has done nothing yet.
func (s *session) boot(ctx context.Context, what string) error {
	err := s.machine.Boot(ctx)
	if s.handover.Load() {
		return errHandedOver
	}
	if err != nil && ctx.Err() != nil {
		return sandbox.NeverStarted(ctx, what)
	}
	return err
}

// starting records the driver before it has run anything, so that placement always knows it.
func (s *session) starting() error {
	record := s.record()
	driver, _ := s.h.VMs.Driver()
	switch {
	case record.Spec.Tier == "isolate":
		return sandbox.TierRequired.Errorf(
			`sandbox %q has tier "isolate", which cannot run commands; set its tier to "auto"`,
			record.Name,
		)
	case !s.h.Registry.Self().Boots(record.Spec, record.Driver):
		return errNoLinux
	}
	if err := s.h.memory.admit(record.Namespace, "VM"); err != nil {
		return err
	}
	s.h.makeRoomForVM(record.Namespace, record.Spec)
	s.join().runs.Done() // maxLifetime counts from now
	if err := s.openDesk(); err != nil || driver == record.Driver {
		return err
	}
	return s.h.patiently(context.Cause, func() error { return s.owned.UseDriver(driver) })
}

// toLinux passes a sandbox to a node that can start its VM, for its request to be sent there.
func (h *Host) toLinux(ctx context.Context, key sandbox.Key) error {
	owned, err := h.Registry.Own(ctx, key)
	if err != nil {
		return err
	}
	to, err := owned.LinuxNode()
	if _, absent := h.VMs.Driver(); errors.Is(err, sandbox.Unplaceable) && absent != nil {
		h.Log.Warn("a sandbox needs a VM, and this node cannot run any", "reason", absent)
	}
	if err != nil {
		return err
	}
	err = h.patiently(context.Cause, func() error {
		_, err := h.move(ctx, key, to, nil)
		return err
	})
	if err != nil {
		return err
	}
	return errHandedOver
}

// reachable is the files that the file API can reach: a whole VM's, if the sandbox can have one.
func (s *session) reachable(ctx context.Context) sandbox.Workspace {
	if s.record().Spec.Tier == "isolate" {
		return s.files.Workspace(ctx)
	}
	return s.files.Anywhere(ctx, func() bool {
		_, err := s.owned.LinuxNode()
		return err == nil || sandbox.NeedsSetup(err) && s.h.VMs.Installing()
	})
}

// rouse lets the processes that slept with the sandbox go on, once its first request, which
// did not need them, has been answered.
func (s *session) rouse() { s.roused.Do(s.wakeMachine) }

func (s *session) wakeMachine() {
	if s.record().Driver != "" {
		go s.machine.Wake(s.ctx) // a request that needs it will hear of a failure
	}
}

// rouse wakes a sandbox that this node has let go, and does not wait for that.
func (h *Host) rouse(key sandbox.Key) {
	h.rousing.Go(func() {
		ctx, cancel := context.WithTimeout(h.Registry.Context(), rouseTimeout)
		defer cancel()
		if len(h.Registry.Nodes()) > 1 {
			h.Rouse(ctx, key)
		}
	})
}

// reboot ends the runs, the variables and the processes.
func (s *session) reboot(why string, resetSystem bool) error {
	return s.restart(why, func() error {
		if err := s.openDesk(); err != nil {
			return err
		}
		s.loseProcesses(why)
		return s.machine.Restart(halt{why: why}.cause(), resetSystem)
	})
}

// unstick throws away the VM of a sandbox that is stopping, so that a deletion need not wait
// until that is saved.
func (h *Host) unstick(key sandbox.Key, why error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if b := h.boxes[key]; b != nil && b.phase == stopping && b.session != nil {
		go b.session.machine.Close(why)
	}
}

// session returns nil unless the sandbox runs or stops.
func (h *Host) session(key sandbox.Key) *session {
	h.mu.Lock()
	defer h.mu.Unlock()
	if b := h.boxes[key]; b != nil {
		return b.session
	}
	return nil
}

func (h *Host) notice(key sandbox.Key) string {
	if s := h.session(key); s != nil {
		return s.machine.Notice()
	}
	return ""
}

func (h *Host) metrics(key sandbox.Key) *sandbox.Metrics {
	s := h.session(key)
	now := &sandbox.Metrics{Time: time.Now().UTC()}
	if s == nil {
		return now
	}
	now.CPUMs, now.MemoryBytes = float64(
		s.runMicroseconds.Load()+s.machine.CPUUsed().Microseconds(),
	)/1000, s.machine.MemoryUsed()
	now.MemoryBytes += s.variables.Load().memory()
	return now
}
