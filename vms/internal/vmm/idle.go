package vmm

import (
	"io"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Before June 2026, gVisor's kernel woke every 400 µs even when its guest had nothing to do, so thirty idle guests
// filled a processor. The kernel of a guest that has run no code for a while is therefore stopped with SIGSTOP. It is
// continued briefly at intervals, so that timers can fire. Anything that the node sends wakes it at once.

// An idlePolicy says after how long a quiet guest is stopped, and for how long at a time.
type idlePolicy struct{ after, stopFor time.Duration }

var (
	// A stop can delay a process's timer by up to stopFor. Stops begin only after five quiet seconds, so a shorter
	// timer is never delayed.
	withProcesses = idlePolicy{after: 5 * time.Second, stopFor: 250 * time.Millisecond}
	// Without processes, only the agent has timers, and none of those is urgent.
	withoutProcesses = idlePolicy{after: 250 * time.Millisecond, stopFor: 2 * time.Second}
)

const (
	// runFor is how long an idle guest runs between two stops.
	runFor = 10 * time.Millisecond
	// idleCheckInterval is how often a guest that is not idle is checked.
	idleCheckInterval = 250 * time.Millisecond
	// A kernel that uses more than 1/idleShare of a processor is busy, for example with one long system call.
	idleShare = 4
)

// An idler stops and continues one guest's kernel.
type idler struct {
	// kernel returns the PID of gVisor's kernel, or 0 while that is unknown. all lists the guest's processes on the
	// host.
	kernel func() int
	all    func() []int
	// signal is syscall.Kill, except in tests.
	signal func(pid int, signal syscall.Signal) error

	mu sync.Mutex
	// needed counts the calls of KeepRunning that have not been released.
	needed     int
	processes  bool
	quietSince time.Time
	// idle stays set during the brief runs between stops. stopped is the kernel's PID while the kernel is stopped.
	idle    bool
	stopped int
	woken   chan struct{}
}

func newIdler(kernel func() int, all func() []int) *idler {
	return &idler{
		kernel:     kernel,
		all:        all,
		signal:     syscall.Kill,
		processes:  true,
		quietSince: time.Now(),
		woken:      make(chan struct{}, 1),
	}
}

// run stops and continues the kernel until done is closed.
func (d *idler) run(done <-chan struct{}) {
	wait := func(limit time.Duration) bool {
		select {
		case <-done:
			return false
		case <-d.woken:
		case <-time.After(limit):
		}
		return true
	}
	var was usage
	for awake := idleCheckInterval; wait(awake); {
		now := d.usage()
		busy := now.guest != was.guest || now.kernel-was.kernel > awake/idleShare
		was = now
		awake = idleCheckInterval
		if stopFor := d.stopIfIdle(busy); stopFor > 0 {
			wait(stopFor)
			d.resume()
			awake = runFor
		}
	}
}

// A usage is the processor time that the kernel has had, and that the processes which run the guest's code have.
type usage struct{ kernel, guest time.Duration }

func (d *idler) usage() (u usage) {
	kernel := d.kernel()
	for _, pid := range d.all() {
		const preciseClock = 2 // CPUCLOCK_SCHED, as clock_getcpuclockid gives it
		var used unix.Timespec
		unix.ClockGettime(int32(^pid<<3|preciseClock), &used)
		if pid == kernel {
			u.kernel = time.Duration(used.Nano())
		} else {
			u.guest += time.Duration(used.Nano())
		}
	}
	return u
}

// stopIfIdle stops the kernel if it has been quiet for long enough. It returns how long the stop should last, or 0.
func (d *idler) stopIfIdle(busy bool) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if busy || d.needed > 0 {
		d.quietSince = time.Now()
	}
	policy := withoutProcesses
	if d.processes {
		policy = withProcesses
	}
	kernel := d.kernel()
	d.idle = kernel != 0 && time.Since(d.quietSince) >= policy.after
	if !d.idle {
		return 0
	}
	d.stopped = kernel
	d.signal(kernel, syscall.SIGSTOP)
	return policy.stopFor
}

func (d *idler) resume() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.resumeLocked()
}

// resumeLocked continues a stopped kernel. The caller holds d.mu.
func (d *idler) resumeLocked() {
	if d.stopped != 0 {
		d.signal(d.stopped, syscall.SIGCONT)
		d.stopped = 0
	}
}

// wake makes the guest run. It first calls change, if that is set, with d.mu held.
func (d *idler) wake(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if change != nil {
		change()
	}
	if d.idle {
		select {
		case d.woken <- struct{}{}:
		default:
		}
	}
	d.resumeLocked()
	d.idle = false
	d.quietSince = time.Now()
}

func (d *idler) KeepRunning() (release func()) {
	d.wake(func() { d.needed++ })
	return func() { d.wake(func() { d.needed-- }) }
}

func (d *idler) SetProcesses(any bool) { d.wake(func() { d.processes = any }) }

func (d *idler) Idle() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.idle
}

// A wakingConn wakes its guest before each write.
type wakingConn struct {
	io.ReadWriter
	idler *idler
}

func (c wakingConn) Write(p []byte) (int, error) {
	c.idler.wake(nil)
	return c.ReadWriter.Write(p)
}

// alwaysRunning is for a VMM whose idle guests cost nothing.
type alwaysRunning struct{}

func (alwaysRunning) KeepRunning() func() { return func() {} }
func (alwaysRunning) SetProcesses(bool)   {}
func (alwaysRunning) Idle() bool          { return false }
