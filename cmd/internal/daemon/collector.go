package daemon

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// paceCollector keeps a large heap from doubling between collections. Most of one is a
// voter's records, which are not garbage. GOGC turns this off.
func paceCollector(ctx context.Context) {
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
