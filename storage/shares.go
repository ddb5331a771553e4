package storage

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// This file divides the disk among namespaces. A census adds up the chunks that each namespace really has on this node.
// It therefore counts files outside the workspace, snapshots, saved memory and replicas, and it counts the chunks that
// forks share only once.

const (
	// While half of the disk is free, and at least plentyOfDisk, no namespace can be near its share.
	plentyOfDisk = 4 << 30
	// A new census is taken once the free space has changed by 1/censusAfterPart of itself.
	censusAfterPart = 32
	// After a census the node rests for this many times as long as the census took.
	censusRest = 10
)

// A census records how the disk was used at one moment.
type census struct {
	free int64
	// headroom is the space that the Raft log and its snapshots may still take.
	headroom int64
	// usage is everything that each namespace has on the disk. logs is the part of usage that is the audit log.
	usage, logs share.Usage
	// written and logged are copies of the ledgers in diskShares, taken as the census began.
	written, logged share.Usage
	// namespaces maps each store to its namespace, or to "" if no sandbox uses the store.
	namespaces map[string]string
	// partial says that the cluster could not be asked for some stores' namespaces.
	partial bool
}

type diskShares struct {
	// last is nil while the disk has plenty of room.
	last atomic.Pointer[census]
	// written counts the bytes that each namespace has added while a census existed, and logged counts those of them
	// that went to the audit log. Subtracting the census's copies gives the growth since that census.
	written, logged share.Ledger
	// temporary counts the bytes written to the temporary workspaces that are open.
	temporary share.Ledger
	logSizes  atomic.Pointer[func() share.Usage]
}

// CountLogs gives storage a function that reports each namespace's part of the Local workspace.
func (s *Storage) CountLogs(sizes func() share.Usage) { s.shares.logSizes.Store(&sizes) }

// keepCensus takes a census whenever the disk is short of space and its use has changed. It runs until ctx ends.
func (s *Storage) keepCensus(ctx context.Context) {
	for rest := time.Duration(0); sandbox.Await(ctx, sweepTick) && sandbox.Pause(ctx, rest); {
		rest = 0
		free := s.cfg.Guard.Free()
		last := s.shares.last.Load()
		if free > max(plentyOfDisk, s.cfg.Guard.Size()/2) {
			s.shares.last.Store(nil)
			continue
		}
		if last != nil && !last.partial && max(free-last.free, last.free-free) < max(free/censusAfterPart, 1<<20) {
			continue
		}
		began := time.Now()
		c := &census{free: free, written: s.shares.written.Usage(), logged: s.shares.logged.Usage()}
		sizes, err := s.db.Sizes()
		rest = censusRest * time.Since(began)
		if err == nil {
			s.fillCensus(ctx, c, sizes)
			s.shares.last.Store(c)
		}
	}
}

// fillCensus adds up the sizes of the stores by namespace.
func (s *Storage) fillCensus(ctx context.Context, c *census, sizes map[string]int64) {
	c.usage = s.shares.temporary.Usage()
	c.logs = share.Usage{}
	c.namespaces = map[string]string{}
	c.headroom = min(s.cfg.Guard.Size()/8, 256<<20)
	local := sizes[localStore]
	delete(sizes, localStore)
	delete(sizes, temporaryStore)
	c.partial = !s.findNamespaces(ctx, c, slices.Collect(maps.Keys(sizes)))
	for store, size := range sizes {
		c.usage[c.namespaces[store]] += size
	}
	if logSizes := s.shares.logSizes.Load(); logSizes != nil {
		// The logs report their sizes before compression, so scale them to what the local store really takes.
		logs := (*logSizes)()
		shrinkage := float64(local) / float64(max(logs.Total(), 1))
		for namespace, size := range logs {
			c.logs[namespace] = int64(float64(size) * shrinkage)
			c.usage[namespace] += c.logs[namespace]
		}
	}
}

// findNamespaces records the namespace of each store in a census, and reports whether it could learn them all.
func (s *Storage) findNamespaces(ctx context.Context, c *census, stores []string) bool {
	var known map[string]string
	if last := s.shares.last.Load(); last != nil {
		known = last.namespaces
	}
	var unknown []string
	for _, store := range stores {
		if namespace := known[store]; namespace != "" {
			c.namespaces[store] = namespace
		} else {
			unknown = append(unknown, store)
		}
	}
	for page := range slices.Chunk(unknown, 10_000) {
		found, err := s.cfg.Cluster.NamespacesOf(ctx, page)
		if err != nil {
			return false
		}
		maps.Copy(c.namespaces, found)
	}
	return true
}

// countWrite counts bytes that a namespace has added.
func (s *Storage) countWrite(namespace string, n int64) {
	if s.shares.last.Load() != nil {
		s.shares.written.Add(namespace, n)
	}
}

// Logged counts bytes that have been added to a namespace's audit log.
func (s *Storage) Logged(namespace string, n int64) {
	if s.shares.last.Load() != nil {
		s.shares.written.Add(namespace, n)
		s.shares.logged.Add(namespace, n)
	}
}

// fits reports whether a namespace may add n bytes, if it is allowed the given multiple of its share.
func (s *Storage) fits(namespace string, n, shares int64) bool {
	c := s.shares.last.Load()
	if c == nil {
		return true
	}
	written, _ := s.shares.written.Held(namespace)
	held := c.usage[namespace] + written - c.written[namespace]
	if c.free > plentyOfDisk && held+n < c.free {
		return true
	}
	free := s.cfg.Guard.Free()
	// The new bytes may have been compressed or deduplicated, so count no more than the disk has really lost.
	held = min(held, c.usage[namespace]+max(c.free-free, 0))
	// The Raft log and its snapshots can still grow, and must not take what was left for small namespaces.
	free -= min(held, c.headroom)
	return share.Allows(held+n, shares*(free-n))
}

// admit refuses n more bytes that would take a namespace past its share.
func (s *Storage) admit(namespace string, n int64) error {
	if s.fits(namespace, n, 1) {
		return nil
	}
	return sandbox.DiskFull.Errorf(
		"the node's disk is nearly full, and namespace %q has its share of it; confirmed files "+
			"are safe. Delete files, snapshots or sandboxes, or give the node more space",
		namespace,
	)
}

// admitReplica reports whether this node accepts a chunk from another node, and counts the chunk if so. The sender has
// already admitted the chunk, so this node allows twice the namespace's share.
func (s *Storage) admitReplica(namespace string, n int64) bool {
	fits := namespace == "" || s.fits(namespace, n, 2)
	if fits {
		s.countWrite(namespace, n)
	}
	return fits
}

// AdmitEvent refuses a request that would add to a namespace's audit log, if the namespace is past its share and the
// log is a significant part of its usage. A namespace whose files alone fill its share can therefore still run the code
// that removes them.
func (s *Storage) AdmitEvent(namespace string) error {
	c := s.shares.last.Load()
	if c == nil || s.fits(namespace, 0, 1) {
		return nil
	}
	logged, _ := s.shares.logged.Held(namespace)
	if log := c.logs[namespace] + logged - c.logged[namespace]; log <= max(c.usage[namespace]/16, 1<<20) {
		return nil
	}
	return sandbox.DiskFull.Errorf(
		"the node's disk is nearly full, and namespace %q has its share of it, in part as its "+
			`audit log; shorten its auditRetention, set its auditCode to "hash", or give the node more space`,
		namespace,
	)
}

// Short reports whether some namespace has used its share of the disk, or nearly all of it.
func (s *Storage) Short() bool {
	c := s.shares.last.Load()
	return c != nil && !share.Allows(c.usage[c.usage.Largest()], c.free/2)
}

// A shareHandle keeps a namespace's writes within its share of the disk.
type shareHandle struct {
	chunks.Handle
	s         *Storage
	namespace string
}

func (h shareHandle) Admit(n int64) error {
	if err := h.Handle.Admit(n); err != nil {
		return err
	}
	return h.s.admit(h.namespace, n)
}

func (h shareHandle) Put(c chunks.Chunk) (sandbox.Hash, error) {
	h.s.countWrite(h.namespace, int64(len(c.Data)))
	return h.Handle.Put(c)
}

func (h shareHandle) Another(hold ...sandbox.Hash) chunks.Handle {
	return shareHandle{h.Handle.Another(hold...), h.s, h.namespace}
}
