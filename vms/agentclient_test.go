package vms

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// A fakeVMM is always blocked. It has only the methods that a guest needs to be metered and terminated.
type fakeVMM struct {
	vmm.Guest
	cpu time.Duration
}

func (f *fakeVMM) Waiting() bool          { return true }
func (f *fakeVMM) Stop()                  {}
func (f *fakeVMM) CPUUsed() time.Duration { return f.cpu }

// fakeGuest returns a guest whose agent is the given handlers, at the other end of a real channel.
func fakeGuest(t *testing.T, agent channel.Handlers) *guest {
	g := &guest{Guest: &fakeVMM{}, pool: &Pool{}}
	g.ctx, g.cancel = context.WithCancelCause(t.Context())
	nodeEnd, agentEnd := net.Pipe()
	t.Cleanup(func() { nodeEnd.Close() })
	go channel.New(agentEnd, agent).Run()
	session := channel.New(nodeEnd, nil)
	go session.Run()
	g.session.Store(session)
	return g
}

func TestAPollThatACheckpointInterruptsIsRepeatedInTheNextGuest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := channel.Handlers{}
		channel.Read.Handle(silent, func(_ channel.ReadRequest, stream *channel.Stream) error {
			<-stream.Context().Done()
			return nil
		})
		answering := channel.Handlers{}
		channel.Read.Answer(answering, func(_ context.Context, r channel.ReadRequest) (sandbox.Log, error) {
			return sandbox.Log{Offset: r.Offset}, nil
		})
		var current atomic.Pointer[guest]
		current.Store(fakeGuest(t, silent))
		confirmations := 0
		client := newAgentClient(
			t.Context(),
			func() (*guest, func()) { return current.Load(), func() {} },
			func(context.Context) error {
				confirmations++
				return nil
			},
		)
		go func() {
			synctest.Wait()
			current.Swap(fakeGuest(t, answering)).session.Load().Park(t.Context())
		}()

		log, err := poll(t.Context(), client, channel.Read, channel.ReadRequest{Offset: 7, Wait: true})
		if err != nil || log.Offset != 7 || confirmations != 1 {
			t.Errorf("got %+v and %v, after %d confirmations", log, err, confirmations)
		}
	})
}

func TestCallsFailWithTheReasonWhyTheProcessesEnded(t *testing.T) {
	client := newAgentClient(t.Context(), func() (*guest, func()) { return nil, func() {} }, nil)
	client.end(sandbox.ErrShuttingDown)
	if _, err := ask(client, channel.Forget, "id"); err != sandbox.ErrShuttingDown {
		t.Errorf("ask: %v", err)
	}
	if _, err := client.dial(t.Context(), 80); err != sandbox.ErrShuttingDown {
		t.Errorf("dial: %v", err)
	}
}

func TestInputArrivesWholeAtAProcessThatReadsSlowly(t *testing.T) {
	var got []byte
	closedAt := -1
	agent := channel.Handlers{}
	channel.Write.Answer(agent, func(_ context.Context, w channel.WriteRequest) (int, error) {
		taken := min(len(w.Data), sandbox.BlockSize/3)
		got = append(got, w.Data[:taken]...)
		if w.Close && taken == len(w.Data) && closedAt < 0 {
			closedAt = len(got)
		}
		return taken, nil
	})
	input := bytes.Repeat([]byte("0123456"), sandbox.BlockSize/3)
	err := exclusiveClient(fakeGuest(t, agent)).writeInput(t.Context(), "id", input, true)
	if err != nil || !bytes.Equal(got, input) || closedAt != len(input) {
		t.Errorf("%d of %d bytes arrived, and the input was closed at %d: %v", len(got), len(input), closedAt, err)
	}
}

func TestAGuestIsTerminatedOnlyForHeartbeatsThatItMissedItself(t *testing.T) {
	g := fakeGuest(t, channel.Handlers{})
	pending, done := g.expectAnswer(2)
	defer done()
	pending.setNodeBusy(true)
	g.countHeartbeat()
	g.countHeartbeat()
	pending.setNodeBusy(false)
	g.paused.Store(true)
	g.countHeartbeat()
	g.countHeartbeat()
	g.paused.Store(false)
	g.countHeartbeat()
	if g.ctx.Err() != nil {
		t.Fatalf("terminated after one missed heartbeat: %v", context.Cause(g.ctx))
	}
	g.countHeartbeat()
	fails(t, context.Cause(g.ctx), sandbox.GuestFailed, "did not answer for 10s")
}

func TestOnlyAGuestThatIsBlockedByItselfCountsAsHung(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := fakeGuest(t, channel.Handlers{})
		started := time.Now()
		g.volume.calls.Store(1) // for the first minute, the guest is waiting for the node
		time.AfterFunc(time.Minute+time.Millisecond, func() { g.volume.calls.Store(0) })
		err := g.unlessStuck(func() error {
			<-g.ctx.Done()
			return context.Cause(g.ctx)
		})
		fails(t, err, sandbox.GuestFailed, "hung")
		if took := time.Since(started); took != 65*time.Second {
			t.Errorf("the guest was terminated after %v", took)
		}
	})
}
