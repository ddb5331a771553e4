package workspace

import (
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// recentBlocks holds up to 32 MiB of the large chunks that guests have read. A kernel reads a block in several parts,
// and each read would otherwise decompress and verify the whole block. All stores can share the cache safely, because a
// caller can learn a hash only from a tree that contains the chunk.
var recentBlocks = sync.OnceValue(func() *lru.Cache[sandbox.Hash, chunks.Chunk] {
	// This fails only for a size below 1.
	cache, _ := lru.New[sandbox.Hash, chunks.Chunk](128)
	return cache
})

// leastCached is the size of the smallest block worth caching. A kernel reads a smaller file in one request.
const leastCached = 16 << 10

// cachedBlocks reads through recentBlocks.
type cachedBlocks struct{ tree.Chunks }

func (c cachedBlocks) Get(h sandbox.Hash) (chunks.Chunk, error) {
	if chunk, cached := recentBlocks().Get(h); cached {
		return chunk, nil
	}
	chunk, err := c.Chunks.Get(h)
	if err == nil && (len(chunk.Data) >= leastCached || len(chunk.Refs) > 0) {
		recentBlocks().Add(h, chunk)
	}
	return chunk, err
}
