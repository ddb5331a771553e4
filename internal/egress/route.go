package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	dialTimeout = 20 * time.Second
	// nextAddressAfter is how long one address gets to answer before the next address is tried.
	nextAddressAfter = 3 * time.Second
)

func denied(v policy.Verdict) error {
	if v.Allowed {
		return nil
	}
	return sandbox.PolicyDenied.Errorf("%s", v.Reason)
}

func targetOf(method string, u *url.URL) (policy.Target, error) {
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil || port == 0 || u.Scheme != "http" && u.Scheme != "https" || u.Opaque != "" {
		return policy.Target{}, sandbox.Invalid.Errorf(
			"only URLs of http and https can be reached, at ports from 1 to 65535",
		)
	}
	host, _, err := policy.ParseHost(u.Hostname())
	if err != nil {
		return policy.Target{}, sandbox.Invalid.Errorf("%v", err)
	}
	return policy.Target{Host: host, Port: uint16(port), Method: method, Path: cmp.Or(u.EscapedPath(), "/")}, nil
}

// byName returns the verdict that can be reached without a DNS query.
func (g *Gate) byName(p policy.Policy, t policy.Target) policy.Verdict {
	if known := g.staticAddresses(t.Host); known != nil {
		t.Addr = known[0]
	}
	return p.Decide(t)
}

// A route is a verdict, with the addresses to which the verdict applies.
type route struct {
	policy.Verdict
	target    policy.Target
	addresses []netip.Addr
}

// route decides on a target. It looks the name up only if the name is allowed, and drops the addresses that are denied.
func (g *Gate) route(ctx context.Context, p policy.Policy, t policy.Target) (route, error) {
	r := route{Verdict: g.byName(p, t), target: t}
	if !r.Allowed || r.Rule != nil && r.Rule.Webhook != "" {
		return r, denied(r.Verdict)
	}
	found, err := g.resolve(ctx, t.Host)
	if err != nil {
		return r, unreachable(t, err)
	}
	var refusal policy.Verdict
	for _, t.Addr = range found {
		if v := p.Decide(t); !v.Allowed {
			refusal = v
		} else {
			r.addresses = append(r.addresses, t.Addr)
			if v.Inspect {
				r.Inspect = true
			}
		}
	}
	if len(r.addresses) == 0 {
		r.Verdict = refusal
	}
	return r, denied(r.Verdict)
}

// recheck returns the verdict that a route gets under the current policy.
func (g *Gate) recheck(p policy.Policy, r route) policy.Verdict {
	t := r.target
	now := g.byName(p, t)
	for _, t.Addr = range r.addresses {
		v := p.Decide(t)
		if !now.Allowed {
			break
		}
		now.Inspect = now.Inspect || v.Inspect
		if !v.Allowed {
			now = v
		}
	}
	return now
}

// checkAliases refuses a request that connects to one host and names another, in its Host header or its TLS handshake.
// A shared server would route such a request to the other host. The request passes only if both hosts are allowed, and
// no rule inspects or changes their requests.
func (g *Gate) checkAliases(p policy.Policy, r route, aliases ...string) error {
	for _, alias := range aliases {
		host, _, err := policy.ParseHost((&url.URL{Host: alias}).Hostname())
		if alias == "" || host == r.target.Host {
			continue
		}
		if err != nil {
			return sandbox.PolicyDenied.Errorf(
				"%v is denied, since the request gives a name for its host that is malformed",
				r.target,
			)
		}
		t := r.target
		if known := g.staticAddresses(t.Host); known != nil {
			t.Addr = known[0]
		}
		t.Host = host
		v := p.Decide(t)
		if !v.Allowed {
			return sandbox.PolicyDenied.Errorf(
				"the connection to %s asks for another host: %s",
				r.target.Host,
				v.Reason,
			)
		}
		if policy.Changes(r.Rule) || v.Inspect {
			return sandbox.PolicyDenied.Errorf(
				"%v is denied, since it asks for %s in its Host header or its TLS handshake, "+
					"and a rule looks inside the requests of one of those; use one name throughout",
				r.target,
				host,
			)
		}
	}
	return nil
}

// unreachable explains a failure to reach an upstream, without the node's own addresses.
func unreachable(t policy.Target, err error) error {
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		return public
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = failed.Err
	}
	return sandbox.Unreachable.Errorf("%v failed: %.300v", t, err)
}

func (g *Gate) dialAny(ctx context.Context, addresses []netip.Addr, port uint16) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	for i, addr := range addresses {
		limit := nextAddressAfter
		if i == len(addresses)-1 {
			limit = dialTimeout
		}
		one, cancel := context.WithTimeout(ctx, limit)
		conn, failure := g.cfg.dial(one, "tcp", netip.AddrPortFrom(addr, port).String())
		cancel()
		if failure == nil {
			return conn, nil
		}
		err = cmp.Or(err, failure)
	}
	return nil, err
}

// dial connects to one of a route's addresses, and to no other.
func (c *Client) dial(ctx context.Context, r route) (*upstream, error) {
	if err := c.Check(ctx); err != nil {
		return nil, err
	}
	conn, err := c.gate.dialAny(ctx, r.addresses, r.target.Port)
	if err != nil {
		return nil, err
	}
	return &upstream{conn, c, context.AfterFunc(c.ctx, func() { conn.Close() })}, nil
}

// An upstream is a connection to an outside server. It counts its bytes, and sends nothing while the node may not act
// for the client's sandbox.
type upstream struct {
	net.Conn
	client *Client
	unhook func() bool
}

func (u *upstream) Read(p []byte) (int, error) {
	n, err := u.Conn.Read(p)
	u.client.received.Add(int64(n))
	return n, err
}

func (u *upstream) Write(p []byte) (int, error) {
	if err := u.client.Check(u.client.ctx); err != nil {
		return 0, err
	}
	n, err := u.Conn.Write(p)
	u.client.sent.Add(int64(n))
	return n, err
}

func (u *upstream) Close() error {
	u.unhook()
	return u.Conn.Close()
}
