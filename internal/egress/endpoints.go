package egress

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// callType is the JWT type of a call's signature. It keeps an identity token, whose audience a rule can choose,
	// from being used as a signature.
	callType = "sandbar-call+jwt"
	// maxSignedBody bounds a body that is signed. The whole body is held in memory, to be hashed before it is sent.
	maxSignedBody = 8 << 20
	// These bound how many bodies larger than smallBody are held at once, for a namespace and for the node.
	maxSigningInNamespace, maxSigning, smallBody = 8, 32, 16 << 10
)

// dialEndpoint connects to one of the operator's servers. It allows private addresses, since the operator named the
// server.
func (g *Gate) dialEndpoint(ctx context.Context, address string, secure bool) (net.Conn, error) {
	name, port, _ := net.SplitHostPort(address)
	host, _, _ := policy.ParseHost(name)
	number, _ := strconv.ParseUint(port, 10, 16)
	addresses, err := g.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	conn, err := g.dialAny(ctx, addresses, uint16(number))
	if err != nil || !secure {
		return conn, err
	}
	return g.secure(ctx, conn, host, true)
}

// callEndpoint sends a request to an operator's URL, with a signature over its method, its body and the given claims.
func (c *Client) callEndpoint(
	r *http.Request,
	endpoint string,
	body []byte,
	claims map[string]any,
	hide func(string) string,
) (*http.Response, error) {
	claims["method"], claims["bodySha256"] = r.Method, fmt.Sprintf("%x", sha256.Sum256(body))
	signature, err := c.sign(r.Context(), callType, endpoint, claims)
	if err = cmp.Or(err, c.Check(r.Context())); err != nil {
		return nil, err
	}
	r.Header.Set("Sandbar-Signature", hide(signature))
	// The URL was validated when it was set.
	r.URL, _ = url.Parse(endpoint)
	r.Host = ""
	r.Body = http.NoBody
	r.ContentLength = int64(len(body))
	r.TransferEncoding = nil
	r.Trailer = nil
	if len(body) > 0 {
		r.Body = io.NopCloser(checkedBody{bytes.NewReader(body), c})
	}
	c.sent.Add(r.ContentLength)
	response, err := c.gate.endpoints.RoundTrip(r)
	if err != nil {
		// The error is replaced, so that the sandbox does not learn the endpoint's address.
		return nil, sandbox.Unreachable.Errorf("the operator's endpoint cannot be reached or verified")
	}
	if response.StatusCode != http.StatusSwitchingProtocols && response.Body != http.NoBody {
		response.Body = readCloser{io.TeeReader(response.Body, writerFunc(func(p []byte) (int, error) {
			c.received.Add(int64(len(p)))
			return len(p), nil
		})), response.Body}
	}
	return response, nil
}

// A checkedBody yields no bytes while the node may not act for the client's sandbox.
type checkedBody struct {
	from   io.Reader
	client *Client
}

func (b checkedBody) Read(p []byte) (int, error) {
	if err := b.client.Check(b.client.ctx); err != nil {
		return 0, err
	}
	return b.from.Read(p)
}

// sendToWebhook sends the request to the rule's webhook instead of its host, and returns the webhook's response.
func (x *exchange) sendToWebhook() (*http.Response, error) {
	r := x.request
	body, err := io.ReadAll(io.LimitReader(cmp.Or[io.Reader](r.Body, http.NoBody), smallBody))
	if len(body) == smallBody {
		for _, turns := range []chan struct{}{x.client.namespaceLimits().signing, x.client.gate.signing} {
			select {
			case turns <- struct{}{}:
				defer func() { <-turns }()
			case <-x.ctx.Done():
				return nil, x.ctx.Err()
			}
		}
		body, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(body), r.Body), maxSignedBody+1))
	}
	if err != nil {
		return nil, err
	}
	if len(body) > maxSignedBody {
		return nil, sandbox.TooLarge.Errorf(
			"%v goes to a webhook, which takes bodies of up to %d MiB",
			x.target,
			maxSignedBody>>20,
		)
	}
	original := r.URL.String()
	r.Header.Set("Sandbar-Url", original)
	r.Header.Del("Expect")
	endpoint := x.client.gate.cluster.Reach(x.client.Namespace).Webhooks[x.Rule.Webhook]
	return x.client.callEndpoint(r, endpoint, body, map[string]any{"url": original}, x.hide)
}

// Call sends a call of a binding to the operator's endpoint, and returns the call's result.
func (c *Client) Call(ctx context.Context, endpoint string, call sandbox.Call) (json.RawMessage, error) {
	body, _ := json.Marshal(call)
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "", nil)
	r.Header.Set("Content-Type", "application/json")
	x := &exchange{request: r}
	response, err := c.callEndpoint(r, endpoint, body, map[string]any{"binding": call.Binding}, x.hide)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	value, err := io.ReadAll(io.LimitReader(x.hidden.Reader(response.Body), sandbox.MaxCallBytes+1))
	value = bytes.TrimSpace(bytes.TrimPrefix(value, []byte("\ufeff")))
	switch {
	case err != nil:
		return nil, errors.New("its endpoint broke off")
	case response.StatusCode/100 != 2:
		return nil, fmt.Errorf("its endpoint answered %d: %.1000s", response.StatusCode, value)
	case len(value) > sandbox.MaxCallBytes || len(value) > 0 && !json.Valid(value):
		return nil, fmt.Errorf("its endpoint must answer with JSON of up to %d MiB", sandbox.MaxCallBytes>>20)
	}
	return value, nil
}
