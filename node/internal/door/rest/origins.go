package rest

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Origins are the web origins whose pages may use the API, beside the API's own origin.
type Origins []string

// ParseOrigins reads --allow-origin, and returns each origin in the form that browsers send. "*" allows all origins.
func ParseOrigins(given []string) (all Origins, _ error) {
	for _, text := range given {
		origin := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/")
		if origin == "" {
			continue
		}
		origin, valid := canonicalOrigin(origin)
		if !valid {
			return nil, fmt.Errorf("--allow-origin has %.80q; "+
				"give origins such as https://app.example.com or http://localhost:3000, or * for all", text)
		}
		all = append(all, origin)
	}
	return all, nil
}

// canonicalOrigin drops the scheme's default port, as a browser does.
func canonicalOrigin(origin string) (_ string, valid bool) {
	if origin == "*" {
		return origin, true
	}
	u, err := url.Parse(origin)
	if err != nil || u.Scheme == "" || u.Hostname() == "" {
		return "", false
	}
	if origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*") {
		return "", false
	}
	if u.Scheme == "http" && u.Port() == "80" || u.Scheme == "https" && u.Port() == "443" {
		return strings.TrimSuffix(origin, ":"+u.Port()), true
	}
	return origin, true
}

func (o Origins) allow(origin string) bool {
	return slices.Contains(o, origin) || slices.Contains(o, "*")
}

// Share adds the CORS headers that let the origins' pages use every door behind next.
func (o Origins) Share(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if !o.share(w, r) {
			next.ServeHTTP(w, r)
		}
	})
}

// share sets the CORS headers. If the request is a preflight, share also answers it.
func (o Origins) share(w http.ResponseWriter, r *http.Request) (answered bool) {
	header := w.Header()
	origin := r.Header.Get("Origin")
	if len(o) > 0 {
		header.Set("Vary", "Origin")
	}
	if origin == "" {
		return false
	}
	preflight := r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
	if !o.allow(origin) {
		if preflight {
			WriteProblem(w, foreign(origin))
		}
		return preflight
	}
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers", "*")
	if preflight {
		header.Set("Access-Control-Allow-Methods", "*")
		header.Set("Access-Control-Allow-Headers", "Authorization, *")
		header.Set("Access-Control-Max-Age", "600")
		w.WriteHeader(http.StatusNoContent)
	}
	return preflight
}

func foreign(origin string) error {
	return sandbox.Forbidden.Errorf("pages from %.100q may not use this node; add that to its --allow-origin", origin)
}
