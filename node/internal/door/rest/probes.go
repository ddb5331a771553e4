package rest

import (
	"cmp"
	"io"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
)

// addProbes adds the routes for an operator's tools. They are not in the document.
func (a *API) addProbes() {
	p := a.Pipeline
	scrape := promhttp.HandlerFor(p.Ledger.Metrics.Registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
	a.HandlePublic("GET /metrics", scrape.ServeHTTP)
	a.HandlePublic("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "ok\n") })
	a.HandlePublic("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if a.Stopping.Err() != nil || !p.Registry.Lease.Serving() {
			WriteProblem(w, errNotReady)
			return
		}
		io.WriteString(w, "ok\n")
	})
	a.HandlePublic("GET /debug/pprof/", a.forAdmin(pprof.Index))
	a.HandlePublic("GET /debug/pprof/profile", a.forAdmin(pprof.Profile))
	a.HandlePublic("GET /debug/pprof/trace", a.forAdmin(pprof.Trace))
}

var errNotReady = sandbox.Unavailable.Errorf(
	"the node is starting, draining or shutting down, or cannot reach a quorum",
)

func (a *API) forAdmin(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		caller, err := a.Pipeline.Tokens.Identify(r, auth.Bearer(r.Header))
		if err := cmp.Or(err, caller.May(auth.Admin, "")); err != nil {
			WriteProblem(w, err)
			return
		}
		serve(w, r)
	}
}
