package egress

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"reflect"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/egress/mask"
	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// An exchange is one request on its way out.
type exchange struct {
	*flow
	route
	request *http.Request
	// hidden lists the credentials that were added, which the response must not reveal.
	hidden mask.Values
	// refused, if set, is called when the upstream server answers 401.
	refused func()
}

// Fetch makes an isolate's request, and decompresses the answer. It follows no redirect.
func (c *Client) Fetch(r *http.Request) (*http.Response, error) {
	r.Header.Del("Upgrade")
	if r.Header.Get("Accept-Encoding") != "identity" && r.Header.Get("Range") == "" {
		r.Header.Set("Accept-Encoding", "gzip")
	}
	response, err := c.send(r)
	if err == nil {
		// If the coding is unknown, the body and its header stay as they are.
		decode(response)
	}
	return response, err
}

// send sends a request to the host in its URL. Aliases are the other names that the client gave for that host.
func (c *Client) send(r *http.Request, aliases ...string) (_ *http.Response, err error) {
	t, err := targetOf(r.Method, r.URL)
	if err != nil || strings.EqualFold(r.Method, http.MethodConnect) {
		return nil, cmp.Or(
			err,
			sandbox.Invalid.Errorf("the gate is not a proxy that takes CONNECT; connect to the host itself"),
		)
	}
	// A query is left out of the log, since it may hold a credential of the sandbox's own.
	f, err := c.begin(
		r.Context(),
		"egress.request",
		fmt.Sprintf("%.20s %s://%s%.2000s", r.Method, r.URL.Scheme, r.URL.Host, r.URL.EscapedPath()),
	)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			f.cancel(err)
		}
	}()
	x := &exchange{flow: f}
	aliases = append(aliases, r.Host)
	x.route, err = c.gate.route(f.ctx, c.policy(), t)
	f.event.By = x.By
	if err == nil {
		err = f.checkAndWatch(func() error { return x.stillAllowed(r.URL.Scheme, aliases) })
	}
	x.prepare(r)
	if err == nil {
		err = x.addCredentials()
	}
	if f.record(err) != nil {
		return nil, err
	}
	response, err := x.roundTrip()
	if err == nil {
		err = x.maskResponse(response)
	}
	if err != nil {
		return nil, x.failure(err)
	}
	if response.StatusCode == http.StatusUnauthorized && x.refused != nil {
		x.refused()
	}
	return response, nil
}

func (x *exchange) stillAllowed(scheme string, aliases []string) error {
	g := x.client.gate
	p := x.client.policy()
	switch now := g.recheck(p, x.route); {
	case !now.Allowed:
		return denied(now)
	case policy.Changes(x.Rule) && !reflect.DeepEqual(x.Rule, now.Rule):
		return sandbox.PolicyDenied.Errorf(
			"%v was ended, since the rule that gave it credentials has changed",
			x.target,
		)
	}
	return cmp.Or(g.checkAliases(p, x.route, aliases...), x.mayAddCredentials(scheme))
}

// failure returns the error for a failed exchange. If credentials were added, it hides the original error, which may
// quote the response.
func (x *exchange) failure(err error) error {
	err = cmp.Or(context.Cause(x.ctx), err)
	if len(x.hidden) > 0 && !errors.As(err, new(*sandbox.Error)) {
		err = errors.New("the connection broke, or the answer was malformed")
	}
	return unreachable(x.target, err)
}

type routeKey struct{}

// prepare makes the outgoing copy of a request. The copy drops the values of the request's context, because an
// httptrace hook among them would pass 1xx responses to the guest unmasked.
func (x *exchange) prepare(r *http.Request) {
	out := r.Clone(context.WithValue(contextWithoutValues{x.ctx}, routeKey{}, x))
	out.Host = cmp.Or(r.Host, r.URL.Host)
	out.URL.User = nil
	out.RequestURI = ""
	out.Close = false
	// Only WebSocket upgrades pass, because any other protocol would escape the rules.
	upgrades := strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
	for name := range strings.FieldsSeq("Connection Upgrade Keep-Alive Proxy-Connection Proxy-Authorization " +
		"Http2-Settings Sandbar-Signature Sandbar-Url") {
		out.Header.Del(name)
	}
	if upgrades {
		out.Header["Connection"], out.Header["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
	}
	x.request = out
}

type contextWithoutValues struct{ context.Context }

func (contextWithoutValues) Value(any) any { return nil }

func (x *exchange) upgrades() bool { return x.request.Header["Upgrade"] != nil }

func (x *exchange) roundTrip() (*http.Response, error) {
	if x.Rule != nil && x.Rule.Webhook != "" {
		return x.sendToWebhook()
	}
	// The transport pools connections by the URL's host. The host is replaced by a hash of the allowed addresses, so a
	// request never reuses a connection to any other address.
	pool := sha256.Sum256(fmt.Append(nil, x.target.Host, x.target.Port, x.addresses, x.upgrades()))
	x.request.URL.Host = fmt.Sprintf("%x", pool[:16])
	return x.client.pool().RoundTrip(x.request)
}

func (c *Client) pool() *http.Transport {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.transport == nil {
		c.transport = newTransport(func(ctx context.Context, _ string, secure bool) (net.Conn, error) {
			x := ctx.Value(routeKey{}).(*exchange)
			ctx, release := sandbox.Within(ctx, c.ctx)
			defer release()
			conn, err := c.dial(ctx, x.route)
			if err != nil {
				return nil, unreachable(x.target, err)
			}
			if !secure {
				return conn, nil
			}
			secured, err := c.gate.secure(ctx, conn, x.target.Host, x.upgrades())
			if err != nil {
				return nil, unreachable(x.target, err)
			}
			return secured, nil
		})
	}
	return c.transport
}
