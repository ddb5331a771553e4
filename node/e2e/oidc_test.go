package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"encoding/base64"
	"github.com/go-jose/go-jose/v4"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/zitadel/oidc/v3/example/server/exampleop"
	accounts "github.com/zitadel/oidc/v3/example/server/storage"
	"golang.org/x/oauth2"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

// A provider is ZITADEL's, with its own pages for signing in.
type provider struct {
	*httptest.Server
	t        *testing.T
	accounts *accounts.Storage
	handler  atomic.Value
	asked    atomic.Int64
}

const comeBack = "http://localhost/back"

func startProvider(t *testing.T) *provider {
	p := &provider{t: t}
	p.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.asked.Add(1)
		p.handler.Load().(http.Handler).ServeHTTP(w, r)
	}))
	t.Cleanup(p.Close)
	return p.withNewKey()
}

func (p *provider) withNewKey() *provider {
	users := filepath.Join(p.t.TempDir(), "users")
	os.WriteFile(
		users,
		[]byte(
			`{"u1": {"ID": "u1", "Username": "one", "Password": "p"}, "u|2": {"ID": "u|2", "Username": "two", `+
				`"Password": "p"}}`,
		),
		0o600,
	)
	store, _ := accounts.StoreFromFile(users)
	p.accounts = accounts.NewStorageWithClients(
		store,
		map[string]*accounts.Client{
			"sandbar": accounts.WebClient("sandbar", "s", comeBack),
			"wiki":    accounts.WebClient("wiki", "s", comeBack),
		},
	)
	p.handler.Store(exampleop.SetupServer(p.URL, p.accounts, nil, false))
	return p
}

// signIn goes through the authorisation code flow, and returns the ID token.
func (p *provider) signIn(application, user string) string {
	app := oauth2.Config{
		ClientID:     application,
		ClientSecret: "s",
		RedirectURL:  comeBack,
		Scopes:       []string{"openid"},
		Endpoint:     oauth2.Endpoint{AuthURL: p.URL + "/auth", TokenURL: p.URL + "/oauth/token"},
	}
	var code string
	browser := http.Client{CheckRedirect: func(r *http.Request, _ []*http.Request) error {
		code = r.URL.Query().Get("code")
		if code != "" {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	page, err := browser.Get(app.AuthCodeURL("state"))
	if err == nil {
		page.Body.Close()
		page, err = browser.PostForm(
			p.URL+"/login/username",
			url.Values{"id": {page.Request.URL.Query().Get("authRequestID")}, "username": {user}, "password": {"p"}},
		)
	}
	var issued *oauth2.Token
	if err == nil {
		page.Body.Close()
		issued, err = app.Exchange(p.t.Context(), code)
	}
	if err != nil {
		p.t.Fatal(err)
	}
	return issued.Extra("id_token").(string)
}

// sign is for the claims that its example has no way to set.
func (p *provider) sign(more map[string]any) string {
	key, _ := p.accounts.SigningKey(p.t.Context())
	return signed(
		p.t,
		jose.SigningKey{Algorithm: key.SignatureAlgorithm(), Key: jose.JSONWebKey{Key: key.Key(), KeyID: key.ID()}},
		p.URL,
		more,
	)
}

func signed(t *testing.T, key jose.SigningKey, issuer string, more map[string]any) string {
	signer, err := jose.NewSigner(key, nil)
	if err != nil {
		t.Fatal(err)
	}
	text, _ := jwt.Signed(signer).Claims(map[string]any{"iss": issuer, "aud": "sandbar", "sub": "s",
		"exp": time.Now().Add(time.Hour).Unix()}).Claims(more).Serialize()
	return text
}

// trusted has the manual's rules.
func (p *provider) trusted(cfg *node.Config) {
	page, _ := os.ReadFile("../../docs/guides/sign-in.md") // the example "sign-in-rules"
	_, rules, _ := strings.Cut(string(page), "\noidc-rules:\n")
	cfg.OIDCRules, _, _ = strings.Cut(rules, "```")
	cfg.OIDCIssuer = p.URL
	cfg.OIDCAudiences = []string{"other", "sandbar"}
}

func TestAJWTOpensItsUsersOwnSandboxOrANamespaceInARole(t *testing.T) {
	p := startProvider(t)
	c := newCluster(t, "eu1 us1", p.trusted)
	as := func(token string) rig.API { return rig.API{T: t, URL: c[0].URL, Token: token} }
	one := as(p.signIn("sandbar", "one"))
	two := as(p.signIn("sandbar", "two"))
	const metadata = "/.well-known/oauth-protected-resource/v1/mcp"
	expect(
		t,
		as("").Do(401, "POST /v1/mcp", "{}").Header.Get("WWW-Authenticate"),
		`resource_metadata="`+c[0].URL+metadata+`"`,
	)
	as("").Do(200, "GET "+metadata, "").Has("resource", c[0].URL+"/v1/mcp", "authorization_servers.0", p.URL)
	one.Run("user-u1", "6 * 7").Has("result", "42")
	two.Run("user-u|2", "1")
	for _, route := range []string{"GET S/user-u1", "POST S/user-u1/sleep", "GET /v1/tokens", "GET /debug/pprof/heap",
		"GET /v1/audit"} {
		two.Do(403, route, "")
	}
	one.Do(200, "GET /v1/sandboxes", "").Has("sandboxes.#", "1", "sandboxes.0.name", "user-u1")
	c[0].Do(200, "GET /v1/audit?namespace=users&sandbox=user-u1&limit=9", "").Has("events.1.actor", "oidc:u1")

	owner := as(p.sign(map[string]any{"groups": []string{"staff", "platform"}}))
	owner.Do(204, "PUT S/any/files?path=f", "x")
	owner.Do(200, "GET /v1/audit", "")
	owner.Do(403, "POST /v1/tokens", "{}")
	viewer := as(
		p.sign(map[string]any{"realm_access": map[string]any{"roles": []string{"support"}}, "org": "platform"}),
	)
	viewer.Do(200, "GET S/any/files?path=f", "").Is("x")
	viewer.Do(403, "POST S/any/run", `{"code": "1"}`)
	for _, org := range []any{nil, "", "default", "_shelf", []string{"a", "b"}} {
		as(p.sign(map[string]any{"realm_access": map[string]any{"roles": "support"}, "org": org})).
			Do(403, "GET /v1/sandboxes", "")
	}

	own, _ := ecdsa.GenerateKey(elliptic.P256(), nil)
	parts := strings.Split(one.Token, ".")
	asked := p.asked.Load()
	for token, why := range map[string]string{
		p.sign(map[string]any{"aud": "wiki"}):                "oidc-audience",
		p.sign(map[string]any{"iss": "https://other.test"}):  "oidc-issuer",
		p.sign(map[string]any{"exp": time.Now().Unix() - 1}): "expired",
		p.sign(map[string]any{"exp": nil}):                   "lacks exp",
		p.sign(map[string]any{"nbf": time.Now().Unix() +
			600}): "not valid yet",
		signed(t, jose.SigningKey{Algorithm: jose.ES256, Key: own}, p.URL,
			map[string]any{}): "not signed by",
		signed(t, jose.SigningKey{Algorithm: jose.HS256, Key: make([]byte, 32)}, p.URL, map[string]any{}): "public key",
		base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".":             "public key",
		parts[0] + "." + strings.Split(two.Token, ".")[1] + "." +
			parts[2]: "not signed by",
	} {
		for range 10 {
			expect(t, as(token).Do(401, "GET /v1/sandboxes", "").Get("detail"), why)
		}
	}
	if more := p.asked.Load() - asked; more > 8 {
		t.Errorf("the provider was asked %d times", more)
	}
	as(p.signIn("wiki", "one")).Do(401, "GET /v1/sandboxes", "")

	renewed := as(p.withNewKey().signIn("sandbar", "one"))
	rig.Eventually(t, "the new key", func() bool { return renewed.Try("GET S/user-u1", "").Status == 200 })
	one.Do(401, "GET S/user-u1", "")
	p.Close()
	renewed.Do(200, "GET S/user-u1", "")
	rig.API{T: t, URL: c[1].URL, Token: renewed.Token}.Do(503, "GET S/user-u1", "")
}

func TestRunsTicketsAndViewersEndWithTheirJWT(t *testing.T) {
	p := startProvider(t)
	c := newCluster(t, "eu1 us1", p.trusted)
	lasting := rig.API{T: t, URL: c[0].URL, Token: p.sign(map[string]any{})}
	lasting.Do(201, "PUT S/user-s", `{"region": "us1", "tier": "isolate"}`)
	lasting.Run("user-s", "1")
	brief := rig.API{T: t, URL: c[0].URL, Token: p.sign(map[string]any{"exp": time.Now().Unix() + 8})}
	path := "S/user-s/terminal?ticket=" + brief.Do(201, "POST S/user-s/tickets", "").Get("ticket")
	viewer := rig.API{T: t, URL: c[1].URL}.Attach(path)
	reply := brief.Try(
		"POST S/user-s/run",
		`{"code": "await new Promise(r => setTimeout(r, 1e6))", "timeoutMs": 600000}`,
		"Idempotency-Key",
		"outlives its caller",
	)
	expect(t, reply.Body, "expired")
	viewer.Ends()
	if _, refusal := (rig.API{T: t, URL: c[1].URL}).TryAttach(path); refusal.Status != 401 {
		t.Error(refusal)
	}
	lasting.Run("user-s", "2").Has("result", "2") // it would queue behind a run that had gone on
}
