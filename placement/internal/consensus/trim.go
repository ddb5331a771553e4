package consensus

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Raft takes snapshots and keeps entries by their number, and an entry can have anything from a few bytes to half a
// megabyte. This file keeps the log and the snapshots within bounds in bytes too.

const trimTick = 250 * time.Millisecond

// KeepSmall takes a snapshot whenever the log has grown by limit, or the records have shrunk to half of what a kept
// snapshot has. It lasts until ctx ends.
func (g *Group) KeepSmall(ctx context.Context, limit int64) {
	var written int64
	// kept has the weight of the records in each snapshot that is on the disk, and heaviest the most that they have
	// weighed since the last, since Raft takes snapshots of its own.
	var kept [keptSnapshots]int64
	var heaviest int64
	sandbox.Every(ctx, trimTick, func() {
		var weight int64
		g.Read(func(s *state.State) { _, weight = s.Weight("") })
		heaviest = max(heaviest, weight)
		// A snapshot costs as much as the records weigh, so the log may grow by as much first.
		grown := g.log.Written()-written > max(limit, weight)
		shrunk := max(slices.Max(kept[:]), heaviest) > 2*weight+1<<20
		if !grown && !shrunk {
			return
		}
		now := g.log.Written()
		// if Raft has nothing new or is busy, a later tick will do
		if g.trim(ctx, min(limit, max(weight, 1<<20))/2) == nil {
			copy(kept[1:], kept[:])
			kept[0] = heaviest
			heaviest = weight
			written = now
		}
	})
}

// trim takes a snapshot, and drops all but the latest entries that fit in some bytes.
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
