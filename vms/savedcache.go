package vms

import (
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// cacheFor is less than the hour within which a deleted sandbox's files must be erased. Another node may delete the
	// sandbox without telling this one.
	cacheFor  = 55 * time.Minute
	maxCached = 1024
)

// A savedCache keeps the directories of machines that were saved on this node, so that they wake without reading their
// memory back from the tree. The cache is lost when the process ends.
type savedCache struct {
	mu    sync.Mutex
	saved []savedDir // oldest first
}

type savedDir struct {
	save, sandbox, dir string
	at                 time.Time
}

func (c *savedCache) put(save, sandbox, dir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.saved = append(c.saved, savedDir{save, sandbox, dir, time.Now()})
}

// take removes all of a sandbox's entries from the cache. It returns the directory of the given save, or "", and
// deletes the other directories.
func (c *savedCache) take(save, sandbox string) (dir string) {
	for _, entry := range c.extract(func(_ int, entry savedDir) bool { return entry.sandbox == sandbox }) {
		if entry.save == save {
			dir = entry.dir
		} else {
			os.RemoveAll(entry.dir)
		}
	}
	return dir
}

// trim deletes the entries that are too old or too many. If the disk is short of space, it also deletes the oldest
// entry.
func (c *savedCache) trim(short bool) {
	for _, entry := range c.extract(func(i int, entry savedDir) bool {
		return time.Since(entry.at) > cacheFor || i < len(c.saved)-maxCached || short && i == 0
	}) {
		os.RemoveAll(entry.dir)
	}
}

func (c *savedCache) extract(match func(int, savedDir) bool) (taken []savedDir) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, entry := range c.saved {
		if match(i, entry) {
			taken = append(taken, entry)
		}
	}
	c.saved = slices.DeleteFunc(c.saved, func(entry savedDir) bool { return slices.Contains(taken, entry) })
	return taken
}

// Forget deletes this node's cached copy of a sandbox's saved machine. Call it when the sandbox is deleted or moves.
func (p *Pool) Forget(sandboxID string) { p.savedCache.take("", sandboxID) }
