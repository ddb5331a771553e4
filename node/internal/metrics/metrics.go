// Package metrics holds a node's Prometheus metrics. No label names a tenant.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics are one node's.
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
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Namespace: "sandbar", Name: name, Help: help}
	}
	return &Metrics{
		Registry:      registry,
		Operations:    with.NewCounterVec(counter("operations_total", "Operations on sandboxes, by outcome: ok or an error's code."), []string{"action", "outcome"}),
		RunCPU:        with.NewCounter(counter("run_cpu_seconds_total", "Processor time used by runs.")),
		Automatic:     with.NewCounterVec(counter("automatic_actions_total", "Sleeps, restarts and deletions that the node made by itself."), []string{"action", "reason"}),
		Egress:        with.NewCounterVec(counter("egress_total", "Verdicts of the gate."), []string{"action", "outcome"}),
		AuditFailures: with.NewCounter(counter("audit_failures_total", "Events that could not be written to the audit log.")),
		Seconds: with.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: "sandbar", Name: "operation_seconds", Help: "How long operations took.", Buckets: prometheus.ExponentialBuckets(0.00025, 4, 10),
		}, []string{"action"}),
	}
}

// Gauge adds a value that is read at each scrape.
func (m *Metrics) Gauge(name, help string, read func() int64) {
	m.Registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Namespace: "sandbar", Name: name, Help: help}, func() float64 { return float64(read()) }))
}

// Counter adds a count that is read at each scrape.
func (m *Metrics) Counter(name, help string, read func() int64) {
	m.Registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{Namespace: "sandbar", Name: name, Help: help}, func() float64 { return float64(read()) }))
}
