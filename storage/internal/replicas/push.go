package replicas

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/storage/internal/bucket"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// On pushService, a node sends another node lists of chunks. The receiver answers each list in order, once the chunks
// are synced, with the positions of the chunks that it could not store.
const pushService = "chunks.push"

// A pushedChunk is a chunk on its way to a replica.
type pushedChunk struct {
	Store     string `json:"store"`
	Namespace string `json:"namespace,omitempty"`
	chunks.Record
}

const (
	// Records above largeRecord bytes use a separate pipe, so that a small commit does not queue behind an upload.
	largeRecord = 32 << 10
	maxMessage  = 1 << 20
	// maxBacklog is how many bytes a replica may fall behind. Beyond it, the replica catches up later in a sweep.
	maxBacklog = 64 << 20
	// While one message is in flight, the next gathers chunks for pushPause.
	pushPause     = 3 * time.Millisecond
	answerTimeout = 5 * time.Second
)

type pipeKey struct {
	node  string
	large bool
}

// A pipe carries the chunks of every store to one node. The network's mutex guards it.
type pipe struct {
	queue   []*item
	flying  [][]*item
	backlog int
	changed chan struct{}
}

func (p *pipe) wake() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

func (n *Network) pushing() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.pipes {
		if p.backlog > 0 {
			return true
		}
	}
	return false
}

func (n *Network) push(node string, items []*item) {
	var refused []*item
	live := n.live(node)
	n.mu.Lock()
	for _, it := range items {
		key := pipeKey{node, len(it.Bytes) > largeRecord}
		p := n.pipes[key]
		if !live || n.ctx.Err() != nil || p != nil && p.backlog > maxBacklog {
			refused = append(refused, it)
			continue
		}
		if p == nil {
			p = &pipe{changed: make(chan struct{}, 1)}
			n.pipes[key] = p
			n.tasks.Go(func() { n.runPipe(key, p) })
		}
		p.queue = append(p.queue, it)
		p.backlog = p.backlog + len(it.Bytes)
		p.wake()
	}
	n.mu.Unlock()
	answer(refused, node, nil, false)
}

// answer tells items the result of a push. If stored is true, all were stored except those at the failed positions.
func answer(items []*item, by string, failed []int, stored bool) {
	for i, it := range items {
		it.answered(by, stored && !slices.Contains(failed, i))
	}
}

// runPipe runs a pipe until it fails or has been idle for long. It then reports the items left in it as not stored.
func (n *Network) runPipe(key pipeKey, p *pipe) {
	ctx, cancel := context.WithCancel(n.ctx)
	var reader sync.WaitGroup
	if s, err := n.Mesh.Open(ctx, key.node, mesh.Chunks, pushService); err == nil {
		reader.Go(func() {
			n.readAnswers(s, p)
			cancel()
		})
		n.writePipe(ctx, s, p)
		s.Close()
	}
	cancel()
	reader.Wait()
	n.mu.Lock()
	delete(n.pipes, key)
	left := append(slices.Concat(p.flying...), p.queue...)
	n.mu.Unlock()
	answer(left, key.node, nil, false)
}

func (n *Network) writePipe(ctx context.Context, s *mesh.Stream, p *pipe) {
	for sent := (time.Time{}); ; {
		var message []pushedChunk
		var paused <-chan time.Time
		n.mu.Lock()
		if wait := pushPause - time.Since(sent); len(p.flying) > 0 && wait > 0 && p.backlog < maxMessage {
			paused = time.After(wait)
		} else if len(p.queue) > 0 {
			for size := 0; len(message) < len(p.queue) &&
				size < maxMessage; size += len(message[len(message)-1].Bytes) {
				it := p.queue[len(message)]
				message = append(message, pushedChunk{it.link.store, it.link.namespace, it.Record})
			}
			if len(p.flying) == 0 {
				s.SetReadDeadline(time.Now().Add(answerTimeout))
			}
			p.flying = append(p.flying, slices.Clone(p.queue[:len(message)]))
			p.queue = slices.Delete(p.queue, 0, len(message))
		}
		n.mu.Unlock()
		if message != nil {
			sent = time.Now()
			if s.Send(message) != nil {
				return
			}
			continue
		}
		select {
		case <-p.changed:
		case <-paused:
		case <-ctx.Done():
			return
		}
	}
}

func (n *Network) readAnswers(s *mesh.Stream, p *pipe) {
	for {
		var failed []int
		if s.Receive(&failed) != nil {
			return
		}
		n.mu.Lock()
		if len(p.flying) == 0 {
			n.mu.Unlock()
			return
		}
		items := p.flying[0]
		p.flying = slices.Delete(p.flying, 0, 1)
		for _, it := range items {
			p.backlog -= len(it.Bytes)
		}
		if len(p.flying) > 0 {
			s.SetReadDeadline(time.Now().Add(answerTimeout))
		} else {
			// With nothing in flight, the deadline only closes an idle pipe.
			s.SetReadDeadline(time.Now().Add(time.Hour))
			p.wake()
		}
		n.mu.Unlock()
		answer(items, s.Peer, failed, true)
	}
}

// servePush receives chunks. It stores each message while the earlier messages are still being synced.
func (n *Network) servePush(_ context.Context, s *mesh.Stream) {
	answers := make(chan func() []int, 64)
	var answering sync.WaitGroup
	answering.Go(func() {
		for wait := range answers {
			s.Send(wait())
		}
	})
	for {
		var message []pushedChunk
		if s.Receive(&message) != nil {
			break
		}
		answers <- n.store(message)
	}
	close(answers)
	answering.Wait()
}

// store puts the chunks of a message. The function that it returns waits for their sync, and returns the positions of
// the chunks that failed.
func (n *Network) store(message []pushedChunk) func() []int {
	pins := map[string]*chunks.Pin{}
	bad := make([]bool, len(message))
	free := n.DB.Free()
	for i, p := range message {
		if pins[p.Store] == nil && storeName.MatchString(p.Store) {
			pins[p.Store] = n.DB.Pin(p.Store)
		}
		// Deleting a file writes directory chunks, so chunks with references may use part of the disk's reserve.
		free -= int64(len(p.Bytes))
		room := free >= 0 && n.Admits(p.Namespace, int64(len(p.Bytes))) || p.HasRefs && free >= -disk.Reserve/4
		bad[i] = pins[p.Store] == nil || !room || pins[p.Store].PutRecord(p.Record) != nil
	}
	var syncs sync.WaitGroup
	var unsynced sync.Map
	for store, pin := range pins {
		syncs.Go(func() {
			if pin.Sync() != nil {
				unsynced.Store(store, true)
			}
			pin.Release()
			n.Used(store)
		})
	}
	return func() (failed []int) {
		syncs.Wait()
		for i, p := range message {
			if _, lost := unsynced.Load(p.Store); lost || bad[i] {
				failed = append(failed, i)
			}
		}
		return failed
	}
}

// upload sends items to the bucket, in packs.
func (n *Network) upload(store string, items []*item) {
	for len(items) > 0 {
		var records []chunks.Record
		for size := 0; len(records) < len(items) &&
			size < bucket.PackBytes+maxMessage; size += len(records[len(records)-1].Bytes) {
			records = append(records, items[len(records)].Record)
		}
		pack := items[:len(records)]
		items = items[len(records):]
		n.spawn(func() {
			err := n.Bucket.Put(n.ctx, store, records)
			if err != nil && n.ctx.Err() == nil {
				n.Log.Warn("cannot write to the bucket", "store", store, "error", err)
			}
			answer(pack, n.BucketURL, nil, err == nil)
		})
	}
}
