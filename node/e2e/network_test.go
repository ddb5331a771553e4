package e2e

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

const (
	withToken = `"network": {"rules": [{"host": "api.test", "headers": {"Authorization": "Bearer ${secret:api}"}}]}`
	setToken  = `{"value": "` + token + `", "hosts": ["api.test"]}`
)

func startOutward(t *testing.T) (rig.API, *rig.Internet) {
	internet := rig.NewInternet(t)
	cfg := config(t.TempDir())
	outward(&cfg, internet)
	a, _ := launch(t, cfg)
	return a, internet
}

func fetching(host string, port int) string {
	return fmt.Sprintf("await (await fetch('https://%s:%d/')).text()", host, port)
}

func TestASandboxCannotRaiseItsNamespacesCeiling(t *testing.T) {
	admin, internet := startOutward(t)
	port := internet.Secure(http.HandlerFunc(echo))
	acme, _ := grant(admin, `{"namespace": "acme"}`)
	b := newBox(acme, t, "ana")
	b.gives(fetching("api.test", port), "!exception: denied by the sandbox's preset locked")
	b.do(200, "PATCH", "", `{"network": {"preset": "open"}}`)
	b.gives(fetching("api.test", port), `!exception: add "127.0.0.1" to the namespace's allowPrivate`)
	acme.Do(403, "PUT /v1/namespaces/acme", `{"allowPrivate": ["127.0.0.1"]}`)
	admin.Do(
		200,
		"PUT /v1/namespaces/acme",
		`{"allowPrivate": ["127.0.0.0/8"], "network": {"rules": [{"host": "api.test"}, {"cidr": "127.0.0.1", `+
			`"methods": ["HEAD"]}]}}`,
	)
	b.gives(fetching("api.test", port), `"HTTP/2.0 []"`)
	b.gives(fetching("other.test", port), "!exception: denied by the namespace's preset locked")
	b.gives(fmt.Sprintf("await fetch('%s/healthz', {method: 'HEAD'})", admin.URL), "!exception: the API of a node")
	once := func(host string) rig.Reply {
		return acme.Do(200, "POST /v1/run", cell(fetching(host, port), `"network": {"preset": "open"}`))
	}
	once("api.test").Has("result", "HTTP/2.0 []")
	expect(t, once("other.test").Get("error.message"), "the namespace's preset")
	acme.Do(200, "POST /v1/policy/check", `{"sandbox": "ana", "target": "https://other.test/"}`).
		Has("allowed", "false", "by", "the namespace's preset locked")
	acme.Do(200, "POST /v1/policy/check", `{"sandbox": "ana", "target": "api.test:5432"}`).
		Has("allowed", "true", "addresses.0", "127.0.0.1")

	own, _ := grant(admin, `{"namespace": "acme", "sandbox": "bo"}`)
	own.Do(403, "PUT S/bo", `{"network": {"preset": "open"}}`)
	own.Do(201, "PUT S/bo", "{}")
	for route, body := range map[string]string{
		"PATCH S/bo": `{"network": {"preset": "open"}}`, "POST /v1/run": cell("1", `"network": {"preset": "open"}`),
		"PUT /v1/secrets/api":    setToken,
		"DELETE /v1/secrets/api": "", "POST /v1/policy/check": `{"sandbox": "ana", "target": "a.test"}`,
		"GET /v1/usage": "", "GET /v1/audit/export?sandbox=ana": "",
	} {
		own.Do(403, route, body)
	}
	own.Do(204, "DELETE S/bo", "")
	acme.Do(201, "PUT S/bo", `{"network": {"rules": [{"host": "*", "action": "deny"}]}}`)
	own.Do(403, "DELETE S/bo", "")
	own.Do(403, "PATCH S/bo", `{"deleteAfter": "1s"}`)
	for body, want := range map[string]string{
		`{"network": {"rules": [{"hots": "a.test"}]}}`: "hots", `{"network": {"preset": "opne"}}`: "preset",
		`{` + withToken + `}`: `no secret \"api\"`,
		`{"network": {"rules": [{"host": "a.test", "ports": [0]}]}}`:      "ports",
		`{"network": {"rules": [{"host": "a.test", "action": "block"}]}}`: "action",
	} {
		expect(t, b.do(400, "PATCH", "", body).Body, want)
		expect(t, admin.Do(400, "PUT /v1/namespaces/acme", `{"defaultSpec": `+body+`}`).Body, want)
	}
	admin.Do(200, "PUT /v1/secrets/api", setToken)
	b.do(400, "PATCH", "", "{"+withToken+"}")
	acme.Do(200, "GET /v1/secrets", "").Has("secrets.#", "0")
}

func TestAChangeThroughAnyNodeEndsAFetchInProgress(t *testing.T) {
	internet := rig.NewInternet(t)
	c := newCluster(t, "eu1 eu2", func(cfg *node.Config) { outward(cfg, internet) })
	held := make(chan string, 1)
	port := internet.Secure(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		held <- r.Header.Get("Authorization")
		<-r.Context().Done()
	}))
	c[0].place("ana", "")
	for _, change := range [][3]string{
		{"PATCH S/ana", `{"network": {}}`, "the sandbox's preset locked"},
		{"DELETE /v1/secrets/api", "", `there is no secret "api"`},
		{"PUT /v1/namespaces/default", `{"network": {}}`, "the namespace's preset locked"},
	} {
		c[1].Do(200, "PUT /v1/secrets/api", setToken)
		c[1].Do(200, "PATCH S/ana", "{"+withToken+"}")
		ended := make(chan rig.Reply)
		go func() { ended <- c[1].Try("POST S/ana/run", cell(fetching("api.test", port))) }()
		expect(t, <-held, token)
		c[1].Try(change[0], change[1])
		expect(t, (<-ended).Get("error.message"), change[2])
	}
	c[0].Do(200, "PUT /v1/namespaces/default", "{}")
	c[0].Do(200, "POST S/ana/move", `{"node": "eu2"}`)
	box{
		c[0].API,
		"ana",
		"S/ana",
	}.gives(
		fetching("api.test", internet.Secure(demandToken(http.HandlerFunc(echo)))),
		`"HTTP/2.0 [`+masked+`]"`,
	)
	c[1].Do(200, "GET /.well-known/jwks.json", "").Is(c[0].Do(200, "GET /.well-known/jwks.json", "").Body)
}

func TestAStockLibraryVerifiesASandboxsIdentity(t *testing.T) {
	a, internet := startOutward(t)
	defer http.DefaultClient.CloseIdleConnections()
	provider, err := oidc.NewProvider(t.Context(), a.URL)
	if err != nil {
		t.Fatal(err)
	}
	seen := make(chan string, 1)
	port := internet.Secure(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Header.Get("Identity")
		io.WriteString(w, r.Header.Get("Identity"))
	}))
	b := newBox(
		a,
		t,
		"ana@example.com",
		`"network": {"rules": [{"host": "api.test", "headers": {"Identity": "${identity}"}}]}`,
	)
	b.gives("/^[*]+$/.test("+fetching("api.test", port)+")", "true")
	identity := <-seen
	verified, err := provider.Verifier(&oidc.Config{ClientID: "https://api.test"}).Verify(t.Context(), identity)
	var claims struct{ Namespace, Sandbox, SandboxID string }
	if err != nil || verified.Claims(&claims) != nil || verified.Subject != "default:ana@example.com" ||
		claims.SandboxID != b.do(200, "GET", "", "").Get("id") {
		t.Fatalf("%+v, %+v, %v", verified, claims, err)
	}
	for why, config := range map[string]*oidc.Config{
		"audience": {ClientID: "https://other.test"},
		"expired":  {ClientID: "https://api.test", Now: func() time.Time { return time.Now().Add(6 * time.Minute) }},
	} {
		_, err := provider.Verifier(config).Verify(t.Context(), identity)
		expect(t, fmt.Sprint(err), why)
	}
}

func TestSecretsOutlastARotationOfTheirKeyAndOpenWithNoOther(t *testing.T) {
	internet := rig.NewInternet(t)
	cfg := config(t.TempDir())
	outward(&cfg, internet)
	code := fetching("api.test", internet.Secure(demandToken(http.HandlerFunc(echo))))
	with := func(keys string, do func(box)) {
		t.Helper()
		cfg.SecretsKey, cfg.Log = keys, slog.New(slog.DiscardHandler)
		a, n := launch(t, cfg)
		do(box{a, "ana", "S/ana"})
		n.Close()
	}
	works := func(b box) {
		b.gives(code, `"HTTP/2.0 [`+masked+`]"`)
		b.Do(200, "PUT /v1/secrets/other", setToken) // which follows the node's own change to the keys
	}
	first := mesh.NewKey().Text()
	second := mesh.NewKey().Text()
	third := mesh.NewKey().Text()
	with("", func(b box) {
		expect(t, b.Do(200, "PUT /v1/secrets/api", setToken).Body, `"hosts":["api.test"]`)
		b.do(201, "PUT", "", "{"+withToken+"}")
	})
	with(first, works)
	with(second+","+first, works)
	with(third, func(b box) {
		b.gives(code, "!exception: start it with the SANDBAR_SECRETS_KEY")
		b.gives("6 * 7", "42")
	})
	with(second, works)
	with(third, func(b box) {
		b.Do(204, "DELETE /v1/secrets/api", "")
		b.Do(204, "DELETE /v1/secrets/other", "")
		rig.Eventually(t, "new keys", func() bool { return b.Try("PUT /v1/secrets/api", setToken).Status == 200 })
		works(b)
	})
	if found := hunt(t, cfg.DataDir, token, "api.test"); found[token] != nil || found["api.test"] == nil {
		t.Errorf("on disk: %v", found)
	}
}
