package state

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
)

const (
	// keyLifetime covers a run's time in the queue, its longest timeout, and the time for which its answer is kept.
	keyLifetime = 30 * time.Minute
	// bytesPerKey is about how much memory an idempotency key takes on each voter.
	bytesPerKey        = 250
	maxKeys            = 1_000_000
	maxKeysInNamespace = 500_000
)

// An IdempotencyKey records that some node has accepted a request that carried an idempotency key.
type IdempotencyKey struct {
	_         struct{} `cbor:",toarray"`
	Namespace string
	// Hash is the hash of the key and its scope. Request is the hash of the request.
	Hash, Request sandbox.Hash
	// Node is the node that holds a run's answer. Nonce identifies the attempt that took the key; for a creation, the
	// sandbox's ID starts with it. A key without a Nonce is free.
	Node, Nonce string
	Expires     int64 // Unix milliseconds
}

// keyTable holds the idempotency keys. Its queue is in order of expiry, and includes entries that were replaced.
type keyTable struct {
	byHash map[sandbox.Hash]*IdempotencyKey
	queue  []*IdempotencyKey
	counts map[string]int // entries of queue, by namespace
}

func newKeyTable() keyTable {
	return keyTable{byHash: map[sandbox.Hash]*IdempotencyKey{}, counts: map[string]int{}}
}

func (ks *keyTable) put(k *IdempotencyKey) {
	ks.byHash[k.Hash] = k
	ks.queue = append(ks.queue, k)
	ks.counts[k.Namespace]++
}

func (ks *keyTable) expire(at time.Time) {
	for ; len(ks.queue) > 0 && ks.queue[0].Expires < at.UnixMilli(); ks.queue = ks.queue[1:] {
		k := ks.queue[0]
		if ks.byHash[k.Hash] == k {
			delete(ks.byHash, k.Hash)
		}
		ks.counts[k.Namespace]--
		if ks.counts[k.Namespace] == 0 {
			delete(ks.counts, k.Namespace)
		}
	}
}

// check returns the entry that already holds a key. It returns nil if the key is free and there is room to take it.
func (ks *keyTable) check(k IdempotencyKey) (*IdempotencyKey, error) {
	switch held := ks.byHash[k.Hash]; {
	case held != nil && held.Nonce != "" && held.Request != k.Request:
		return nil, sandbox.KeyReused.Errorf(
			"this Idempotency-Key was used for a different request; give each request its own",
		)
	case held != nil && held.Nonce != "":
		return held, nil
	case len(ks.queue) >= maxKeys || ks.counts[k.Namespace] >= maxKeysInNamespace:
		return nil, sandbox.Overloaded.Errorf(
			"too many idempotency keys were used in the last %v: the limit is %d in a namespace, and %d in all; "+
				"try again",
			keyLifetime,
			maxKeysInNamespace,
			maxKeys,
		)
	}
	return nil, nil
}

// AdmitKey refuses a command that takes a new idempotency key, if the namespace already has its share of the keys. Room
// is how many bytes all keys may take. Keys are counted apart from records, so that a namespace with many records can
// still run code.
func (s *State) AdmitKey(c Command, room int64) error {
	k := c.TakeKey
	if c.Create != nil {
		k = c.Create.IdempotencyKey
	}
	if k == nil {
		return nil
	}
	if held := s.keys.byHash[k.Hash]; held != nil && held.Nonce != "" {
		// A retry takes no new key.
		return nil
	}
	own := int64(s.keys.counts[k.Namespace])
	free := min(room/bytesPerKey, maxKeys) - int64(len(s.keys.queue))
	if share.Allows(own+1, free-1) {
		return nil
	}
	return sandbox.Overloaded.Errorf(
		"namespace %q has used its share of the cluster's idempotency keys in the last %v, "+
			"which is %d; try again, or use larger nodes",
		k.Namespace,
		keyLifetime,
		own,
	)
}

func (ks *keyTable) add(k IdempotencyKey, at time.Time) *IdempotencyKey {
	k.Expires = at.Add(keyLifetime).UnixMilli()
	ks.put(&k)
	return &k
}

func (ks *keyTable) take(k IdempotencyKey, at time.Time) Outcome {
	held, err := ks.check(k)
	if err != nil {
		return failure(err)
	}
	if held == nil {
		held = ks.add(k, at)
	}
	return Outcome{IdempotencyKey: held}
}

// free gives back the key of a request that never started.
func (ks *keyTable) free(k IdempotencyKey, at time.Time) {
	if held := ks.byHash[k.Hash]; held != nil && held.Nonce == k.Nonce {
		k.Nonce = ""
		ks.add(k, at)
	}
}
