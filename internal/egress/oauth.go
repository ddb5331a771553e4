package egress

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/sandbar-edge/sandbar/internal/egress/mask"
	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	tokenTimeout = 30 * time.Second
	// A token is used for three quarters of its lifetime, and for no longer than maxTokenAge.
	maxTokenAge = time.Hour
	// askAgainAfter keeps a sandbox whose requests are refused from flooding the token's issuer.
	askAgainAfter = time.Second
)

// An accessToken is shared by the sandboxes of a namespace that use the same OAuth2 client.
type accessToken struct {
	// lock is a mutex whose wait can be cancelled. It guards the other fields.
	lock           chan struct{}
	value          string
	err            error
	asked, expires time.Time
}

func (x *exchange) accessToken() (string, error) {
	c := x.client
	o := x.Rule.OAuth2
	secret, err := c.openSecret(x.ctx, secretIn(o.ClientSecret), x.target.Host)
	if err != nil {
		return "", err
	}
	text, _ := json.Marshal([]any{c.Namespace, o, secret})
	key := sha256.Sum256(text)
	fresh := &accessToken{lock: make(chan struct{}, 1)}
	c.gate.tokens.ContainsOrAdd(string(key[:]), fresh)
	t, ok := c.gate.tokens.Get(string(key[:]))
	if !ok {
		t = fresh
	}
	select {
	case t.lock <- struct{}{}:
		defer func() { <-t.lock }()
	case <-x.ctx.Done():
		return "", x.failure(x.ctx.Err())
	}
	if time.Now().After(t.expires) {
		token, err := c.askForToken(x.ctx, o, secret)
		if x.ctx.Err() != nil {
			return "", x.failure(x.ctx.Err())
		}
		t.value, t.err, t.asked, t.expires = "", err, time.Now(), time.Now().Add(askAgainAfter)
		if err == nil {
			t.value, t.expires = token.AccessToken, t.asked.Add(maxTokenAge)
			if !token.Expiry.IsZero() {
				t.expires = t.asked.Add(min(time.Until(token.Expiry)/4*3, maxTokenAge))
			}
		}
	}
	if time.Since(t.asked) > askAgainAfter {
		x.refused = func() { c.gate.tokens.Remove(string(key[:])) }
	}
	return t.value, t.err
}

// askForToken gets an access token from the issuer. The sandbox never talks to the issuer, so the sandbox's network
// needs no rule for it. The namespace's limits still apply.
func (c *Client) askForToken(ctx context.Context, o *sandbox.OAuth2, secret string) (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	subject := c.Subject
	subject.Network = func() *sandbox.Network { return &sandbox.Network{Preset: sandbox.Open} }
	asker := c.gate.Client(ctx, subject)
	defer func() {
		sent, received := asker.Traffic()
		c.sent.Add(sent)
		c.received.Add(received)
	}()
	config := clientcredentials.Config{
		ClientID:       o.ClientID,
		ClientSecret:   secret,
		TokenURL:       o.TokenURL,
		Scopes:         o.Scopes,
		EndpointParams: url.Values{},
	}
	for name, value := range o.Params {
		config.EndpointParams.Set(name, value)
	}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{
		Transport:     roundTripper(func(r *http.Request) (*http.Response, error) { return asker.send(r) }),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}))
	u, _ := policy.ParseURL(o.TokenURL)
	// The issuer's response is not quoted, because it may repeat the secret in any encoding.
	if public, ok := errors.AsType[*sandbox.Error](err); ok && public.Code == sandbox.PolicyDenied {
		return nil, public.Code.Errorf("no OAuth2 token can be had: %s", public.Detail)
	}
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, sandbox.Unreachable.Errorf(
			"%s gave no OAuth2 token: status %d %.24q",
			u.Host,
			refusal.Response.StatusCode,
			mask.Values{secret}.Text(refusal.ErrorCode),
		)
	}
	if err != nil || !httpguts.ValidHeaderFieldValue(token.AccessToken) {
		return nil, sandbox.Unreachable.Errorf(
			"%s gave no OAuth2 token: it cannot be reached or verified, or its answer was malformed",
			u.Host,
		)
	}
	return token, nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (send roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return send(r) }
