package vms

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// Options connect a Machine to its sandbox.
type Options struct {
	// ID is the sandbox's, and Owned ends when the node may no longer act for it.
	ID    string
	Owned context.Context
	Spec  func() sandbox.Spec
	// Namespace is the one whose share of the node it takes.
	Namespace string
	// Template is nil for one that is built in.
	Template *sandbox.StoredTemplate
	Gate     Gate
	// Confirm waits until all that the tree has is as safe as the sandbox's spec asks.
	Confirm func(context.Context) error
	// Starting is called before a guest is, and may refuse that.
	Starting func() error
	// Changed hears of each change to the workspace in a guest. It must not block.
	Changed func(sandbox.Change)
	// Lost hears that processes have ended for good.
	Lost func()
	// Started, if set, hears that a guest has been started, other than to go on after a snapshot.
	// It must not block.
	Started func()
}

// A Machine is one sandbox's Linux, for as long as the sandbox is awake. It has no guest until
// one is needed. While it has, only that guest may change the tree's files.
type Machine struct {
	pool *Pool
	opts Options
	tree sandbox.Tree
	// abort ends opts.Owned, and with it any guest, so that nothing of that is kept.
	abort context.CancelCauseFunc

	// mu is held to start or to stop a guest, and shared by each short call to one.
	mu     sync.RWMutex
	guest  *guest
	agent  *life
	closed error
	// size is what it counts for in the pool's sizes.
	size int64
	// These are for those who cannot wait for mu.
	running   atomic.Pointer[guest]
	keepAwake atomic.Bool
	notice    atomic.Pointer[string]
	spent     atomic.Int64
	// syncs counts its guests' calls of fsync, and confirmedSyncs those that a commit has followed.
	syncs, confirmedSyncs atomic.Uint64
	// lastRefusal is why a write last found no room. Each time it is a new one.
	lastRefusal atomic.Pointer[volume.Refusal]
	// throwaway says that it is for one run, which needs no lease.
	throwaway bool
}

// A life is that of a guest's processes. A snapshot is taken by ending the guest and starting
// another, which goes on with the same life.
type life struct {
	ctx context.Context
	end context.CancelCauseFunc
}

// NewMachine returns a machine, whose Use must be called next.
func (p *Pool) NewMachine(opts Options) *Machine {
	m := &Machine{pool: p, opts: opts}
	m.opts.Owned, m.abort = context.WithCancelCause(opts.Owned)
	return m
}

// Use gives it the sandbox's tree.
func (m *Machine) Use(tree sandbox.Tree) { m.tree = tree }

// Running reports whether it has a guest.
func (m *Machine) Running() bool { return m.running.Load() != nil }

// KeepAwake reports whether a process with that setting is running.
func (m *Machine) KeepAwake() bool { return m.Running() && m.keepAwake.Load() }

// Notice is the last that went wrong of its own accord, or "".
func (m *Machine) Notice() string {
	if notice := m.notice.Load(); notice != nil {
		return *notice
	}
	return ""
}

// MemoryUsed is what its guest holds.
func (m *Machine) MemoryUsed() int64 {
	if g := m.running.Load(); g != nil {
		return g.MemoryUsed()
	}
	return 0
}

// CPUUsed is the processor time that its guest has had.
func (m *Machine) CPUUsed() time.Duration {
	if g := m.running.Load(); g != nil {
		return g.CPUUsed()
	}
	return 0
}

// Spent returns the processor time that its guests have had since it was last called, as the host counts it.
func (m *Machine) Spent() time.Duration {
	if g := m.running.Load(); g != nil {
		m.meter(g)
	}
	return time.Duration(m.spent.Swap(0))
}

func (m *Machine) meter(g *guest) {
	for now := int64(g.CPUUsed()); ; {
		was := g.meteredCPU.Load()
		if now <= was { // as it is once the guest has ended
			return
		}
		if g.meteredCPU.CompareAndSwap(was, now) {
			m.spent.Add(now - was)
			return
		}
	}
}

// Share is its guest's claim on a busy host, against its namespace's other guests.
func (m *Machine) Share() int64 {
	if g := m.running.Load(); g != nil {
		return g.spec.MilliCPU
	}
	return 0
}

// Weigh gives its guest a part, up to 1, of what its namespace gets of a busy host.
func (m *Machine) Weigh(part float64) {
	if g, weight := m.running.Load(), int64(part*1e4)+1; g != nil && g.weight.Swap(weight) != weight {
		g.Weigh(part)
	}
}

// Suspended reports whether its tree has processes for a guest to go on with.
func (m *Machine) Suspended() bool {
	saved, _ := m.manifest()
	return saved.hasMemory() && saved.Version != diskImageManifest
}

func (m *Machine) lose(why string) {
	m.notice.Store(&why)
	m.opts.Lost()
}

var errNoProcesses = sandbox.NotFound.Errorf("the sandbox has no processes")

// ensure returns the life of a running guest. Without boot it starts one only if that has
// processes to go on with. A start that has begun goes on without its caller.
func (m *Machine) ensure(ctx context.Context, boot bool) (*life, error) {
	if m.mu.TryRLock() {
		g := m.guest
		l := m.agent
		m.mu.RUnlock()
		if g != nil && g.ctx.Err() == nil {
			return l, nil
		}
	}
	var l *life
	done := make(chan error, 1)
	go func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.reapIfDead()
		err := m.closed
		if err == nil && m.guest == nil {
			err = m.start(boot, false)
		}
		l = m.agent
		done <- err
	}()
	select {
	case err := <-done:
		return l, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Boot starts a guest unless one is running.
func (m *Machine) Boot(ctx context.Context) error {
	_, err := m.ensure(ctx, true)
	return err
}

// Wake starts a guest if the machine was saved with its processes.
func (m *Machine) Wake(ctx context.Context) error {
	if _, err := m.ensure(ctx, false); err != errNoProcesses {
		return err
	}
	return nil
}

// attach makes a guest the machine's. It needs m.mu.
func (m *Machine) attach(g *guest, afterCheckpoint bool) {
	if !afterCheckpoint {
		m.agent = &life{}
		m.agent.ctx, m.agent.end = context.WithCancelCause(m.opts.Owned)
	}
	m.guest = g
	m.running.Store(g)
	m.hold(g.spec.MemoryMB << 20)
	context.AfterFunc(g.ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.reapIfDead()
	})
	m.serve(g, g.session.Load())
	if !afterCheckpoint && m.opts.Started != nil {
		m.opts.Started()
	}
}

// claim ties a guest to the node's ownership of the sandbox.
func (m *Machine) claim(g *guest, diskGB int64) {
	g.diskGB = diskGB
	g.namespace.Store(m.opts.Namespace)
	g.claimed.Store(!m.throwaway)
	g.meteredCPU.Store(int64(g.CPUUsed())) // its start is not the sandbox's doing
	stop := context.AfterFunc(m.opts.Owned, func() { g.terminate(context.Cause(m.opts.Owned)) })
	context.AfterFunc(g.ctx, func() { stop() })
}

// detach needs m.mu.
func (m *Machine) detach() {
	m.guest = nil
	m.running.Store(nil)
	m.hold(0)
}

// serve takes up what a guest starts, for the length of a session.
func (m *Machine) serve(g *guest, session *channel.Session) {
	go m.follow(g, session)
	go m.letOut(g, session)
}

// follow passes on a session's news.
func (m *Machine) follow(g *guest, session *channel.Session) {
	stream, err := channel.WatchStatus.Open(g.ctx, session, channel.Nothing{})
	for err == nil {
		var news channel.Status
		if err = stream.Receive(&news); err != nil {
			break
		}
		m.keepAwake.Store(news.KeepAwake)
		g.SetProcesses(news.Processes)
		time.Sleep(time.Millisecond) // an honest guest is slower
	}
}

// brief calls use with the guest of a life, which is not saved or stopped meanwhile.
func (m *Machine) brief(l *life, use func(*guest) error) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}
	return use(m.guest)
}

// ask makes a call that the guest answers at once.
func ask[In, Out any](m *Machine, l *life, method channel.Method[In, Out], in In) (out Out, err error) {
	err = m.brief(l, func(g *guest) (err error) {
		out, err = callWithin(g, answerHeartbeats, method, in)
		return err
	})
	return out, err
}

// poll makes a call that may wait, and that can be repeated if a snapshot cuts it off. Its answer may be
// passed on to users.
func poll[In, Out any](
	ctx context.Context,
	m *Machine,
	l *life,
	method channel.Method[In, Out],
	in In,
) (out Out, err error) {
	for {
		var g *guest
		if err := m.brief(l, func(now *guest) error {
			g = now
			return nil
		}); err != nil {
			return out, err
		}
		out, err = call(ctx, g, method, in)
		if err == nil {
			return out, m.confirmSynced(ctx)
		}
		if !errors.Is(err, channel.ErrParked) && err != errDiscarded {
			return out, err
		}
	}
}
