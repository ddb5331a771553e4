// Package sandbar runs code and commands in Sandbar's sandboxes.
//
//	client, err := sandbar.New(sandbar.Config{})
//	box := client.GetSandbox("user-123", nil)
//	result, err := box.RunCode(ctx, sandbar.Run{Code: "6 * 7"})
//
// Code that throws, and a command that exits with 1, are results and not errors.
package sandbar

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// A Config says how to reach a cluster. Each field that is zero has a default.
type Config struct {
	// URLs are nodes of one cluster, nearest first. By default they come from SANDBAR_URL, which may list
	// several with commas. Without that variable, the node is http://127.0.0.1:7070.
	URLs []string
	// Token is SANDBAR_TOKEN by default.
	Token string
	// RetryFor is how long the client retries a request that is safe to repeat. It is 30 s by default.
	RetryFor time.Duration
	// HTTPClient must have no Timeout, which would end streams.
	HTTPClient *http.Client
}

// A Client and its handles are safe for concurrent use, and need no closing.
type Client struct{ cluster *cluster }

var sharedHTTP = &http.Client{Transport: &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
	ForceAttemptHTTP2:   true,
	TLSHandshakeTimeout: 10 * time.Second,
	MaxIdleConnsPerHost: 100,
	IdleConnTimeout:     30 * time.Second,
}}

// New checks the configuration and returns a client. It makes no request.
func New(cfg Config) (*Client, error) {
	c := &cluster{retryFor: cmp.Or(cfg.RetryFor, 30*time.Second)}
	token := strings.TrimSpace(cmp.Or(cfg.Token, os.Getenv("SANDBAR_TOKEN")))
	urls := cmp.Or(strings.Join(cfg.URLs, ","), os.Getenv("SANDBAR_URL"), "http://127.0.0.1:7070")
	for address := range strings.FieldsSeq(strings.ReplaceAll(urls, ",", " ")) {
		if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
			c.nodes = nil
			break
		}
		c.nodes = append(c.nodes, httpapi.Node{
			URL:        strings.TrimRight(address, "/"),
			Token:      token,
			HTTPClient: cmp.Or(cfg.HTTPClient, sharedHTTP),
		})
	}
	if len(c.nodes) == 0 {
		return nil, ErrInvalidRequest.errorf("the nodes are %q; give URLs such as http://127.0.0.1:7070", urls)
	}
	if token == "" || !isPrintableASCII(token) {
		return nil, ErrInvalidRequest.errorf(`set SANDBAR_TOKEN, or give a token; "sandbar dev" prints one`)
	}
	return &Client{c}, nil
}

// GetSandbox returns a handle, and makes no request. If spec is not nil, the handle's first request applies the spec,
// and the handle never creates the sandbox without the spec.
func (c *Client) GetSandbox(name string, spec *Spec) *Sandbox {
	return &Sandbox{&sandboxSender{cluster: c.cluster, name: name, spec: spec}}
}

// WithSandbox creates a sandbox with a random name, and destroys the sandbox once use has returned or panicked.
// If this program dies first, the cluster deletes the sandbox after an idle hour.
func (c *Client) WithSandbox(ctx context.Context, spec Spec, use func(*Sandbox) error) (err error) {
	spec.DeleteAfter = cmp.Or(spec.DeleteAfter, "1h")
	box := c.GetSandbox("temporary-"+strings.ToLower(rand.Text()), &spec)
	if _, err := box.Create(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Destroy(context.WithoutCancel(ctx))) }()
	return use(box)
}

// RunCode runs code without a sandbox, in an isolate or a VM that is then thrown away.
func (c *Client) RunCode(ctx context.Context, run OneShot, options ...Option) (*Result, error) {
	j := newJob(c.cluster, options)
	run.Bindings = j.bindingNames(run.Bindings)
	return j.run(ctx, httpapi.RunOnce(run), httpapi.RunOnceWithBindings(), run.TimeoutMs)
}

// ListSandboxes goes through the sandboxes that have all the given labels, in order of name.
func (c *Client) ListSandboxes(ctx context.Context, labels map[string]string) iter.Seq2[SandboxInfo, error] {
	var query httpapi.ListSandboxesQuery
	for key, value := range labels {
		query.Label = append(query.Label, key+"="+value)
	}
	return items[SandboxInfo](ctx, c.cluster, httpapi.ListSandboxes(query))
}

// ListLanguages returns the languages that a Run can name.
func (c *Client) ListLanguages(ctx context.Context) ([]Language, error) {
	return list[Language](ctx, c.cluster, httpapi.ListLanguages())
}

// SetSecret creates or replaces a secret. A Network's rules refer to the secret as ${secret:NAME}.
func (c *Client) SetSecret(ctx context.Context, name string, secret SecretRequest) (*Secret, error) {
	return call[Secret](ctx, c.cluster, request{Request: httpapi.SetSecret(name, secret)})
}

// DeleteSecret deletes a secret, and ends the requests that use the secret.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	return do(ctx, c.cluster, request{Request: httpapi.DeleteSecret(name)})
}
