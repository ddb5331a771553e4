package state

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
)

const (
	// keyLife covers a run's queueing, its longest timeout and the keeping of its answer.
	keyLife = 30 * time.Minute
	// keyWeight is about how many bytes a key takes on each voter.
	keyWeight          = 250
	maxKeys            = 1_000_000
	maxKeysInNamespace = 500_000
)

// Keyed records that a request with an idempotency key has been taken up.
type Keyed struct {
	_         struct{} `cbor:",toarray"`
	Namespace string
	// Hash is of the key and what it is scoped to, and Request of the request.
	Hash, Request sandbox.Hash
	// Node holds a run's answer. Nonce marks the attempt that took the key; for a
	// creation it is the start of the sandbox's ID. Without a Nonce the key is free.
	Node, Nonce string
	Expires     int64 // Unix milliseconds
}

// keys holds them in order of expiry, replaced ones included.
type keys struct {
	byHash map[sandbox.Hash]*Keyed
	queue  []*Keyed
	counts map[string]int // of queue, by namespace
}

func newKeys() keys { return keys{byHash: map[sandbox.Hash]*Keyed{}, counts: map[string]int{}} }

func (ks *keys) put(k *Keyed) {
	ks.byHash[k.Hash] = k
	ks.queue = append(ks.queue, k)
	ks.counts[k.Namespace]++
}

func (ks *keys) expire(at time.Time) {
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

// check returns the entry that holds a key, or nil if there is room to take it.
func (ks *keys) check(k Keyed) (*Keyed, error) {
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
			keyLife,
			maxKeysInNamespace,
			maxKeys,
		)
	}
	return nil, nil
}

// AdmitKey refuses a command that takes a new idempotency key, if its namespace already has its share of the keys.
// Room is how many bytes all keys may take. They are counted apart from the records, so that a namespace with many
// records can still run code.
func (s *State) AdmitKey(c Command, room int64) error {
	k := c.TakeKey
	if c.Create != nil {
		k = c.Create.Keyed
	}
	if k == nil {
		return nil
	}
	if held := s.keys.byHash[k.Hash]; held != nil && held.Nonce != "" { // a retry takes none
		return nil
	}
	own := int64(s.keys.counts[k.Namespace])
	free := min(room/keyWeight, maxKeys) - int64(len(s.keys.queue))
	if share.Allows(own+1, free-1) {
		return nil
	}
	return sandbox.Overloaded.Errorf(
		"namespace %q has used its share of the cluster's idempotency keys in the last %v, "+
			"which is %d; try again, or use larger nodes",
		k.Namespace,
		keyLife,
		own,
	)
}

func (ks *keys) add(k Keyed, at time.Time) *Keyed {
	k.Expires = at.Add(keyLife).UnixMilli()
	ks.put(&k)
	return &k
}

func (ks *keys) take(k Keyed, at time.Time) Outcome {
	held, err := ks.check(k)
	if err != nil {
		return failure(err)
	}
	if held == nil {
		held = ks.add(k, at)
	}
	return Outcome{Keyed: held}
}

// free gives back the key of a request that never started.
func (ks *keys) free(k Keyed, at time.Time) {
	if held := ks.byHash[k.Hash]; held != nil && held.Nonce == k.Nonce {
		k.Nonce = ""
		ks.add(k, at)
	}
}
