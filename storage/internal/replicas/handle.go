package replicas

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// readAhead is how many chunks one miss may fetch: 4 MiB of a file.
const readAhead = 16

// A handle is a pin that also sends new chunks to the replicas, and fetches missing chunks from them.
type handle struct {
	*chunks.Pin
	l        *Link
	version  uint64 // the version of the replicas when the handle was opened
	released sync.Once
	// siblings are the references of the last chunk read that had any. They guide the read-ahead.
	siblings atomic.Pointer[[]sandbox.Hash]
}

func (l *Link) open(hold ...sandbox.Hash) *handle {
	pin := l.n.DB.Pin(l.store, hold...)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handles++
	return &handle{Pin: pin, l: l, version: l.replicas.Version}
}

func (h *handle) Another(hold ...sandbox.Hash) chunks.Handle { return h.l.open(hold...) }

func (h *handle) Release() {
	h.released.Do(func() {
		l := h.l
		h.Pin.Release()
		l.n.Used(l.store)
		l.mu.Lock()
		defer l.mu.Unlock()
		if h.version != l.replicas.Version {
			l.oldHandles = l.oldHandles - 1
			l.commitsToResend = 2
		}
		l.handles--
		if l.handles == 0 {
			// With no handle open, nobody will commit the chunks that are left in the outbox.
			for _, it := range l.outbox {
				it.synced = true
			}
			l.n.unsynced.Add(-int64(l.bytes))
			l.outbox = nil
			l.bytes = 0
		}
	})
}

// Put sends a chunk to the replicas even if this node already has it, since the replicas may not.
func (h *handle) Put(c chunks.Chunk) (sandbox.Hash, error) {
	if _, alone := h.l.current(); alone {
		return h.Pin.Put(c)
	}
	r := c.Record()
	return r.Hash, h.PutRecord(r)
}

func (h *handle) PutRecord(r chunks.Record) error {
	err := h.Pin.PutRecord(r)
	if _, alone := h.l.current(); err == nil && !alone {
		h.l.enqueue(r)
	}
	return err
}

func (h *handle) Admit(n int64) error {
	if err := h.Pin.Admit(n); err != nil {
		return err
	}
	if err := h.l.Writable(); err != nil {
		return err
	}
	return h.l.throttle()
}

// Sync sends the outbox first, so that the replicas sync at the same time as this node.
func (h *handle) Sync() error {
	h.l.send()
	return h.Pin.Sync()
}

// Get reads a chunk. If this node's copy is missing or damaged, Get fetches the chunk and keeps it.
func (h *handle) Get(hash sandbox.Hash) (chunks.Chunk, error) {
	c, err := h.Pin.Get(hash)
	if errors.Is(err, sandbox.Corrupt) {
		c, err = h.fetch(hash, err)
	}
	if len(c.Refs) > 0 {
		h.siblings.Store(&c.Refs)
	}
	return c, err
}

func (h *handle) fetch(hash sandbox.Hash, lost error) (chunks.Chunk, error) {
	l := h.l
	wanted := []sandbox.Hash{hash}
	if damaged, _ := h.Has(hash); damaged {
		l.n.Damaged(l.store)
	}
	if siblings := h.siblings.Load(); siblings != nil && slices.Contains(*siblings, hash) {
		for _, next := range (*siblings)[slices.Index(*siblings, hash):] {
			if has, _ := h.Has(next); !has && len(wanted) < readAhead && !next.IsZero() &&
				!slices.Contains(wanted, next) {
				wanted = append(wanted, next)
			}
		}
	}
	for refreshed := false; ; refreshed = true {
		replicas, _ := l.current()
		from := sources{
			store:   l.store,
			catalog: l.catalog,
			nodes:   slices.Concat(replicas.Nodes, replicas.Former),
			lane:    mesh.Chunks,
		}
		records, err := l.n.fetch(l.n.ctx, from, wanted)
		if i := slices.IndexFunc(records, func(r chunks.Record) bool { return r.Hash == hash }); i >= 0 {
			// If the disk is full, the read still succeeds, and the chunks are not kept.
			l.n.keep(l.store, records)
			return chunks.Parse(hash, records[i].Bytes)
		}
		if !refreshed && l.catalog == nil {
			// The store may have moved to other replicas.
			l.replaceDownReplicas()
		}
		if now, _ := l.current(); now.Version == replicas.Version {
			return chunks.Chunk{}, cmp.Or(err, lost)
		}
	}
}
