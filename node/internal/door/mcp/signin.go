package mcp

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
)

// metadataPath is where RFC 9728 has a client look for the provider that signs its user in.
const metadataPath = "/.well-known/oauth-protected-resource" + path

// asReached returns the URL of a path as the client has reached this node, which the metadata must repeat.
func asReached(r *http.Request, path string) string {
	reached := url.URL{Scheme: "http", Host: r.Host, Path: path}
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		reached.Scheme = "https"
	}
	return reached.String()
}

func serveMetadata(w http.ResponseWriter, r *http.Request, issuer string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store") // The answer repeats the request's headers.
	json.NewEncoder(w).Encode(map[string]any{
		"resource": asReached(r, path), "authorization_servers": []string{issuer},
		"bearer_methods_supported": []string{"header"},
	})
}

// pointToMetadata tells a client that gets status 401 where to find the metadata.
func pointToMetadata(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("WWW-Authenticate", fmt.Sprintf("Bearer resource_metadata=%q", asReached(r, metadataPath)))
}
