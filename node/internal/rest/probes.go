package rest

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
)

// probeRoutes are for an operator's tools, and are not in the document.
func (d *door) probeRoutes(mux *http.ServeMux, stopping context.Context) {
	mux.Handle("GET /metrics", promhttp.HandlerFor(d.Metrics.Registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if stopping.Err() != nil || !d.Registry.Serving() {
			WriteProblem(
				w,
				sandbox.Unavailable.Errorf("the node is starting, draining or shutting down, or cannot reach a quorum"),
			)
			return
		}
		io.WriteString(w, "ok\n")
	})
	for name, serve := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile,
		"trace": pprof.Trace} {
		mux.HandleFunc("GET /debug/pprof/"+name, func(w http.ResponseWriter, r *http.Request) {
			principal, err := d.Tokens.Authenticate(r.Context(), auth.Bearer(r.Header))
			if err := cmp.Or(err, principal.May(auth.Admin, "")); err != nil {
				WriteProblem(w, err)
				return
			}
			serve(w, r)
		})
	}
}
