package placement

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// stockFresh is how long other nodes' writes may go unseen by a namespace's limit.
const stockFresh = time.Second

// stocks has a seenStock for each namespace with a limit.
type stocks struct{ sync.Map }

type seenStock struct {
	bytes int64
	at    time.Time
}

func (s *stocks) note(namespace string, stock *state.StorageUsage) {
	if stock != nil {
		s.Store(namespace, seenStock{stock.Bytes, time.Now()})
	}
}

func (s *stocks) get(namespace string) seenStock {
	value, _ := s.Load(namespace)
	seen, _ := value.(seenStock)
	return seen
}

// Stock returns what a sandbox stores and has stored; without a name, its namespace.
func (r *Registry) Stock(ctx context.Context, key sandbox.Key) (bytes int64, byteSeconds float64, _ error) {
	outcome, err := r.request(ctx, state.Command{StorageUsage: &key})
	if err != nil {
		return 0, 0, err
	}
	return outcome.StorageUsage.Bytes, outcome.StorageUsage.ByteSeconds, nil
}

// Stored returns the bytes of a namespace with a limit, as this node last heard of them.
func (r *Registry) Stored(namespace string) int64 { return r.stocks.get(namespace).bytes }

// RefreshStored hears of them again, unless it has just done so.
func (r *Registry) RefreshStored(ctx context.Context, namespace string) {
	if time.Since(r.stocks.get(namespace).at) > stockFresh {
		// without a quorum, no write succeeds
		outcome, _ := r.request(ctx, state.Command{StorageUsage: &sandbox.Key{Namespace: namespace}})
		r.stocks.note(namespace, outcome.StorageUsage)
	}
}
