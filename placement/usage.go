package placement

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// usageFreshFor is how long a namespace's storage limit may overlook the writes of other nodes.
const usageFreshFor = time.Second

// StorageUsage reports how many bytes sandboxes and namespaces store.
type StorageUsage struct {
	client *leaderClient
	// cache holds a cachedUsage for each namespace that has a storage limit.
	cache sync.Map
}

type cachedUsage struct {
	bytes int64
	at    time.Time
}

// note caches the usage from a command's outcome, if the outcome has any.
func (su *StorageUsage) note(namespace string, usage *state.StorageUsage) {
	if usage != nil {
		su.cache.Store(namespace, cachedUsage{usage.Bytes, time.Now()})
	}
}

func (su *StorageUsage) cached(namespace string) cachedUsage {
	value, _ := su.cache.Load(namespace)
	usage, _ := value.(cachedUsage)
	return usage
}

// Get asks the leader how many bytes a sandbox stores, and for the integral of that size over time. If the key has no
// name, the figures are for the whole namespace.
func (su *StorageUsage) Get(ctx context.Context, key sandbox.Key) (bytes int64, byteSeconds float64, _ error) {
	outcome, err := su.client.request(ctx, state.Command{StorageUsage: &key})
	if err != nil {
		return 0, 0, err
	}
	return outcome.StorageUsage.Bytes, outcome.StorageUsage.ByteSeconds, nil
}

// CachedBytes returns the last known size of a namespace that has a storage limit. It makes no call.
func (su *StorageUsage) CachedBytes(namespace string) int64 { return su.cached(namespace).bytes }

// Refresh updates the figure that CachedBytes returns, if the figure is older than usageFreshFor.
func (su *StorageUsage) Refresh(ctx context.Context, namespace string) {
	if time.Since(su.cached(namespace).at) > usageFreshFor {
		// An error can be ignored, because without a quorum no write succeeds either.
		outcome, _ := su.client.request(ctx, state.Command{StorageUsage: &sandbox.Key{Namespace: namespace}})
		su.note(namespace, outcome.StorageUsage)
	}
}
