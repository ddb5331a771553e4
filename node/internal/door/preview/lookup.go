package preview

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// maxLookups bounds what strangers who guess at host names can ask of the leader at once.
const maxLookups = 16

// A Lookup returns the sandbox of the ID in a preview's host name.
type Lookup func(ctx context.Context, id string) (sandbox.Key, error)

// Remembering caches what a Lookup has found. An entry never goes stale, since IDs are not reused.
func Remembering(find Lookup) Lookup {
	found, _ := lru.New[string, sandbox.Key](10_000)
	lookups := make(chan struct{}, maxLookups)
	return func(ctx context.Context, id string) (sandbox.Key, error) {
		if key, known := found.Get(id); known {
			return key, nil
		}
		select {
		case lookups <- struct{}{}:
			defer func() { <-lookups }()
		case <-ctx.Done():
			return sandbox.Key{}, context.Cause(ctx)
		}
		key, err := find(ctx, id)
		if err == nil {
			found.Add(id, key)
		}
		return key, err
	}
}
