package auth

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// keysFresh is how long a key that the provider has withdrawn goes on working, while it can be reached.
	keysFresh = 10 * time.Minute
	// askEvery keeps strangers with made-up keys from having the provider flooded.
	askEvery   = 5 * time.Second
	askTimeout = 5 * time.Second
	maxJWT     = 32 << 10
)

// algorithms have public keys. With a shared secret, any client of the provider could sign.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256,
	jose.RS384,
	jose.RS512,
	jose.PS256,
	jose.PS384,
	jose.PS512,
	jose.ES256,
	jose.ES384,
	jose.ES512,
	jose.EdDSA,
}

// A Provider signs users in with the JWTs of an OpenID Connect issuer. It first asks that when one comes.
type Provider struct {
	issuer    string
	audiences []string
	rules     []rule
	log       *slog.Logger

	keys   atomic.Pointer[keySet]
	asking chan struct{} // guards asked
	asked  time.Time
}

type keySet struct {
	keys []jose.JSONWebKey
	at   time.Time
}

// NewProvider returns nil if nothing is given.
func NewProvider(issuer string, audiences []string, rules string, log *slog.Logger) (_ *Provider, err error) {
	p := &Provider{issuer: issuer, audiences: audiences, log: log, asking: make(chan struct{}, 1)}
	switch {
	case issuer+rules == "" && len(audiences) == 0:
		return nil, nil
	case !protected(issuer):
		return nil, fmt.Errorf(
			"--oidc-issuer is %.100q; give the https:// URL that the provider's JWTs have as iss",
			issuer,
		)
	case len(audiences) == 0 || slices.Contains(audiences, ""):
		return nil, errors.New(
			"--oidc-issuer needs --oidc-audience, or a JWT for any other application would sign in here",
		)
	}
	p.rules, err = parseRules(rules)
	return p, err
}

// protected reports whether nobody on the way can change what a URL answers.
func protected(text string) bool {
	u, err := url.Parse(text)
	return err == nil &&
		(u.Scheme == "https" && u.Host != "" ||
			u.Scheme == "http" && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()))
}

func (p *Provider) signIn(ctx context.Context, text string) (Principal, error) {
	refuse := func(why string, args ...any) (Principal, error) {
		return Principal{}, sandbox.Unauthorized.Errorf("the JWT "+why, args...)
	}
	parsed, err := jwt.ParseSigned(text[:min(len(text), maxJWT)], algorithms)
	if err != nil {
		return refuse("is malformed, over 32 KiB, or not signed with a public key")
	}
	var standard jwt.Claims
	var payload json.RawMessage
	verifies := func(set *keySet) bool {
		return set != nil && slices.ContainsFunc(set.keys, func(key jose.JSONWebKey) bool {
			return cmp.Or(parsed.Headers[0].KeyID, key.KeyID) == key.KeyID &&
				parsed.Claims(key.Key, &standard, &payload) == nil
		})
	}
	if set := p.keys.Load(); !verifies(set) || time.Since(set.at) > keysFresh {
		if set = p.refresh(ctx); set == nil {
			return Principal{}, sandbox.Unavailable.Errorf(
				"the node cannot get the identity provider's keys, and its log says why; try again",
			)
		}
		if !verifies(set) {
			return refuse("is not signed by %s", p.issuer)
		}
	}
	switch now := time.Now(); {
	case standard.Issuer != p.issuer:
		return refuse("is from %.100q, and the node's oidc-issuer is %q", standard.Issuer, p.issuer)
	case !slices.ContainsFunc(p.audiences, standard.Audience.Contains):
		return refuse("is not for this node's oidc-audience")
	case standard.Expiry == nil || !now.Before(standard.Expiry.Time()) || standard.Subject == "":
		return refuse("has expired, or lacks exp or sub; sign in again")
	case now.Add(time.Minute).Before(standard.NotBefore.Time()):
		return refuse("is not valid yet; check the clocks")
	}
	var all claims
	in := json.NewDecoder(bytes.NewReader(payload))
	in.UseNumber()
	in.Decode(&all) // it has been read once
	token, err := grant(p.rules, all)
	token.ID, token.ExpiresAt = fmt.Sprintf("oidc:%.255s", standard.Subject), standard.Expiry.Time().UTC()
	return Principal{Token: token, signedIn: true}, err
}

// refresh returns the keys that it had if it may not ask, or gets no answer.
func (p *Provider) refresh(ctx context.Context) *keySet {
	select {
	case p.asking <- struct{}{}:
		defer func() { <-p.asking }()
	case <-ctx.Done():
		return p.keys.Load()
	}
	if time.Since(p.asked) > askEvery {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
		defer cancel()
		keys, err := p.fetch(ctx)
		if was := p.keys.Load(); err == nil {
			p.keys.Store(&keySet{keys, time.Now()})
		} else {
			p.log.Error("cannot get the identity provider's keys", "issuer", p.issuer, "error", err)
			if was != nil { // so that few wait for the next try
				p.keys.Store(&keySet{was.keys, time.Now().Add(time.Minute - keysFresh)})
			}
		}
		p.asked = time.Now()
	}
	return p.keys.Load()
}

func (p *Provider) fetch(ctx context.Context) (keys []jose.JSONWebKey, _ error) {
	var found struct {
		Issuer string
		URL    string `json:"jwks_uri"`
		Keys   []json.RawMessage
	}
	if err := get(ctx, strings.TrimSuffix(p.issuer, "/")+"/.well-known/openid-configuration", &found); err != nil {
		return nil, err
	}
	if found.Issuer != p.issuer || !protected(found.URL) {
		return nil, fmt.Errorf(
			"it calls itself %.200q, with keys at %.200q; give --oidc-issuer exactly that, and use https",
			found.Issuer,
			found.URL,
		)
	}
	if err := get(ctx, found.URL, &found); err != nil {
		return nil, err
	}
	for _, text := range found.Keys {
		var key jose.JSONWebKey
		// one of an unknown kind spoils no other
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func get(ctx context.Context, address string, into any) error {
	request, err := http.NewRequestWithContext(ctx, "GET", address, nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", address, response.Status)
	}
	return json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(into)
}
