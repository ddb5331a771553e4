package node

import (
	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/certs"
)

// measure adds the metrics that are read at each scrape.
func (n *Node) measure(s *services, pool *isolates.Pool, guard *disk.Guard, tls *certs.Certs) {
	m := s.Ledger.Metrics
	m.Gauge("sandboxes_awake", "Sandboxes that are not asleep.", func() int64 {
		return int64(s.Host.AwakeCount())
	})
	m.Gauge("workers", "Worker processes that serve a namespace.", func() int64 {
		return int64(len(pool.Workers()))
	})
	m.Gauge("vms", "Guests that are running, warm ones included.", func() int64 {
		return int64(n.vms.Guests())
	})
	m.Gauge("vms_warm", "Guests that wait for a sandbox.", func() int64 { return int64(n.vms.Warm()) })
	m.Gauge(
		"vm_boot_milliseconds",
		"How long the last cold boot, for a base snapshot, took up to the end of its first command.",
		n.vms.LastBoot,
	)
	m.Gauge("memory_bytes", "Private memory of the node, those workers and the guests.", s.Host.MemoryUsed)
	m.Gauge("disk_free_bytes", "Disk space left for users' writes.", guard.Free)
	m.Counter("lease_lapses_total", "Times that the node's lease lapsed or was revoked.", n.registry.Lease.Lapses)
	m.Gauge("terminal_viewers", "Connections to terminal sessions through this node.", s.viewers.Count)
	m.Gauge("terminal_streams", "Streams of output that those share.", s.viewers.Relays)
	m.Gauge("memory_limit_bytes", "The memory above which sandboxes are put to sleep.", func() int64 {
		return n.memoryLimit
	})
	m.Gauge("disk_size_bytes", "The size of the file system that has the data directory.", guard.Size)
	m.Flag("disk_low", "1 while the node takes no new sandboxes for lack of space.", n.storage.Closed)
	m.Flag("ready", "1 while the node has its lease, and is not draining.", n.registry.Lease.Serving)
	m.Gauge(
		"backup_last_success_timestamp_seconds",
		"When a backup through this process last succeeded, or 0.",
		s.backups.Last,
	)
	if tls != nil {
		m.Gauge(
			"certificate_expiry_timestamp_seconds",
			"When the first of its certificates expires, or 0 while a name has none.",
			tls.Expiry,
		)
	}
	m.Cluster(n.registry.Members)
}
