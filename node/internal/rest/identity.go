package rest

import (
	"net/http"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// identityRoutes publish what verifies a sandbox's identity, to anyone.
func (d *door) identityRoutes(mux *http.ServeMux) {
	const keysPath = "/.well-known/jwks.json"
	publish := func(w http.ResponseWriter, document any) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "max-age=300")
		encode(w, document)
	}
	mux.HandleFunc("GET /.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		publish(w, map[string]any{
			"issuer":   d.Gate.Issuer(),
			"jwks_uri": d.Gate.Issuer() + keysPath,
			"response_types_supported": []string{
				"id_token",
			},
			"subject_types_supported":               []string{"public"},
			"id_token_signing_alg_values_supported": []any{keys.Algorithm},
			"claims_supported": []string{
				"iss",
				"sub",
				"aud",
				"iat",
				"exp",
				"jti",
				"namespace",
				"sandbox",
				"sandboxId",
			},
		})
	})
	mux.HandleFunc("GET "+keysPath, func(w http.ResponseWriter, r *http.Request) {
		if k, err := d.Gate.Keys(r.Context()); err != nil {
			WriteProblem(w, sandbox.Unavailable.Errorf("this node does not have the cluster's keys; try another"))
		} else {
			publish(w, k.Published())
		}
	})
}
