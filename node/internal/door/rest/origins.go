package rest

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Origins are those whose pages may use the API, beside its own.
type Origins []string

// ParseOrigins takes them as people write them, and "*" for all.
func ParseOrigins(given []string) (all Origins, _ error) {
	for _, text := range given {
		origin := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/")
		u, err := url.Parse(origin)
		switch {
		case origin == "":
			continue
		case origin == "*":
		case err != nil || u.Scheme == "" || u.Hostname() == "" || origin != u.Scheme+"://"+u.Host ||
			strings.Contains(origin, "*"):
			return nil, fmt.Errorf(
				"--allow-origin has %.80q; give origins such as https://app.example.com or http://localhost:3000, "+
					"or * for all",
				text,
			)
			// which a browser leaves out
		case u.Scheme == "http" && u.Port() == "80" || u.Scheme == "https" && u.Port() == "443":
			origin = strings.TrimSuffix(origin, ":"+u.Port())
		}
		all = append(all, origin)
	}
	return all, nil
}

func (o Origins) allow(origin string) bool {
	return slices.Contains(o, origin) || slices.Contains(o, "*")
}

// Share lets their pages use every door behind it.
func (o Origins) Share(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if !o.share(w, r) {
			next.ServeHTTP(w, r)
		}
	})
}

// share tells a browser that a page may read the answer. It reports whether that is all that was asked.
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
