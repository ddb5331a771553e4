package consensus

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Raft decides when to take a snapshot, and how much of the log to keep, by counting entries. But an entry can have
// anything from a few bytes to half a megabyte. This file bounds the log and the snapshots in bytes too.

const trimTick = 250 * time.Millisecond

// KeepSmall takes a snapshot whenever the log has grown by limit bytes, or the records have shrunk to half of their
// size in a snapshot that is still on the disk. It runs until ctx ends.
func (g *Group) KeepSmall(ctx context.Context, limit int64) {
	var written int64
	// kept has the size of the records in each snapshot on the disk. Raft also takes snapshots of its own accord, so
	// largest tracks the largest size that the records have had since this function's last snapshot.
	var kept [keptSnapshots]int64
	var largest int64
	sandbox.Every(ctx, trimTick, func() {
		var size int64
		g.Read(func(s *state.State) { _, size = s.RecordBytes("") })
		largest = max(largest, size)
		// A snapshot costs as many bytes as the records have, so the log may first grow by that many.
		grown := g.log.Written()-written > max(limit, size)
		shrunk := max(slices.Max(kept[:]), largest) > 2*size+1<<20
		if !grown && !shrunk {
			return
		}
		now := g.log.Written()
		// If Raft is busy or has nothing new, a later tick tries again.
		if g.trim(ctx, min(limit, max(size, 1<<20))/2) == nil {
			copy(kept[1:], kept[:])
			kept[0] = largest
			largest = size
			written = now
		}
	})
}

// trim takes a snapshot, and then drops all log entries except the latest that fit in keep bytes.
func (g *Group) trim(ctx context.Context, keep int64) error {
	g.open.RLock()
	defer g.open.RUnlock()
	if g.closed {
		return raft.ErrRaftShutdown
	}
	usual := g.ReloadableConfig()
	trailing, err := g.log.LatestWithin(keep, usual.TrailingLogs)
	if err != nil {
		return err
	}
	reduced := usual
	reduced.TrailingLogs = max(trailing, 1)
	if err := g.ReloadConfig(reduced); err != nil {
		return err
	}
	defer g.ReloadConfig(usual)
	if err := g.Snapshot().Error(); err != nil {
		return err
	}
	return g.log.Shrink(ctx)
}
