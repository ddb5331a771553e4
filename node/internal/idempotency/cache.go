package idempotency

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

const (
	keepFor = 10 * time.Minute
	// Past these limits, the oldest answers of a namespace or of the node are dropped early.
	maxBytesInNamespace = 64 << 20
	maxBytes            = 256 << 20
)

// A cache holds the answers of this node's requests, and an empty entry for each request that is still running.
type cache struct {
	mu         sync.Mutex
	entries    map[string]*entry // The key is the entry's nonce.
	namespaces map[string]*namespaceAnswers
	bytes      int
}

type entry struct {
	answer answer
	// nonce tells apart the requests that have the same idempotency key.
	nonce string
	// done is closed once answer, at and size are set.
	done chan struct{}
	at   time.Time
	size int
}

type namespaceAnswers struct {
	kept           []*entry // The oldest is first.
	bytes, running int
}

func newCache() *cache {
	return &cache{entries: map[string]*entry{}, namespaces: map[string]*namespaceAnswers{}}
}

// begin adds the entry of a request that is about to run. It enforces the namespace's maxRequests itself, since the
// pipeline stops counting a request whose caller has left.
func (c *cache) begin(key placement.IdempotencyKey, maxRequests int) (*entry, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ns := c.namespaces[key.Namespace]
	if ns == nil {
		ns = &namespaceAnswers{}
		c.namespaces[key.Namespace] = ns
	}
	if ns.running >= maxRequests {
		const format = "namespace %q has its limit of %d requests in progress; try again, or raise maxRequests"
		return nil, sandbox.Overloaded.Errorf(format, key.Namespace, maxRequests)
	}
	ns.running++
	e := &entry{nonce: key.Nonce, done: make(chan struct{})}
	c.entries[e.nonce] = e
	return e, nil
}

// finish sets an entry's answer, and drops old answers to stay within the limits.
func (c *cache) finish(key placement.IdempotencyKey, e *entry, kept answer) {
	e.answer = kept
	e.at = time.Now()
	e.size = kept.size()
	close(e.done)

	c.mu.Lock()
	defer c.mu.Unlock()
	ns := c.namespaces[key.Namespace]
	ns.kept = append(ns.kept, e)
	ns.running--
	ns.bytes += e.size
	c.bytes += e.size
	for ns.bytes > maxBytesInNamespace {
		c.dropOldest(ns)
	}
	for largest := ns; c.bytes > maxBytes; {
		for _, other := range c.namespaces {
			if other.bytes > largest.bytes {
				largest = other
			}
		}
		c.dropOldest(largest)
	}
}

func (c *cache) dropOldest(ns *namespaceAnswers) {
	e := ns.kept[0]
	ns.kept[0] = nil
	ns.kept = ns.kept[1:]
	ns.bytes -= e.size
	c.bytes -= e.size
	delete(c.entries, e.nonce)
}

// Expire drops the answers that have been kept long enough.
func (c *cache) Expire(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, ns := range c.namespaces {
		for len(ns.kept) > 0 && now.Sub(ns.kept[0].at) > keepFor {
			c.dropOldest(ns)
		}
		if len(ns.kept) == 0 && ns.running == 0 {
			delete(c.namespaces, name)
		}
	}
}

// await returns a request's answer, as soon as the request has ended.
func (c *cache) await(ctx context.Context, nonce string) (answer, error) {
	c.mu.Lock()
	e := c.entries[nonce]
	c.mu.Unlock()
	if e == nil {
		return answer{}, errLost
	}
	select {
	case <-e.done:
		return e.answer, nil
	case <-ctx.Done():
		return answer{}, context.Cause(ctx)
	}
}
