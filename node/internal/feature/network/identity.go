package network

import (
	"net/http"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
)

const keysPath = "/.well-known/jwks.json"

// identityRoutes publish the keys that verify a sandbox's identity, in the form that OpenID Connect's clients expect.
func identityRoutes(a *rest.API) {
	a.HandlePublic("GET /.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		issuer := a.Pipeline.Gate.Issuer()
		publish(w, map[string]any{
			"issuer":                                issuer,
			"jwks_uri":                              issuer + keysPath,
			"response_types_supported":              []string{"id_token"},
			"subject_types_supported":               []string{"public"},
			"id_token_signing_alg_values_supported": []any{keys.Algorithm},
			"claims_supported": strings.Fields(
				"iss sub aud iat exp jti namespace sandbox sandboxId",
			),
		})
	})
	a.HandlePublic("GET "+keysPath, func(w http.ResponseWriter, r *http.Request) {
		clusterKeys, err := a.Pipeline.Gate.Keys(r.Context())
		if err != nil {
			rest.WriteProblem(w, sandbox.Unavailable.Errorf("this node does not have the cluster's keys; try another"))
			return
		}
		publish(w, clusterKeys.Published())
	})
}

func publish(w http.ResponseWriter, document any) {
	w.Header().Set("Content-Type", rest.JSONType)
	w.Header().Set("Cache-Control", "max-age=300")
	rest.Encode(w, document)
}
