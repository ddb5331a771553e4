package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

func TestANewRootSealsEverySecretAndKeepsGuestsAuthorities(t *testing.T) {
	internet := rig.NewInternet(t)
	c, port := newCluster(t, "eu1 us1", func(cfg *node.Config) {
		outward(cfg, internet)
	}), internet.Secure(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+token)
	}))
	c[0].Do(200, "PUT /v1/secrets/api", setToken)
	c[1].Do(201, "PUT S/a", "{"+withToken+"}")
	open := func() (*keys.Keys, []byte) {
		ring, _ := c[1].Registry().Secrets.Keyring()
		for _, wrapped := range ring.Nodes {
			sealed, _ := c[1].Registry().Secrets.Get("default", "api")
			return keys.Unwrap(c[0].cfg.ClusterKey, wrapped.Copies[0]), sealed.Value
		}
		return nil, nil
	}
	leaked, _ := open()
	c[0].Do(200, "POST /v1/cluster/rotate-root", "").Has("secrets", "1")
	c[1].Run("a", fetching("api.test", port)).Has("result", "true")
	c[1].Close()
	c[1].start().Run("a", fetching("api.test", port)).Has("result", "true")
	now, _ := open()
	secret, _ := c[1].Registry().Secrets.Get("default", "api")
	before, _ := leaked.Authority("x")
	after, _ := now.Authority("x")
	if _, err := egress.Reseal(leaked, "default", secret); err == nil || now.ID == leaked.ID ||
		!bytes.Equal(before.PEM, after.PEM) {
		t.Error("the old root still opens the secret, or the authority has changed")
	}
	c[1].Do(200, "GET /.well-known/jwks.json", "").Has("keys.#", "1", "keys.0.kid", now.ID)
}

func TestANodeLowOnDiskTakesNoNewSandboxesAndServesItsOwn(t *testing.T) {
	c := newCluster(t, "eu1 us1")
	c[1].place("old", "x")
	shrink := func(m *member) {
		m.Close()
		m.cfg.MinFreeDiskMB = 1 << 40
		m.start()
		rig.Eventually(t, "the news", func() bool {
			return strings.Contains(m.Try("GET /metrics", "").Body, "\nsandbar_disk_low 1")
		})
	}
	shrink(c[1])
	c[1].Do(201, "PUT S/new", `{"region": "us1"}`).Has("node", "eu1")
	shrink(c[0])
	rig.Eventually(t, "a refusal", func() bool {
		defer c[0].Try("DELETE S/newer", "")
		return c[0].Try("POST S/newer/run", `{"code": "1"}`).Get("code") == "disk_full"
	})
	c[0].Do(200, "PUT S/old", "")
	c[0].Do(204, "PUT S/old/files?path=f", "still")
	c[0].Do(200, "POST /v1/run", `{"code": "1"}`).Has("result", "1")
}

func TestAnAddressThatCannotBeReachedIsNamedAndLeavesNoTrace(t *testing.T) {
	nowhere := func(cfg *node.Config) {
		deaf := rig.NewPort(t)
		t.Cleanup(func() { deaf.Close() })
		cfg.Advertise = deaf.LocalAddr().String()
	}
	c := newCluster(t, "eu1")
	hidden := members{members{}.another(t, "ap1", nowhere).start()}
	wrong := c.another(t, "us1", nowhere).begin()
	right := hidden.another(t, "ap2").begin()
	rig.Eventually(t, "refusals", func() bool { return wrong.Err() != nil && right.Err() != nil })
	expect(t, wrong.Err().Error(), "none reaches this one at "+wrong.cfg.Advertise, "--advertise")
	expect(t, right.Err().Error(), "ap1", hidden[0].cfg.Advertise, "correct its --advertise")
	c[0].Do(200, "GET /v1/cluster", "").Has("nodes.#", "1")
	wrong.Close()
	wrong.cfg.Advertise = ""
	wrong.start()
}

func TestMistakesInTheSettingsAreNamedBeforeAnythingStarts(t *testing.T) {
	text := filepath.Join(t.TempDir(), "text")
	os.WriteFile(text, []byte("no PEM"), 0o600)
	for why, change := range map[string]func(*node.Config){
		"--insecure-http if a proxy": func(cfg *node.Config) { cfg.Listen = ":0" },
		"--listen 203.0.113.1:1 may": func(cfg *node.Config) { cfg.Listen = "203.0.113.1:1" },
		"give an address and a port": func(cfg *node.Config) { cfg.Listen = "7070" },
		"--tls-cert: open none": func(cfg *node.Config) {
			cfg.TLSCerts = []string{"none"}
			cfg.TLSKeys = []string{text}
		},
		"without a passphrase": func(cfg *node.Config) {
			cfg.TLSCerts = []string{text}
			cfg.TLSKeys = []string{text}
		},
		"one key for each certificate": func(cfg *node.Config) { cfg.TLSCerts = []string{text} },
		"add --acme-dns-hook":          func(cfg *node.Config) { cfg.ACMEDomains = []string{"*.a.test"} },
		"--acme-domain has":            func(cfg *node.Config) { cfg.ACMEDomains = []string{"https://a.test"} },
		"without --acme-domain":        func(cfg *node.Config) { cfg.ACMEEmail = "a@a.test" },
		"--trusted-proxy has":          func(cfg *node.Config) { cfg.TrustedProxies = []string{"proxy"} },
		"https:// URL":                 func(cfg *node.Config) { cfg.OIDCIssuer = "http://login.test" },
		"needs --oidc-audience":        func(cfg *node.Config) { cfg.OIDCIssuer = "https://login.test" },
		"--otlp-endpoint takes":        func(cfg *node.Config) { cfg.OTLPEndpoint = "localhost:4318" },
		"--trace-ratio is":             func(cfg *node.Config) { cfg.TraceRatio = 10 },
		"--egress-resolve":             func(cfg *node.Config) { cfg.EgressResolve = []string{"a"} },
		"--vm-driver is":               func(cfg *node.Config) { cfg.VMDriver = "xen" },
		"from which 10.0.0.1:1 cannot": func(cfg *node.Config) {
			cfg.ClusterKey = mesh.NewKey().Text()
			cfg.PeerListen = "127.0.0.1:0"
			cfg.Join = []string{"10.0.0.1:1"}
		},
	} {
		cfg := config(filepath.Join(t.TempDir(), "data"))
		change(&cfg)
		if err := cfg.Check(); !strings.Contains(fmt.Sprint(err), why) {
			t.Errorf("%v, want %q", err, why)
		} else if _, again := node.Start(t.Context(), cfg); fmt.Sprint(again) != err.Error() {
			t.Error(again)
		} else if _, err := os.Stat(cfg.DataDir); err == nil {
			t.Error("the data directory was made")
		}
	}
	for _, listen := range []string{"10.0.0.1:1", "100.64.0.1:1", "[fdaa::1]:1", "localhost:1"} {
		cfg := config(t.TempDir())
		cfg.Listen = listen
		if cfg.Check() != nil {
			t.Error(cfg.Check())
		}
	}
	cfg := config(t.TempDir())
	cfg.Listen = strings.TrimPrefix(start(t).URL, "http://")
	_, err := node.Start(t.Context(), cfg)
	expect(t, fmt.Sprint(err), cfg.Listen, "already in use", "--listen")
}

func TestANodeServesOnForItsBalancerAfterItHasCeasedToBeReady(t *testing.T) {
	cfg := config(t.TempDir())
	cfg.ShutdownDelay = time.Hour
	a, n := launch(t, cfg)
	closed := make(chan error)
	go func() { closed <- n.Close() }()
	rig.Eventually(t, "the node not to be ready", func() bool { return a.Try("GET /readyz", "").Status == 503 })
	if response, err := a.Open("PUT S/a/files?path=f", strings.NewReader("x")); err != nil ||
		response.StatusCode != 204 || !response.Close {
		t.Error(response, err)
	}
	n.Registry().Abandon() // This cuts the hour short.
	<-closed
}

func TestKitsApplyThroughANodeThatIsNotTheOwner(t *testing.T) {
	c := newCluster(t, "eu1 us1")
	c[1].place("a", "x")
	c[0].Do(200, "POST S/a/kits", `{"kits": [{"name": "k", "files": [{"path": "f", "content": "kit"}]}]}`).
		Has("changed", "true")
	c[0].holds("a", "kit")
}

func TestCertificatesAreChosenByNameAndReadAgain(t *testing.T) {
	dir := t.TempDir()
	cfg := config(t.TempDir())
	authority, _ := keys.New().Authority("test")
	issue := func(file, host string) *tls.Certificate {
		cert, _ := authority.Leaf(host)
		key, _ := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
		text := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})) +
			string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
		os.WriteFile(filepath.Join(dir, file), []byte("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")), 0o600)
		return cert
	}
	api := issue("api", "api.test")
	previews := issue("previews", "*.previews.test")
	cfg.TLSCerts = []string{dir + "/api", dir + "/previews"}
	cfg.PreviewDomain = "previews.test"
	cfg.TLSKeys = cfg.TLSCerts
	a, n := launch(t, cfg)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.PEM)
	answers := func(host string, want *tls.Certificate) (string, bool) {
		client := http.Client{
			Transport: &http.Transport{
				DisableKeepAlives: true,
				TLSClientConfig:   &tls.Config{RootCAs: roots},
				DialContext: func(context.Context, string, string) (net.Conn, error) {
					return net.Dial("tcp", n.Addr().String())
				},
			},
		}
		response, err := client.Get("https://" + host + "/metrics")
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body), bytes.Equal(response.TLS.PeerCertificates[0].Raw, want.Certificate[0])
	}
	if body, right := answers("80-abc.previews.test", previews); !right || !strings.Contains(body, "preview") {
		t.Error(body)
	} else if body, right := answers("api.test", api); !right ||
		!strings.Contains(body, "sandbar_certificate_expiry_timestamp_seconds 1.") {
		t.Error(body)
	}
	a.Do(400, "GET /healthz", "") // without TLS
	os.WriteFile(dir+"/previews", []byte("half of one"), 0o600)
	api = issue("api", "api.test")
	rig.Eventually(t, "the new certificate", func() bool {
		_, right := answers("api.test", api)
		return right
	})
	if _, right := answers("80-abc.previews.test", previews); !right {
		t.Error("a bad file took the place of a good certificate")
	}
}
