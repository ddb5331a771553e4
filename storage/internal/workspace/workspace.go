// Package workspace is a sandbox's files while the node holds them: a tree, the
// operations on it, and its commits.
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
	// commitDelay leaves half of the promised second for the commit itself.
	commitDelay = 500 * time.Millisecond
	// maxUnsaved bounds the memory that changes hold before they become chunks.
	maxUnsaved = 16 << 20
	// entryCost is about what a changed entry holds in memory.
	entryCost = 512
)

// A Quota bounds a workspace, by what its files would take if none shared chunks.
type Quota struct {
	Bytes, Entries int64
}

// Options connect a workspace to its sandbox.
type Options struct {
	// Quota is asked at each change.
	Quota func() Quota
	// Owner, if set, is that of new entries.
	Owner *sandbox.Owner
	// Publish makes a root the head, once its chunks are durable. Without it
	// nothing is ever committed.
	Publish func(root sandbox.Hash) error
	// Writable, if set, refuses a change that could not be committed.
	Writable func() error
	// Closed, if set, is called by Close after the last commit.
	Closed func()
	// Relay, if set, surrounds the change that each Put, Import and Copy makes.
	Relay sandbox.Relay
	// Changed, if set, hears of each change. It must not block.
	Changed func(sandbox.Change)
	// Failed, if set, hears that a commit has failed and the workspace is closed.
	Failed func(error)
}

// A Workspace implements sandbox.Workspace and sandbox.Tree.
type Workspace struct {
	opts       Options
	owner      sandbox.Owner
	committing chan struct{} // holds a token during a commit, and while there must be none
	// parent and top are set by Beside.
	parent *Workspace
	top    string

	// keeping is held while the machine's files change.
	keeping sync.Mutex

	mu        sync.Mutex
	pin       chunks.Handle // holds the head and every chunk made since
	files     tree.Root
	journal   tree.Entry   // always saved
	head      sandbox.Hash // without the journal
	version   uint64
	committed uint64
	diskBytes int64 // the size of the guest's disk
	unsaved   int
	timer     *time.Timer // set while a commit is due
	closed    error
}

// Open opens the workspace at head, and takes over pin, which must hold it.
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

// keep makes a txn's tree the current one, and has it committed soon. It needs w.mu.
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

// check lets a workspace that is over its quota shrink.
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

// Size is that of all its files now.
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

// Commit shares one commit among all who wait for it. If it fails the workspace
// closes, since what others have seen of it can no longer be kept. If ctx ends, the
// commit goes on.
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

// fail drops all that is not committed. It needs w.mu.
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

// Close refuses further changes, commits those made, and lets go of the chunks.
// Open files and exports go on.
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

// Restore makes an earlier root of the same store current. It holds the root,
// and then calls kept to learn that a record has kept it until now.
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
