// Package listener says where a request came from, before any door sees it.
package listener

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// RequestID is the header that names a request, in it and in its answer.
const RequestID = "X-Request-Id"

// Proxies are the addresses whose word about a client is taken.
type Proxies []netip.Prefix

// ParseProxies takes addresses and ranges.
func ParseProxies(given []string) (all Proxies, _ error) {
	for _, text := range given {
		prefix, err := netip.ParsePrefix(text)
		if address, notOne := netip.ParseAddr(text); notOne == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		all = append(all, prefix)
		if err != nil {
			return nil, fmt.Errorf(
				"--trusted-proxy has %.80q; give addresses or ranges, such as 127.0.0.1 or 10.0.0.0/8",
				text,
			)
		}
	}
	return all, nil
}

func (p Proxies) has(address netip.Addr) bool {
	return slices.ContainsFunc(p, func(prefix netip.Prefix) bool {
		return prefix.Contains(address.Unmap().WithZone(""))
	})
}

// client goes back from the nearest hop to the first that is no proxy. Whatever lies before that, the client may have
// made up.
func (p Proxies) client(r *http.Request) string {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	if !p.has(from.Addr()) {
		return r.RemoteAddr
	}
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")) {
		hop = strings.TrimSpace(hop)
		next, err := netip.ParseAddrPort(hop)
		if address, notBare := netip.ParseAddr(hop); notBare == nil {
			next = netip.AddrPortFrom(address, 0)
		} else if err != nil {
			break
		}
		from = netip.AddrPortFrom(next.Addr().WithZone(""), next.Port())
		if !p.has(from.Addr()) {
			break
		}
	}
	return from.String()
}

// Before gives each request its client's address, and an ID unless it has one that is fit for a log.
func (p Proxies) Before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(p) > 0 {
			r.RemoteAddr = p.client(r)
		}
		if id := r.Header.Get(RequestID); id == "" || len(id) > 128 || strings.ContainsFunc(id, func(c rune) bool {
			return c <= ' ' || c > '~'
		}) {
			r.Header[RequestID] = []string{rand.Text()}
		}
		next.ServeHTTP(w, r)
	})
}

// Answer repeats the ID in the answer, and once stopping ends, sends the client back to its balancer. A preview's
// answers are its sandbox's own, and go without.
func Answer(stopping context.Context, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()[RequestID] = r.Header[RequestID][:1]
		if stopping.Err() != nil {
			w.Header().Set("Connection", "close")
		}
		if r.Header.Get("Prefer") == sandbox.PreferProcessing {
			r = r.WithContext(sandbox.OnWaiting(r.Context(), func(why string) {
				w.Header().Set(sandbox.WaitingHeader, why)
				w.WriteHeader(http.StatusProcessing)
				w.Header().Del(sandbox.WaitingHeader)
			}))
		}
		next.ServeHTTP(w, r)
	})
}
