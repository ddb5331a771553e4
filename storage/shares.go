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

// This file divides the disk among namespaces. A census adds up the chunks that each really has on this node, so it
// counts files outside the workspace, snapshots, saved memory and replicas, and counts what forks share only once.

const (
	// While half of the disk is free, and at least plentyOfDisk, no namespace can be near its share.
	plentyOfDisk = 4 << 30
	// A census is taken again once the free space has changed by this part of itself.
	censusAfterPart = 32
	// After a census the node rests for this many times as long as the census took.
	censusRest = 10
)

// A census is how the disk was used at one moment.
type census struct {
	free int64
	// headroom is what the node's own records may yet take.
	headroom int64
	// usage is all that each namespace has on the disk, and logs is the part of it that is the audit log.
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
	// written has all that each namespace has added to this node while there was a census, and logged the part of
	// that which went to its audit log. They cover the time since the last census.
	written, logged share.Ledger
	// temporary has what has been written to the temporary workspaces that are open.
	temporary share.Ledger
	logSizes  atomic.Pointer[func() share.Usage]
}

// CountLogs tells storage how large each namespace's part of the Local workspace is.
func (s *Storage) CountLogs(sizes func() share.Usage) { s.shares.logSizes.Store(&sizes) }

// keepCensus lasts until ctx ends.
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
	c.partial = !s.nameStores(ctx, c, slices.Collect(maps.Keys(sizes)))
	for store, size := range sizes {
		c.usage[c.namespaces[store]] += size
	}
	if logSizes := s.shares.logSizes.Load(); logSizes != nil {
		// Those are sizes before compression.
		logs := (*logSizes)()
		shrinkage := float64(local) / float64(max(logs.Total(), 1))
		for namespace, size := range logs {
			c.logs[namespace] = int64(float64(size) * shrinkage)
			c.usage[namespace] += c.logs[namespace]
		}
	}
}

// nameStores gives a census the namespace of each store, and reports whether it could learn them all.
func (s *Storage) nameStores(ctx context.Context, c *census, stores []string) bool {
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

// wrote counts bytes that a namespace has added.
func (s *Storage) wrote(namespace string, n int64) {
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

// fits reports whether a namespace may add n bytes, if it is allowed some multiple of its share.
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
	// What was written may have been compressed, or stored already.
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

// takeReplica reports whether a chunk may come from another node, and counts it if so. That node has admitted
// it already, so this one allows twice the share.
func (s *Storage) takeReplica(namespace string, n int64) bool {
	fits := namespace == "" || s.fits(namespace, n, 2)
	if fits {
		s.wrote(namespace, n)
	}
	return fits
}

// AdmitEvent refuses what would add to a namespace's audit log, once that has a real part in taking the namespace
// past its share. A namespace whose files have filled its share can thus still run the code that removes them.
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

// Short reports whether some namespace has its share of the disk, or nearly.
func (s *Storage) Short() bool {
	c := s.shares.last.Load()
	return c != nil && !share.Allows(c.usage[c.usage.Largest()], c.free/2)
}

// A shared handle keeps a namespace within its share.
type shared struct {
	chunks.Handle
	s         *Storage
	namespace string
}

func (h shared) Admit(n int64) error {
	if err := h.Handle.Admit(n); err != nil {
		return err
	}
	return h.s.admit(h.namespace, n)
}

func (h shared) Put(c chunks.Chunk) (sandbox.Hash, error) {
	h.s.wrote(h.namespace, int64(len(c.Data)))
	return h.Handle.Put(c)
}

func (h shared) Another(hold ...sandbox.Hash) chunks.Handle {
	return shared{h.Handle.Another(hold...), h.s, h.namespace}
}
