package vmm

import (
	"io"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Before June 2026, gVisor's kernel woke every 400 µs even when its guest had nothing to do, so thirty idle
// guests filled a processor. A guest in which no code has run for a while therefore dozes: its kernel is
// stopped, but for a glance now and then, in which timers that are due can fire. Anything that the node
// sends rouses it at once.

// A rhythm says after how long a guest dozes, and for how long at a time.
type rhythm struct{ after, nap time.Duration }

var (
	// With processes, a nap is how late a timer can be. No timer of less than five seconds is ever late.
	withProcesses = rhythm{after: 5 * time.Second, nap: 250 * time.Millisecond}
	// Without any, only the agent has timers, and none of those is urgent.
	withoutProcesses = rhythm{after: 250 * time.Millisecond, nap: 2 * time.Second}
)

const (
	glance = 10 * time.Millisecond
	// lookEvery is how often a guest that is not dozing is looked at.
	lookEvery = 250 * time.Millisecond
	// A kernel that takes more than this part of a processor is at work, such as on one long system call.
	idleShare = 4
)

// A dozer stops and continues one guest's kernel.
type dozer struct {
	// kernel returns the process of that, or 0 while it is not known. All lists the guest's processes.
	kernel func() int
	all    func() []int

	mu sync.Mutex
	// needed counts those for whom the guest must not doze.
	needed     int
	processes  bool
	quietSince time.Time
	// dozing is set through naps and glances, and stopped is the kernel's process during a nap.
	dozing  bool
	stopped int
	roused  chan struct{}
}

func newDozer(kernel func() int, all func() []int) *dozer {
	return &dozer{kernel: kernel, all: all, processes: true, quietSince: time.Now(), roused: make(chan struct{}, 1)}
}

// run lasts until done is closed.
func (d *dozer) run(done <-chan struct{}) {
	wait := func(limit time.Duration) bool {
		select {
		case <-done:
			return false
		case <-d.roused:
		case <-time.After(limit):
		}
		return true
	}
	var was usage
	for awake := lookEvery; wait(awake); {
		now := d.usage()
		busy := now.guest != was.guest || now.kernel-was.kernel > awake/idleShare
		was, awake = now, lookEvery
		if nap := d.stopIfIdle(busy); nap > 0 {
			wait(nap)
			d.goOn()
			awake = glance
		}
	}
}

// A usage is the processor time that the kernel has had, and that the processes which run the guest's code have.
type usage struct{ kernel, guest time.Duration }

func (d *dozer) usage() (u usage) {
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

// stopIfIdle returns how long the nap is that it has begun, or 0.
func (d *dozer) stopIfIdle(busy bool) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if busy || d.needed > 0 {
		d.quietSince = time.Now()
	}
	rhythm := withoutProcesses
	if d.processes {
		rhythm = withProcesses
	}
	kernel := d.kernel()
	d.dozing = kernel != 0 && time.Since(d.quietSince) >= rhythm.after
	if !d.dozing {
		return 0
	}
	d.stopped = kernel
	syscall.Kill(kernel, syscall.SIGSTOP)
	return rhythm.nap
}

func (d *dozer) goOn() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endNap()
}

// endNap needs d.mu.
func (d *dozer) endNap() {
	if d.stopped != 0 {
		syscall.Kill(d.stopped, syscall.SIGCONT)
		d.stopped = 0
	}
}

// rouse has the guest run, and calls change, if that is set, with d.mu held.
func (d *dozer) rouse(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if change != nil {
		change()
	}
	if d.dozing {
		select {
		case d.roused <- struct{}{}:
		default:
		}
	}
	d.endNap()
	d.dozing = false
	d.quietSince = time.Now()
}

func (d *dozer) KeepRunning() (release func()) {
	d.rouse(func() { d.needed++ })
	return func() { d.rouse(func() { d.needed-- }) }
}

func (d *dozer) SetProcesses(any bool) { d.rouse(func() { d.processes = any }) }

func (d *dozer) Dozing() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.dozing
}

// A rousing connection rouses its guest before each write.
type rousing struct {
	io.ReadWriter
	dozer *dozer
}

func (c rousing) Write(p []byte) (int, error) {
	c.dozer.rouse(nil)
	return c.ReadWriter.Write(p)
}

// alwaysRunning is for a VMM whose idle guests cost nothing.
type alwaysRunning struct{}

func (alwaysRunning) KeepRunning() func() { return func() {} }
func (alwaysRunning) SetProcesses(bool)   {}
func (alwaysRunning) Dozing() bool        { return false }
