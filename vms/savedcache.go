package vms

import (
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// cacheFor is within the hour in which a deleted sandbox's files are erased, since another
	// node may be the one to delete it.
	cacheFor  = 55 * time.Minute
	maxCached = 1024
)

// The savedCache keeps the directories of machines that were saved here, so that they wake without
// reading their chunks. It does not outlive the process.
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

// take returns the directory that a sandbox left with a save, if any, and removes its others.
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

// trim removes what is too old, and if the disk is short, the oldest of the rest.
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

// Forget removes what the node has kept of a sandbox that was deleted, or has gone elsewhere.
func (p *Pool) Forget(sandboxID string) { p.savedCache.take("", sandboxID) }
