// Package listener prepares each HTTP request before any door sees it. It finds the client's address behind trusted
// proxies, and gives the request an ID.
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

// RequestID is the header that identifies a request. The response repeats the header.
const RequestID = "X-Request-Id"

const maxRequestID = 128

// Proxies are the addresses whose X-Forwarded-For header is trusted.
type Proxies []netip.Prefix

// ParseProxies reads the addresses and ranges of --trusted-proxy.
func ParseProxies(given []string) (all Proxies, _ error) {
	for _, text := range given {
		prefix, err := parseRange(text)
		if err != nil {
			const format = "--trusted-proxy has %.80q; give addresses or ranges, such as 127.0.0.1 or 10.0.0.0/8"
			return nil, fmt.Errorf(format, text)
		}
		all = append(all, prefix)
	}
	return all, nil
}

// parseRange reads a range, or an address as the range that has only that address.
func parseRange(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Prefix(address.BitLen())
	}
	return netip.ParsePrefix(text)
}

func (p Proxies) has(address netip.Addr) bool {
	return slices.ContainsFunc(p, func(prefix netip.Prefix) bool {
		return prefix.Contains(address.Unmap().WithZone(""))
	})
}

// client walks X-Forwarded-For backward, and returns the first hop that is not a trusted proxy. The client may have
// made up any hops before that one.
func (p Proxies) client(r *http.Request) string {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	if !p.has(from.Addr()) {
		return r.RemoteAddr
	}
	hops := strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")
	for _, text := range slices.Backward(hops) {
		hop, err := parseHop(strings.TrimSpace(text))
		if err != nil {
			break
		}
		from = netip.AddrPortFrom(hop.Addr().WithZone(""), hop.Port())
		if !p.has(from.Addr()) {
			break
		}
	}
	return from.String()
}

// parseHop reads an address, with or without a port.
func parseHop(text string) (netip.AddrPort, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(address, 0), nil
	}
	return netip.ParseAddrPort(text)
}

func isFitForLogs(id string) bool {
	unprintable := func(c rune) bool { return c <= ' ' || c > '~' }
	return id != "" && len(id) <= maxRequestID && !strings.ContainsFunc(id, unprintable)
}

// Before sets each request's RemoteAddr to the client's address. It gives the request a new ID, unless the client has
// sent an ID that is fit for a log.
func (p Proxies) Before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(p) > 0 {
			r.RemoteAddr = p.client(r)
		}
		if !isFitForLogs(r.Header.Get(RequestID)) {
			r.Header[RequestID] = []string{rand.Text()}
		}
		next.ServeHTTP(w, r)
	})
}

// Answer repeats the request's ID in the response, and sends "102 Processing" to a client that asks why it waits. Once
// stopping ends, Answer closes each connection after its response, so that the client goes back to its load balancer.
// Previews do not pass through Answer, since their responses belong to the sandbox.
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
