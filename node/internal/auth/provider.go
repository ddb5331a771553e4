package auth

import (
	"bytes"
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
	// keysFresh is how long a withdrawn key goes on working, as long as the provider can be reached.
	keysFresh = 10 * time.Minute
	// askEvery spaces the requests for keys, so that JWTs with made-up keys cannot flood the provider.
	askEvery   = 5 * time.Second
	askTimeout = 5 * time.Second
	maxJWT     = 32 << 10
)

// algorithms are those that use public keys. With a shared secret, any client of the provider could sign a JWT.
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

// A Provider signs users in with the JWTs of an OpenID Connect issuer. It fetches the issuer's keys when the first JWT
// comes, so a node can start while the issuer is down.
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

// NewProvider returns nil if none of the OIDC settings is given.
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

// protected reports whether a URL uses TLS or stays on this machine, so that nobody can alter its response.
func protected(text string) bool {
	u, err := url.Parse(text)
	if err != nil {
		return false
	}
	if u.Scheme == "http" {
		return u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	}
	return u.Scheme == "https" && u.Host != ""
}

func refuseJWT(why string, args ...any) error {
	return sandbox.Unauthorized.Errorf("the JWT "+why, args...)
}

func (p *Provider) signIn(ctx context.Context, text string) (Principal, error) {
	standard, payload, err := p.verify(ctx, text)
	if err != nil {
		return Principal{}, err
	}
	if err := p.checkClaims(standard); err != nil {
		return Principal{}, err
	}
	var all claims
	in := json.NewDecoder(bytes.NewReader(payload))
	in.UseNumber()
	in.Decode(&all) // The payload has been parsed once already.
	token, err := grant(p.rules, all)
	token.ID = fmt.Sprintf("oidc:%.255s", standard.Subject)
	token.ExpiresAt = standard.Expiry.Time().UTC()
	return Principal{Token: token, signedIn: true}, err
}

// verify checks a JWT's signature. It fetches the keys again if they are old, or if none of them fits.
func (p *Provider) verify(ctx context.Context, text string) (standard jwt.Claims, payload json.RawMessage, _ error) {
	parsed, err := jwt.ParseSigned(text[:min(len(text), maxJWT)], algorithms)
	if err != nil {
		return standard, nil, refuseJWT("is malformed, over 32 KiB, or not signed with a public key")
	}
	signed := func(key jose.JSONWebKey) bool {
		id := parsed.Headers[0].KeyID
		return (id == "" || id == key.KeyID) && parsed.Claims(key.Key, &standard, &payload) == nil
	}
	set := p.keys.Load()
	if set != nil && slices.ContainsFunc(set.keys, signed) && time.Since(set.at) <= keysFresh {
		return standard, payload, nil
	}
	set = p.refresh(ctx)
	if set == nil {
		return standard, nil, sandbox.Unavailable.Errorf(
			"the node cannot get the identity provider's keys, and its log says why; try again",
		)
	}
	if !slices.ContainsFunc(set.keys, signed) {
		return standard, nil, refuseJWT("is not signed by %s", p.issuer)
	}
	return standard, payload, nil
}

func (p *Provider) checkClaims(standard jwt.Claims) error {
	switch now := time.Now(); {
	case standard.Issuer != p.issuer:
		return refuseJWT("is from %.100q, and the node's oidc-issuer is %q", standard.Issuer, p.issuer)
	case !slices.ContainsFunc(p.audiences, standard.Audience.Contains):
		return refuseJWT("is not for this node's oidc-audience")
	case standard.Expiry == nil || !now.Before(standard.Expiry.Time()) || standard.Subject == "":
		return refuseJWT("has expired, or lacks exp or sub; sign in again")
	case now.Add(time.Minute).Before(standard.NotBefore.Time()):
		return refuseJWT("is not valid yet; check the clocks")
	}
	return nil
}

// refresh fetches the provider's keys. It returns the old keys if it asked too recently, or if it gets no answer.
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
			if was != nil { // The old keys count as fresh for another minute, so that few requests wait.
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
		// A key of an unknown kind is skipped, and does not spoil the others.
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
