package auth

import (
	"net"
	"net/http"

	"github.com/sandbar-edge/sandbar/node/internal/listener"
)

// A Caller is a principal that makes one request from one address.
type Caller struct {
	Principal
	Address, RequestID string
	// Trace is the traceparent that the caller sent, if any.
	Trace string
	// Ticket is set if the caller has shown a terminal's ticket in place of a token.
	Ticket *Ticket
}

// maxTraceparent is well above the 55 bytes that the header's present version takes.
const maxTraceparent = 128

// CallerOf returns the caller who made an HTTP request. A stranger, whose principal has no ID, is never traced.
func CallerOf(p Principal, r *http.Request) Caller {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	c := Caller{Principal: p, Address: address, RequestID: r.Header.Get(listener.RequestID)}
	trace := r.Header.Get("Traceparent")
	if p.ID != "" && len(trace) < maxTraceparent {
		c.Trace = trace
	}
	return c
}

// Identify returns the caller who made an HTTP request with a token. Every door that takes tokens starts here.
func (t *Tokens) Identify(r *http.Request, token string) (Caller, error) {
	principal, err := t.Authenticate(r.Context(), token)
	return CallerOf(principal, r), err
}
