package vmm

import (
	"bytes"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// idleKernel starts an idler for a kernel that uses no processor time. The returned function lets some time pass, and
// reports whether the kernel is then stopped.
func idleKernel(t *testing.T) (_ *idler, stoppedAfter func(time.Duration) bool) {
	var stopped atomic.Bool
	d := newIdler(func() int { return 42 }, func() []int { return nil })
	d.signal = func(_ int, signal syscall.Signal) error {
		stopped.Store(signal == syscall.SIGSTOP)
		return nil
	}
	go d.run(t.Context().Done())
	return d, func(wait time.Duration) bool {
		time.Sleep(wait)
		synctest.Wait()
		return stopped.Load()
	}
}

func TestAnIdleGuestWithProcessesIsStoppedLateAndStillRunsItsTimers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, stoppedAfter := idleKernel(t)
		if stoppedAfter(4999*time.Millisecond) || !stoppedAfter(time.Millisecond) {
			t.Fatal("the kernel should stop after five seconds")
		}
		if stoppedAfter(250*time.Millisecond) || !d.Idle() {
			t.Error("the kernel should run briefly after 250 ms, and still count as idle")
		}
		if !stoppedAfter(10 * time.Millisecond) {
			t.Error("the kernel should stop again")
		}
	})
}

func TestAMessageFromTheNodeWakesAnIdleGuestAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, stoppedAfter := idleKernel(t)
		d.SetProcesses(false)
		if !stoppedAfter(time.Second) {
			t.Fatal("a kernel without processes should stop within a second")
		}
		wakingConn{new(bytes.Buffer), d}.Write([]byte("request"))
		if stoppedAfter(0) || d.Idle() {
			t.Error("the kernel is still stopped")
		}
	})
}

func TestAGuestIsNotStoppedWhileACallerWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, stoppedAfter := idleKernel(t)
		release := d.KeepRunning()
		if stoppedAfter(time.Minute) || d.Idle() {
			t.Error("the kernel was stopped")
		}
		release()
		if !stoppedAfter(5 * time.Second) {
			t.Error("the kernel keeps running after the release")
		}
	})
}
