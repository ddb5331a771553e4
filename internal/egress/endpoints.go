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
	// callType keeps an identity, whose audience a rule chooses, from passing for a signature.
	callType = "sandbar-call+jwt"
	// maxSignedBody is held whole, to be hashed before it is sent.
	maxSignedBody = 8 << 20
	// So many that are over smallBody are held at a time.
	maxSigningInNamespace, maxSigning, smallBody = 8, 32, 16 << 10
)

// dialEndpoint checks no address, since the operator has named the server.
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

// callEndpoint sends a request to an operator's URL, with a signature over its method, its body and some more.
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
	r.URL, _ = url.Parse(endpoint) // it was checked when it was set
	r.Host = ""
	r.Body = http.NoBody
	r.ContentLength = int64(len(body))
	r.TransferEncoding = nil
	r.Trailer = nil
	if len(body) > 0 {
		r.Body = io.NopCloser(checked{bytes.NewReader(body), c})
	}
	c.sent.Add(r.ContentLength)
	response, err := c.gate.endpoints.RoundTrip(r)
	if err != nil {
		// where it is, is not the sandbox's business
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

// A checked body gives nothing while the node may not act for its subject.
type checked struct {
	from   io.Reader
	client *Client
}

func (b checked) Read(p []byte) (int, error) {
	if err := b.client.Check(b.client.ctx); err != nil {
		return 0, err
	}
	return b.from.Read(p)
}

// handOver gives a request to a webhook, whose answer is the request's.
func (x *exchange) handOver() (*http.Response, error) {
	r := x.request
	body, err := io.ReadAll(io.LimitReader(cmp.Or[io.Reader](r.Body, http.NoBody), smallBody))
	if len(body) == smallBody {
		for _, turns := range []chan struct{}{x.client.allowance().signing, x.client.gate.signing} {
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

// Call makes a run's call of a binding at the operator's endpoint, and returns its value.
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
