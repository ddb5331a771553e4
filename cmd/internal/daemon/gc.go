package daemon

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// tuneGarbageCollector lowers the GC percentage as the heap grows, so that a large heap does not double between
// collections. Most of a large heap is a voter's records, which are not garbage. If GOGC is set, the function does
// nothing.
func tuneGarbageCollector(ctx context.Context) {
	const slack, leastPercent = 192 << 20, 40
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for tick, was := time.Tick(time.Second), 100; os.Getenv("GOGC") == ""; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		metrics.Read(live)
		if percent := int(min(100, max(leastPercent, 100*slack/(live[0].Value.Uint64()+1)))); percent != was {
			debug.SetGCPercent(percent)
			was = percent
		}
	}
}
