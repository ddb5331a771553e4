package host

import (
	"context"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/pty"
	"github.com/sandbar-edge/sandbar/storage"
)

// This file keeps each sandbox's terminal sessions in memory while the sandbox is awake or has viewers. They are kept
// apart from Awake, since a viewer neither wakes a sandbox nor keeps it awake.

// errTicketsRevoked has each node that follows a terminal ask again, and so learn of the revocation.
var errTicketsRevoked = sandbox.Interrupted.Errorf("the sandbox's tickets were revoked")

type terminalSets struct {
	mu   sync.Mutex
	held map[ownership]*terminalSet
}

// An ownership is one period in which this node owns a sandbox, so that no other node changes its files.
type ownership struct {
	sandboxID string
	epoch     uint64
}

// A terminalSet is one sandbox's sessions. It is loaded from the sandbox's files when it is first needed.
type terminalSet struct {
	pty.Set
	all   *terminalSets
	of    ownership
	users int // This is guarded by all.mu.

	loading sync.Mutex
	loaded  bool
}

// holdTerminalSet returns a sandbox's set, which stays in memory until each holder has released it.
func (h *Host) holdTerminalSet(record *placement.Record) *terminalSet {
	all := &h.terminalSets
	now := ownership{record.ID, record.Epoch}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.held == nil {
		all.held = map[ownership]*terminalSet{}
	}
	if all.held[now] == nil {
		set := &terminalSet{all: all, of: now}
		set.Log = h.Log
		set.Run = h.emulatorRunner(record)
		all.held[now] = set
	}
	all.held[now].users++
	return all.held[now]
}

// emulatorRunner returns the function with which a set runs its terminal emulator. The emulator reads what tenants
// print, so it runs in an isolate of the tenant's, at the tenant's cost.
func (h *Host) emulatorRunner(record *placement.Record) func(context.Context, sandbox.Run) (sandbox.Result, error) {
	tenant := tenantOf(record)
	id := record.ID
	return func(ctx context.Context, run sandbox.Run) (sandbox.Result, error) {
		job := isolates.Job{Run: run, Files: func() sandbox.Workspace { return storage.Scratch() }}
		result, err := h.Isolates.RunOnce(ctx, tenant, job)
		h.Ledger.Spent(tenant.Namespace, id, usage.Totals{CPUMs: max(result.Usage.CPUMs, 0)})
		return result, err
	}
}

func (set *terminalSet) release() {
	set.all.mu.Lock()
	defer set.all.mu.Unlock()
	set.users--
	if set.users == 0 {
		delete(set.all.held, set.of)
	}
}

// load reads the sessions from the files that withFiles supplies, unless that has been done.
func (set *terminalSet) load(withFiles func(read func(*storage.Workspace) error) error) error {
	set.loading.Lock()
	defer set.loading.Unlock()
	if set.loaded {
		return nil
	}
	err := withFiles(func(tree *storage.Workspace) error {
		if err := set.Load(tree, false); err != nil {
			return err
		}
		return set.Activity.Load(tree.Journal())
	})
	set.loaded = err == nil
	return err
}

// ViewTerminals calls view with the sandbox's sessions, which view must not change.
func (o *Owned) ViewTerminals(ctx context.Context, view func(*pty.Set) error) error {
	set := o.Host.holdTerminalSet(o.Record())
	defer set.release()
	err := set.load(func(read func(*storage.Workspace) error) error { return o.ReadFiles(ctx, read) })
	if err != nil {
		return err
	}
	return view(&set.Set)
}

// ReadRecordings calls read with the journal that has the sandbox's recordings, up to this moment.
func (o *Owned) ReadRecordings(ctx context.Context, read func(sandbox.Journal) error) error {
	if s := o.Host.ifAwake(o.key); s != nil {
		s.Terminals.flushRecordings()
	}
	return o.ReadFiles(ctx, func(tree *storage.Workspace) error { return read(tree.Journal()) })
}

// PassOf returns the pass that a ticket for a sandbox would get now.
func PassOf(record *placement.Record) sandbox.Pass {
	return sandbox.Pass{SandboxID: record.ID, Ticket: true, Revocations: record.Revocations}
}

// RevokeTickets revokes all of the sandbox's tickets, and ends the connections that use them.
func (o *Owned) RevokeTickets() error {
	defer o.Host.watchers.end(o.Record().ID, errTicketsRevoked)
	return o.Change((*placement.Owned).RevokeTickets)
}
