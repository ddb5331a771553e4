package vms

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// Options connect a Machine to its sandbox.
type Options struct {
	// ID is the sandbox's ID.
	ID string
	// Owned ends when the node may no longer act for the sandbox.
	Owned context.Context
	Spec  func() sandbox.Spec
	// Namespace is the namespace whose share of the node's memory the machine uses.
	Namespace string
	// Template is nil if the sandbox uses a built-in template.
	Template *sandbox.StoredTemplate
	Gate     Gate
	// Confirm waits until every write in the tree is as durable as the sandbox's spec asks.
	Confirm func(context.Context) error
	// Starting is called before a guest starts. An error refuses the start.
	Starting func() error
	// Changed is called for each change that a guest makes to the workspace. It must not block.
	Changed func(sandbox.Change)
	// Lost is called when the guest's processes are lost, for example because the VM died or could not be saved.
	Lost func()
	// Started, if set, is called after a guest has started, unless that guest only continues after a checkpoint.
	// It must not block.
	Started func()
}

// A Machine is the Linux system of one sandbox, for as long as that sandbox is awake. It starts a guest when one is
// first needed. While the guest runs, only the guest may change the files in the sandbox's tree.
//
// The methods of Machine are the lifecycle: they start, save and stop the guest. The exported fields do work in it.
type Machine struct {
	Commands
	Runs
	Network
	Meter

	pool    *Pool
	opts    Options
	store   machineStore
	starter starter
	notices notices
	// abort ends opts.Owned, which terminates any guest without saving it.
	abort context.CancelCauseFunc

	// mu is locked to start or stop a guest, and read-locked during each short call to the guest.
	mu    sync.RWMutex
	guest *guest
	agent *agentClient
	share memoryShare
	// closed is the reason why no guest may start any more, or nil.
	closed error

	// running equals guest. It and keepAwake are for readers that cannot wait for mu.
	running   atomic.Pointer[guest]
	keepAwake atomic.Bool
}

// NewMachine returns a machine that has no guest yet. Give it a tree before calling any other method.
func (p *Pool) NewMachine(opts Options) *Machine {
	m := &Machine{pool: p, opts: opts}
	m.opts.Owned, m.abort = context.WithCancelCause(opts.Owned)
	m.store.confirm = opts.Confirm
	m.store.onChange = func(change sandbox.Change) {
		// To users, the files that a start puts in the workspace were there all along.
		if m.Running() {
			opts.Changed(change)
		}
	}
	m.notices.onProcessesLost = opts.Lost
	m.share = memoryShare{pool: p, namespace: opts.Namespace}
	m.starter = starter{pool: p, opts: &m.opts, store: &m.store, notices: &m.notices}
	m.Commands.machine = m
	m.Runs.machine = m
	m.Network.machine = m
	m.Meter.running = &m.running
	return m
}

// Use gives the machine its sandbox's tree.
func (m *Machine) Use(tree sandbox.Tree) { m.store.tree = tree }

// Running reports whether the machine has a guest.
func (m *Machine) Running() bool { return m.running.Load() != nil }

// KeepAwake reports whether a process that was started with keepAwake is running.
func (m *Machine) KeepAwake() bool { return m.Running() && m.keepAwake.Load() }

// Suspended reports whether the tree holds saved processes that a new guest could resume.
func (m *Machine) Suspended() bool {
	saved, _ := m.store.manifest()
	return saved.hasMemory() && saved.Version != diskImageManifest
}

// Notice describes the last failure that no request was there to report, such as the loss of the processes.
// It is empty if there was none.
func (m *Machine) Notice() string { return m.notices.last() }

// notices holds the text for Machine.Notice, and tells the sandbox when processes are lost.
type notices struct {
	text            atomic.Pointer[string]
	onProcessesLost func()
}

func (n *notices) set(text string) { n.text.Store(&text) }

func (n *notices) last() string {
	if text := n.text.Load(); text != nil {
		return *text
	}
	return ""
}

func (n *notices) processesLost(why string) {
	n.set(why)
	n.onProcessesLost()
}

// A startMode says what to do for a machine that has neither a guest nor saved processes.
type startMode int

const (
	// resumeOnly fails with errNoProcesses.
	resumeOnly startMode = iota
	// bootIfNeeded boots a new guest.
	bootIfNeeded
)

var errNoProcesses = sandbox.NotFound.Errorf("the sandbox has no processes")

// connect returns the client of the running guest's agent, and starts a guest first if there is none.
// A start that has begun continues even if ctx ends.
func (m *Machine) connect(ctx context.Context, mode startMode) (*agentClient, error) {
	if m.mu.TryRLock() {
		g := m.guest
		agent := m.agent
		m.mu.RUnlock()
		if g != nil && g.ctx.Err() == nil {
			return agent, nil
		}
	}
	var agent *agentClient
	done := make(chan error, 1)
	go func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.reapIfDead()
		err := m.closed
		if err == nil && m.guest == nil {
			err = m.start(mode, false)
		}
		agent = m.agent
		done <- err
	}()
	select {
	case err := <-done:
		return agent, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Boot starts a guest unless one is running.
func (m *Machine) Boot(ctx context.Context) error {
	_, err := m.connect(ctx, bootIfNeeded)
	return err
}

// Wake starts a guest if the machine was saved with its processes.
func (m *Machine) Wake(ctx context.Context) error {
	if _, err := m.connect(ctx, resumeOnly); err != errNoProcesses {
		return err
	}
	return nil
}

// start gives the machine a guest. It resumes the saved processes if it can, and otherwise boots a guest on the
// sandbox's files. The caller holds m.mu.
func (m *Machine) start(mode startMode, afterCheckpoint bool) error {
	saved, err := m.store.manifest()
	if err != nil {
		return err
	}
	if saved != nil && saved.Notice != "" {
		m.notices.set(saved.Notice)
	}
	if mode == resumeOnly && !saved.hasMemory() {
		return errNoProcesses
	}
	if err := m.opts.Starting(); err != nil {
		return err
	}
	if saved != nil && saved.Kernel && !m.pool.driver.Traits().Kernel {
		return sandbox.Unplaceable.Errorf("the sandbox's files were written by a guest kernel, " +
			"and gVisor cannot use those safely; move it to a node with Firecracker or QEMU")
	}
	if !afterCheckpoint { // after a checkpoint, the machine had its share a moment ago
		if err := m.share.acquire(sandbox.Sizes[m.opts.Spec().Size].MemoryMB << 20); err != nil {
			return err
		}
	}
	defer func() {
		if m.guest == nil {
			m.share.set(0)
		}
	}()
	if saved != nil && saved.Version == diskImageManifest {
		if saved, err = m.starter.upgrade(*saved); err != nil {
			return m.starter.publicError(err)
		}
	}
	var lost cannotResumeError
	if saved.hasMemory() {
		g, err := m.starter.resume(*saved, afterCheckpoint)
		if err == nil {
			m.attach(g, afterCheckpoint)
			return nil
		}
		if !errors.As(err, &lost) {
			return m.starter.publicError(err)
		}
	}
	g, err := m.starter.boot(saved)
	if err != nil {
		return m.starter.publicError(err)
	}
	if lost != "" {
		why := "the sandbox started with its files but without its processes, because " + string(lost)
		if afterCheckpoint {
			m.agent.end(stoppedError(why))
		}
		m.notices.processesLost(why)
	}
	m.attach(g, false)
	if !g.base.HasApplication {
		m.starter.startApplication(g)
	}
	return nil
}

// attach makes g the machine's guest. After a checkpoint g has the earlier guest's processes, so the machine keeps
// its agentClient. The caller holds m.mu.
func (m *Machine) attach(g *guest, afterCheckpoint bool) {
	if !afterCheckpoint {
		m.agent = newAgentClient(m.opts.Owned, m.lockGuest, m.store.confirmSynced)
	}
	m.guest = g
	m.running.Store(g)
	m.share.set(g.spec.MemoryMB << 20)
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

// detach leaves the machine without a guest. The caller holds m.mu.
func (m *Machine) detach() {
	m.guest = nil
	m.running.Store(nil)
	m.share.set(0)
}

// lockGuest returns the current guest, which is neither saved nor stopped until unlock is called.
func (m *Machine) lockGuest() (_ *guest, unlock func()) {
	m.mu.RLock()
	return m.guest, m.mu.RUnlock
}

// serve handles the traffic that the guest initiates, until the session ends.
func (m *Machine) serve(g *guest, session *channel.Session) {
	go m.watchStatus(g, session)
	egress{gate: m.opts.Gate, confirmSynced: m.store.confirmSynced}.start(g, session)
}

// watchStatus records each status that the agent reports.
func (m *Machine) watchStatus(g *guest, session *channel.Session) {
	stream, err := channel.WatchStatus.Open(g.ctx, session, channel.Nothing{})
	if err != nil {
		return
	}
	for {
		var status channel.Status
		if stream.Receive(&status) != nil {
			return
		}
		m.keepAwake.Store(status.KeepAwake)
		g.SetProcesses(status.Processes)
		time.Sleep(time.Millisecond) // this limits a guest that floods the node; an honest guest is slower
	}
}

// keepRunning keeps the guest from being idled while a caller waits for a command or a run.
func (m *Machine) keepRunning() (release func()) {
	if g := m.running.Load(); g != nil {
		return g.KeepRunning()
	}
	return func() {}
}
