package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

func TestATraceAndARequestIDCrossTheHop(t *testing.T) {
	const trace, caller = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	var mu sync.Mutex
	var sent []byte
	spans := map[string][3]string{} // the name and node of each, with its ID, its parent and its attributes
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var batch collector.ExportTraceServiceRequest
		data, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		sent = append(sent, data...)
		if r.URL.Path != "/v1/traces" || proto.Unmarshal(data, &batch) != nil {
			t.Error(r.URL)
		}
		for _, from := range batch.ResourceSpans {
			for _, s := range from.ScopeSpans[0].Spans {
				node := regexp.MustCompile(`"[a-z]{2}1"`).FindString(from.Resource.String())
				spans[fmt.Sprintf("%s %s %x", s.Name, node, s.TraceId)] = [3]string{
					fmt.Sprintf("%x", s.SpanId),
					fmt.Sprintf("%x", s.ParentSpanId),
					fmt.Sprint(s.Attributes),
				}
			}
		}
	}))
	t.Cleanup(server.Close)
	c := newCluster(t, "eu1 us1", func(cfg *node.Config) { cfg.OTLPEndpoint = server.URL })
	c[1].place("ana@example.com", "x")
	reply := c[0].Do(
		200,
		"POST S/ana@example.com/run",
		`{"code": "'hush'"}`,
		"Traceparent",
		"00-"+trace+"-"+caller+"-01",
		"X-Request-Id",
		"mine-1",
	)
	c[0].Do(200, "GET /v1/audit", "").Has("events.0.requestId", "mine-1", "events.0.node", "us1")
	if made := c[0].Do(404, "GET /v1/none", "", "X-Request-Id", "two words").
		Header.Get("X-Request-Id"); reply.Header.Get("X-Request-Id") != "mine-1" || len(made) != 26 {
		t.Error(reply.Header, made)
	}
	id := c[0].Do(200, "GET S/ana@example.com", "").Get("id")
	rig.Eventually(t, "the spans", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(spans) >= 2
	})
	mu.Lock()
	defer mu.Unlock()
	entry := spans[`run "eu1" `+trace]
	owner := spans[`execute run "us1" `+trace]
	if len(spans) != 2 || entry[1] != caller || owner[1] != entry[0] || bytes.Contains(sent, []byte("hush")) ||
		bytes.Contains(sent, []byte("ana@")) {
		t.Error(spans)
	}
	expect(t, owner[2], "mine-1", id, `"ok"`)
}

func TestProfilesAreForTheAdminAlone(t *testing.T) {
	admin := start(t)
	user, _ := grant(admin, `{"scopes": ["read", "write", "run", "audit"]}`)
	for _, path := range []string{"", "heap", "goroutine?debug=1", "profile?seconds=1", "trace?seconds=0.1"} {
		rig.API{T: t, URL: admin.URL}.Do(401, "GET /debug/pprof/"+path, "")
		user.Do(403, "GET /debug/pprof/"+path, "")
		if admin.Do(200, "GET /debug/pprof/"+path, "").Body == "" {
			t.Error(path, "is empty")
		}
	}
}

func TestOnlyATrustedProxyNamesTheClient(t *testing.T) {
	for proxies, want := range map[string]string{"": "127.0.0.1", "10.0.0.0/8": "127.0.0.1", "127.0.0.1": "10.0.0.1",
		"127.0.0.1 10.0.0.0/8": "2001:db8::1"} {
		cfg := config(t.TempDir())
		cfg.TrustedProxies = strings.Fields(proxies)
		a, _ := launch(t, cfg)
		a.Do(201, "PUT S/a", "", "X-Forwarded-For", "192.0.2.66, [2001:db8::1]:9,10.0.0.1")
		a.Do(200, "GET /v1/audit", "").Has("events.0.client", want)
	}
}
