// Package workspace holds a sandbox's files while the sandbox is open on this node.
//
// A Workspace has the current tree. Each operation works in a txn, which is a private copy of that tree, and the copy
// replaces the tree only if the operation succeeds. The file API and isolates use the operations in ops.go, transfer.go
// and archive.go. A VM uses the same tree through volume.go and guestops.go.
//
// Shortly after a change, or when a caller asks, Commit saves the tree as chunks, syncs them, and publishes the root.
package workspace

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

const (
	// commitDelay is how long a change waits for its commit. A change is promised to be durable within a second, and
	// this leaves half of that second for the commit itself.
	commitDelay = 500 * time.Millisecond
	// maxUnsaved bounds the memory that changes hold before they become chunks.
	maxUnsaved = 16 << 20
	// entryCost is about what a changed entry holds in memory.
	entryCost = 512
)

// A Quota bounds a workspace. It counts what the files would take if they shared no chunks.
type Quota struct {
	Bytes, Entries int64
}

// Options connect a workspace to its sandbox.
type Options struct {
	// Quota is called at each change, so the limits may vary.
	Quota func() Quota
	// Owner, if set, is the owner of new entries.
	Owner *sandbox.Owner
	// Publish makes a root the head. It is called once the root's chunks are durable. If it is nil, nothing is ever
	// committed.
	Publish func(root sandbox.Hash) error
	// Writable, if set, refuses a change that could not be committed.
	Writable func() error
	// Closed, if set, is called by Close after the last commit.
	Closed func()
	// Relay, if set, surrounds the change that each Put, Import and Copy makes.
	Relay sandbox.Relay
	// Changed, if set, is called with each change. It must not block.
	Changed func(sandbox.Change)
	// Failed, if set, is called when a commit has failed and the workspace has closed.
	Failed func(error)
}

// A Workspace implements sandbox.Workspace and sandbox.Tree.
type Workspace struct {
	opts       Options
	owner      sandbox.Owner
	committing chan struct{} // holds a token during a commit, and while commits must wait
	// parent and top are set by Beside.
	parent *Workspace
	top    string

	// machineMu is held while the machine's files change.
	keeping sync.Mutex

	mu        sync.Mutex
	pin       chunks.Handle // holds the head and every chunk made since
	files     tree.Root
	journal   tree.Entry   // always saved
	head      sandbox.Hash // the committed root, without the journal
	version   uint64
	committed uint64
	diskBytes int64 // the size of the guest's disk
	unsaved   int
	timer     *time.Timer // set while a commit is due
	closed    error
}

// Open opens the workspace at head. The pin must hold head, and the workspace releases it.
func Open(pin chunks.Handle, head sandbox.Hash, opts Options) (*Workspace, error) {
	w := &Workspace{
		opts:       opts,
		owner:      *cmp.Or(opts.Owner, &sandbox.DefaultOwner),
		committing: make(chan struct{}, 1),
		pin:        pin,
	}
	var err error
	if !head.IsZero() {
		w.head, w.journal, err = tree.LoadHead(pin, head)
	}
	if err == nil {
		w.files, err = w.loadRoot(pin, w.head)
	}
	if err != nil {
		pin.Release()
		return nil, err
	}
	return w, nil
}

func (w *Workspace) loadRoot(c tree.Chunks, head sandbox.Hash) (tree.Root, error) {
	if head.IsZero() {
		return tree.Root{Workspace: newEntry(w.owner, tree.Dir, 0o755)}, nil
	}
	return tree.LoadRoot(c, head)
}

func newEntry(owner sandbox.Owner, kind tree.Kind, mode uint32) tree.Entry {
	return tree.Entry{Kind: kind, Mode: mode & 0o7777, UID: owner.UID, GID: owner.GID, ModTime: time.Now().UnixNano()}
}

// read runs look on the current tree.
func (w *Workspace) read(look func(*txn) error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed != nil {
		return w.closed
	}
	return look(&txn{c: w.pin, owner: w.owner, Root: w.files, journal: w.journal, unsaved: w.unsaved})
}

// update runs change on a copy of the tree, and keeps the copy if it succeeds.
func (w *Workspace) update(change func(*txn) error) error {
	if w.opts.Writable != nil {
		if err := w.opts.Writable(); err != nil {
			return err
		}
	}
	return w.read(func(t *txn) (err error) {
		if err := change(t); err != nil || len(t.changes) == 0 && !t.silent {
			return err
		}
		if err := w.opts.Quota().check(usage(w.files), usage(t.Root)); err != nil {
			return err
		}
		if t.Workspace.Count > w.files.Workspace.Count {
			if err := w.pin.Admit(entryCost); err != nil {
				return err
			}
		}
		t.unsaved += entryCost * len(t.changes)
		return w.keep(t)
	})
}

// keep makes a txn's tree the current tree, and schedules a commit. The caller must hold w.mu.
func (w *Workspace) keep(t *txn) error {
	if t.unsaved > maxUnsaved {
		saved, err := t.Root.Save(t.c)
		if err != nil {
			return err
		}
		t.Root = saved
		t.unsaved = 0
	}
	w.files = t.Root
	w.journal = t.journal
	w.unsaved = t.unsaved
	w.version++
	if w.timer == nil && w.opts.Publish != nil {
		w.timer = time.AfterFunc(commitDelay, func() { w.Commit(context.Background()) })
	}
	if w.opts.Changed != nil && !t.silent {
		for _, c := range t.changes {
			w.opts.Changed(c)
		}
	}
	return nil
}

// usage is what counts against a workspace's quota. A file with several names counts once.
func usage(r tree.Root) Quota { return Quota{r.Workspace.Size + r.Linked.Size, r.Workspace.Count} }

// check refuses a change of usage from was to is that passes the quota. A workspace over its quota may still shrink.
func (q Quota) check(was, is Quota) error {
	switch {
	case is.Bytes > q.Bytes && is.Bytes > was.Bytes:
		return q.tooManyBytes()
	case is.Entries > q.Entries && is.Entries > was.Entries:
		return q.tooManyEntries()
	}
	return nil
}

func (q Quota) tooManyBytes() error {
	return sandbox.QuotaExceeded.Errorf(
		"the workspace would pass its quota of %d MiB; delete files, "+
			"or raise the namespace's workspaceMb or maxStoredMb",
		q.Bytes>>20,
	)
}

func (q Quota) tooManyEntries() error {
	return sandbox.QuotaExceeded.Errorf(
		"the workspace would pass its quota of %d files and directories; "+
			"delete some, or raise the namespace's workspaceFiles",
		q.Entries,
	)
}

// Size returns the present size of all the workspace's files.
func (w *Workspace) Size() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return usage(w.files).Bytes
}

func (w *Workspace) Version() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.version
}

// Commit returns once every earlier change is durable. Concurrent callers share one commit. If the commit fails, the
// workspace closes, because it has shown changes that it cannot keep. If ctx ends, the commit continues.
func (w *Workspace) Commit(ctx context.Context) error {
	w.mu.Lock()
	want := w.version
	done := w.version == w.committed
	w.mu.Unlock()
	if done || w.opts.Publish == nil {
		return nil
	}
	finished := make(chan error, 1)
	go func() {
		w.committing <- struct{}{}
		defer func() { <-w.committing }()
		finished <- w.commit(want)
	}()
	select {
	case err := <-finished:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (w *Workspace) commit(want uint64) error {
	w.mu.Lock()
	if w.committed >= want {
		w.mu.Unlock()
		return nil
	}
	if w.pin == nil {
		defer w.mu.Unlock()
		return w.closed
	}
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
	version := w.version
	old := w.pin
	defer old.Release()
	var bare, head sandbox.Hash
	files, err := w.files.Save(old)
	if err == nil {
		bare, err = files.Hash(old)
	}
	if err == nil {
		head, err = tree.SaveHead(old, bare, w.journal)
	}
	w.files, w.unsaved, w.pin = files, 0, old.Another(head)
	if err != nil {
		w.closed = err
	}
	w.mu.Unlock()

	if err == nil {
		err = old.Sync()
	}
	if err == nil {
		err = w.opts.Publish(head)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.fail(err)
		return err
	}
	w.head = bare
	w.committed = version
	return nil
}

// fail closes the workspace and drops everything that is not committed. The caller must hold w.mu.
func (w *Workspace) fail(why error) {
	w.release(why)
	if w.opts.Failed != nil {
		go w.opts.Failed(why)
	}
}

func (w *Workspace) release(why error) {
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.pin != nil {
		w.pin.Release()
	}
	w.pin = nil
	w.closed = why
}

// Close refuses further changes, commits the earlier changes, and releases the chunks. Open files and exports continue
// to work.
func (w *Workspace) Close() error {
	w.mu.Lock()
	if w.closed == nil {
		w.closed = sandbox.ErrStoppedMeanwhile
	}
	w.mu.Unlock()
	err := w.Commit(context.Background())
	w.committing <- struct{}{}
	defer func() { <-w.committing }()
	if w.opts.Closed != nil {
		w.opts.Closed()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.release(w.closed)
	return err
}

// Checkpoint commits, and calls use with the head and its size. No sweep removes
// that head while use runs.
func (w *Workspace) Checkpoint(ctx context.Context, use func(root sandbox.Hash, bytes int64) error) error {
	if err := w.Commit(ctx); err != nil {
		return err
	}
	var pin chunks.Handle
	var head sandbox.Hash
	if err := w.read(func(*txn) error {
		head, pin = w.head, w.pin.Another(w.head)
		return nil
	}); err != nil {
		return err
	}
	defer pin.Release()
	root, err := w.loadRoot(pin, head)
	if err != nil {
		return err
	}
	return use(head, usage(root).Bytes)
}

// Restore makes an earlier root of the same store current. It pins the root, and then calls kept, which must confirm
// that a snapshot still refers to the root. No sweep can then have removed its chunks.
func (w *Workspace) Restore(root sandbox.Hash, kept func() error) error {
	w.keeping.Lock()
	defer w.keeping.Unlock()
	return w.update(func(t *txn) error {
		w.pin.Hold(root)
		if err := kept(); err != nil {
			return err
		}
		was, err := t.Workspace.Save(t.c)
		if err != nil {
			return err
		}
		if t.Root, err = w.loadRoot(t.c, root); err != nil {
			return err
		}
		t.changes = append(t.changes, sandbox.Change{Type: "modify", Path: sandbox.Root})
		return tree.Diff(t.c, "", was, t.Workspace, func(path string, was, is *tree.Entry) error {
			if was == nil || is == nil || was.Kind != tree.Dir || is.Kind != tree.Dir {
				t.note(sandbox.Absolute(path), was, is)
			}
			return nil
		})
	})
}
