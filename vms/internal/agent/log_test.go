package agent

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

func text(outputs []sandbox.Output) (all string) {
	for _, output := range outputs {
		if output.Stderr {
			all += "[" + string(output.Data) + "]"
		} else {
			all += string(output.Data)
		}
	}
	return all
}

func TestALogKeepsBothStreamsInOrderAndIsReadFromAnyOffset(t *testing.T) {
	var l log
	l.add(false, []byte("ab"))
	l.add(false, []byte("c"))
	l.add(true, nil)
	l.add(true, []byte("de"))
	l.add(false, []byte("f"))
	for offset, want := range map[int64]string{-1: "abc[de]f", 2: "c[de]f", 4: "[e]f", 6: "", 99: ""} {
		start, outputs := l.from(offset)
		if text(outputs) != want || start != min(max(offset, 0), 6) {
			t.Errorf("from %d: %q at %d, want %q", offset, text(outputs), start, want)
		}
	}
	if len(l.parts) != 3 {
		t.Errorf("the log has %d parts", len(l.parts))
	}
}

func TestManyTinyWritesFillALogAndAReadToo(t *testing.T) {
	var l log
	for i := range 2 * logLimit / partCost {
		l.add(i%2 == 0, []byte("x"))
		l.trim()
	}
	start, outputs := l.from(0)
	if len(l.parts) > logLimit/partCost || len(outputs) > maxRead/partCost || start != l.end-int64(len(l.parts)) {
		t.Errorf("the log has %d parts, and a read gives %d from %d", len(l.parts), len(outputs), start)
	}
}

// flood returns a process that prints twice what its log holds, and a function that returns how much it has printed
// by the time it blocks or finishes.
func flood(background, held bool) (_ *process, printed func() int64) {
	p := &process{background: background}
	p.changed = sync.NewCond(&p.mu)
	if held {
		p.hold(0)
	}
	go func() {
		for range 2 * logLimit / maxPart {
			p.print(false, make([]byte, maxPart))
		}
	}()
	return p, func() int64 {
		synctest.Wait()
		return p.describe().LogBytes
	}
}

func TestAForegroundProcessWaitsUntilItsOutputIsTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, printed := flood(false, false)
		p.read(t.Context(), channel.ReadRequest{Offset: printed()})
		if got := printed(); got != logLimit {
			t.Fatalf("it printed %d bytes, although nothing was taken", got)
		}
		p.read(t.Context(), channel.ReadRequest{Offset: logLimit, Take: true})
		if got := printed(); got != 2*logLimit {
			t.Errorf("it printed %d bytes after its output was taken", got)
		}
	})
}

func TestABackgroundProcessDropsItsOldestOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, printed := flood(true, false)
		total := printed()
		part, _ := p.read(t.Context(), channel.ReadRequest{})
		if total != 2*logLimit || part.Offset != logLimit {
			t.Errorf("it printed %d bytes, and its log starts at %d", total, part.Offset)
		}
	})
}

func TestAHeldProcessWaitsForItsReaderButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, printed := flood(true, true)
		time.Sleep(holdFor - time.Second)
		if got := printed(); got != logLimit {
			t.Errorf("it printed %d bytes while its log was held", got)
		}
		time.Sleep(time.Second)
		if got := printed(); got != 2*logLimit {
			t.Errorf("it printed %d bytes after the hold ran out", got)
		}
	})
}

func TestAWaitingReadEndsWithTheProcessOrWithItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &process{}
		p.changed = sync.NewCond(&p.mu)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := p.read(ctx, channel.ReadRequest{Wait: true}); err != context.DeadlineExceeded {
			t.Errorf("a caller that gave up got %v", err)
		}
		time.AfterFunc(time.Second, func() { p.finish(unix.WaitStatus(unix.SIGTERM), unix.Rusage{}, "") })
		part, err := p.read(t.Context(), channel.ReadRequest{Wait: true})
		if err != nil || !part.Finished() || *part.Process.ExitCode != 143 || part.Process.Signal != "SIGTERM" {
			t.Errorf("got %+v: %v", part, err)
		}
	})
}

func TestAWakeKillsOnlyTheCommandsWhoseCallersAreGone(t *testing.T) {
	ps := &processes{all: []*process{
		{id: "command"}, {id: "background", background: true}, {id: "terminal", terminal: true}, {id: "interpreter"},
	}}
	for _, p := range ps.all {
		p.changed = sync.NewCond(&p.mu)
		p.reaped = true // so that no signal is sent
		p.idle.Store(p.id == "interpreter")
	}
	ps.forgetForeground()
	if _, err := ps.find("command"); !errors.Is(err, sandbox.NotFound) || len(ps.all) != 3 {
		t.Errorf("%d processes are left, and looking for the command gives %v", len(ps.all), err)
	}
}
