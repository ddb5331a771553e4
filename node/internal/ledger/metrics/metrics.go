// Package metrics holds a node's Prometheus metrics. No label names a tenant.
package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/sandbar-edge/sandbar/placement"
)

// Metrics are the counters and gauges of one node.
type Metrics struct {
	Registry      *prometheus.Registry
	Operations    *prometheus.CounterVec
	Seconds       *prometheus.HistogramVec
	RunCPU        prometheus.Counter
	Automatic     *prometheus.CounterVec
	Egress        *prometheus.CounterVec
	AuditFailures prometheus.Counter
}

// New returns metrics in a registry of their own.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	with := promauto.With(registry)
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Namespace: "sandbar", Name: name, Help: help}
	}
	return &Metrics{
		Registry: registry,
		Operations: with.NewCounterVec(
			counter("operations_total", "Operations on sandboxes, by outcome: ok or an error's code."),
			[]string{"action", "outcome"},
		),
		RunCPU: with.NewCounter(counter("run_cpu_seconds_total", "Processor time used by runs.")),
		Automatic: with.NewCounterVec(
			counter("automatic_actions_total", "Sleeps, restarts and deletions that the node made by itself."),
			[]string{"action", "reason"},
		),
		Egress: with.NewCounterVec(
			counter("egress_total", "Verdicts of the gate."),
			[]string{"action", "outcome"},
		),
		AuditFailures: with.NewCounter(
			counter("audit_failures_total", "Events that could not be written to the audit log."),
		),
		Seconds: with.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: "sandbar",
			Name:      "operation_seconds",
			Help:      "How long operations took.",
			Buckets:   prometheus.ExponentialBuckets(0.00025, 4, 10),
		}, []string{"action"}),
	}
}

// Gauge adds a value that is read at each scrape.
func (m *Metrics) Gauge(name, help string, read func() int64) {
	m.Registry.MustRegister(
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Namespace: "sandbar", Name: name, Help: help}, func() float64 {
			return float64(read())
		}),
	)
}

// Counter adds a count that is read at each scrape.
func (m *Metrics) Counter(name, help string, read func() int64) {
	m.Registry.MustRegister(
		prometheus.NewCounterFunc(prometheus.CounterOpts{Namespace: "sandbar", Name: name, Help: help}, func() float64 {
			return float64(read())
		}),
	)
}

// Flag adds a gauge that is 0 or 1.
func (m *Metrics) Flag(name, help string, read func() bool) {
	m.Gauge(name, help, func() int64 { return map[bool]int64{true: 1}[read()] })
}

// Cluster adds the node's build, and what the node knows of the other nodes. The cluster's status is read at most once
// a second, since anyone may scrape.
func (m *Metrics) Cluster(members *placement.Members) {
	var last atomic.Pointer[placement.Health]
	sometimes := &rate.Sometimes{Interval: time.Second}
	with := promauto.With(m.Registry)
	self := members.Self()
	health := func() *placement.Health {
		sometimes.Do(func() { last.Store(new(members.Health())) })
		return last.Load()
	}
	with.NewGauge(
		prometheus.GaugeOpts{
			Name:        "sandbar_build_info",
			Help:        "Always 1.",
			ConstLabels: prometheus.Labels{"release": self.Release, "node": self.Name, "region": self.Region},
		},
	).Set(
		1,
	)
	for status := range members.Health().Nodes {
		with.NewGaugeFunc(
			prometheus.GaugeOpts{
				Name:        "sandbar_cluster_nodes",
				Help:        "Members, as this node knows them.",
				ConstLabels: prometheus.Labels{"status": status},
			},
			func() float64 {
				return float64(health().Nodes[status])
			},
		)
	}
	m.Flag("cluster_leader", "1 on the leader.", func() bool { return health().Leads })
	m.Gauge("cluster_sandboxes", "On the leader: all sandboxes, awake or not.", func() int64 {
		return int64(health().Sandboxes)
	})
	m.Gauge(
		"cluster_under_replicated",
		"On the leader: sandboxes with fewer whole copies than they should have.",
		func() int64 {
			return int64(health().UnderReplicated)
		},
	)
	m.Gauge("cluster_voters", "On the leader: the nodes that vote.", func() int64 { return int64(health().Voters) })
	m.Gauge("cluster_voters_up", "On the leader: those of them that have a lease.", func() int64 {
		return int64(health().VotersUp)
	})
}
