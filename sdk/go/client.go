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
)

// A Config's zero fields have defaults.
type Config struct {
	// URLs are nodes of one cluster, nearest first. By default they are SANDBAR_URL, which may
	// have commas, or else http://127.0.0.1:7070.
	URLs []string
	// Token is SANDBAR_TOKEN by default.
	Token string
	// RetryFor is how long to go on trying what is safe to try again: 30 s by default.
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

// New checks the configuration, and makes no request.
func New(cfg Config) (*Client, error) {
	c := &cluster{
		token:    strings.TrimSpace(cmp.Or(cfg.Token, os.Getenv("SANDBAR_TOKEN"))),
		retryFor: cmp.Or(cfg.RetryFor, 30*time.Second),
		http:     cmp.Or(cfg.HTTPClient, sharedHTTP),
	}
	urls := cmp.Or(strings.Join(cfg.URLs, ","), os.Getenv("SANDBAR_URL"), "http://127.0.0.1:7070")
	for node := range strings.FieldsSeq(strings.ReplaceAll(urls, ",", " ")) {
		if u, err := url.Parse(node); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
			c.nodes = nil
			break
		}
		c.nodes = append(c.nodes, strings.TrimRight(node, "/"))
	}
	if len(c.nodes) == 0 {
		return nil, ErrInvalidRequest.errorf("the nodes are %q; give URLs such as http://127.0.0.1:7070", urls)
	}
	if c.token == "" || !printable(c.token) {
		return nil, ErrInvalidRequest.errorf(`set SANDBAR_TOKEN, or give a token; "sandbar dev" prints one`)
	}
	return &Client{c}, nil
}

// GetSandbox returns a handle at once. Its first request applies spec, if that is not nil, and
// nothing through it creates the sandbox without that.
func (c *Client) GetSandbox(name string, spec *Spec) *Sandbox {
	return &Sandbox{&place{cluster: c.cluster, name: name, spec: spec}}
}

// WithSandbox creates one with a random name, and destroys it once use has returned or panicked.
// Should this program die, it is deleted after an idle hour.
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
	j := newJob(c.cluster, "/v1/run", options)
	run.Bindings = j.granted(run.Bindings)
	return j.run(ctx, run, run.TimeoutMs)
}

// ListSandboxes goes through those that have all of some labels, by name.
func (c *Client) ListSandboxes(ctx context.Context, labels map[string]string) iter.Seq2[SandboxInfo, error] {
	query := url.Values{}
	for key, value := range labels {
		query.Add("label", key+"="+value)
	}
	return pages[SandboxInfo](ctx, c.cluster, "/v1/sandboxes", query, "sandboxes")
}

// ListLanguages returns those that a Run can have.
func (c *Client) ListLanguages(ctx context.Context) ([]Language, error) {
	return collect(pages[Language](ctx, c.cluster, "/v1/languages", url.Values{}, "languages"))
}

// SetSecret sets one, which a Network's rules then name as ${secret:NAME}.
func (c *Client) SetSecret(ctx context.Context, name string, secret SecretRequest) (*Secret, error) {
	return call[Secret](
		ctx,
		c.cluster,
		request{method: "PUT", path: "/v1/secrets/" + url.PathEscape(name), json: secret},
	)
}

// DeleteSecret also ends the requests that use it.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	return do(ctx, c.cluster, request{method: "DELETE", path: "/v1/secrets/" + url.PathEscape(name)})
}
