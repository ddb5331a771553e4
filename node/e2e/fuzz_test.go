package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http/httpguts"
)

// In each of these, ~ is where the fuzzer's word goes, and @ is the sandbox's ID. Builds are left out, since they would
// fetch images.
var fuzzedRoutes = []struct{ route, header, word, body string }{
	{
		"PUT S/~",
		"",
		"b",
		`{"labels": {"a": "b"}, "sleepAfter": "1m", "size": "xs", "network": {"rules": [{"host": "*.a.test", ` +
			`"ports": [1], "action": "deny", "paths": ["/a/*"]}]}}`,
	},
	{"PATCH S/b", "", "", `{"env": {"A": null}, "deleteAt": "2040-01-01T00:00:00Z", "maxLifetime": "never"}`},
	{
		"POST S/a/run",
		"Idempotency-Key",
		"k",
		`{"code": "input", "input": [1], "modules": {"m": ""}, "language": "typescript", "bindings": ["a.b"], ` +
			`"timeoutMs": 99}`,
	},
	{"POST /v1/run", "Accept", "text/event-stream", `{"code": "1", "labels": {"a": "b"}, "memoryMb": 16}`},
	{"POST /v1/run", "Traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", `{"code": ""}`},
	{
		"POST S/a/exec",
		"X-Forwarded-For",
		"10.0.0.1, [::1]:80",
		`{"argv": ["a"], "stdinBase64": "AA==", "cwd": "/", "user": "u"}`,
	},
	{"PUT S/a/files?path=~", "", "d/f", "text"},
	{"PUT S/a/files?path=f&mode=~", "If-Match", `W/"a", *`, ""},
	{"GET S/a/files?path=kept", "Range", "bytes=1-2", ""},
	{"GET S/a/dir?cursor=~", "", "YQ", ""},
	{"PUT S/a/archive?path=x", "", "", string(make([]byte, 1024))},
	{"POST S/a/rename", "", "", `{"from": "d/f", "to": "d/../g"}`},
	{"POST S/a/kits", "", "", `{"kits": [{"name": "k", "env": {"A": "b"}, "files": [{"path": "f", "content": "a"}]}]}`},
	{"POST S/a/tickets", "", "", `{"mode": "control", "session": "main", "ttl": "1s"}`},
	{"GET S/a/terminal?ticket=~", "Sec-WebSocket-Protocol", "bearer.YQ", ""},
	{"GET S/a/recordings/~", "", "1", ""},
	{"GET S/a/charts?after=~", "", "1", ""},
	{"POST S/a/snapshots/~/restore", "", "1", ""},
	{"GET /v1/sandboxes?label=~&cursor=~", "", "a=b", ""},
	{"GET /v1/audit?cursor=~", "", "YQ", ""},
	{"GET /v1/audit/export?since=~", "", "2000-01-01T00:00:00Z", ""},
	{"PUT /v1/secrets/~", "", "s", `{"value": "12345678", "hosts": ["*.a.test"], "expiresAt": "2040-01-01T00:00:00Z"}`},
	{"POST /v1/policy/check", "", "", `{"target": "https://a.test:1/b"}`},
	{"POST /v1/policy/scan", "", "", `{"code": "f() { python3 -c 'import a' <<E\nE\n}", "language": "bash"}`},
	{"GET /v1/sandboxes", "Authorization", "Bearer e30.e30.e30", ""},
	{"GET /?sandbar-preview-token=~", "Host", "80-@.localhost", ""},
	{"OPTIONS /v1/run", "Origin", "http://a.test", ""},
	{
		"POST /mcp?sandbox=~",
		"",
		"a",
		`{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read_file", ` +
			`"arguments": {"path": "kept"}}}`,
	},
	{"GET /v2/sandboxes?metadata=~&nextToken=~", "", "a=b", ""},
	{
		"POST /sandboxes",
		"",
		"",
		`{"templateID": "base", "timeout": 5, "metadata": {"a": "b"}, "network": {"denyOut": ["0.0.0.0/0"]}}`,
	},
	{
		"POST /files?path=f",
		"Content-Type",
		"multipart/form-data; boundary=b",
		"--b\r\nContent-Disposition: form-data; name=file; filename=g\r\n\r\nx\r\n--b--\r\n",
	},
	{"GET /files?path=kept&signature=~&signature_expiration=~", "", "1", ""},
	{"POST /filesystem.Filesystem/ListDir", "Connect-Timeout-Ms", "99", `{"path": "~/..", "depth": 2}`},
	{
		"POST /process.Process/Start",
		"Content-Type",
		"application/connect+json",
		"\x00\x00\x00\x00\x0e" + `{"process":{}}`,
	},
	{"POST /execute", "", "", `{"code": "1", "language": "js", "env_vars": {"A": "b"}}`},
}

func FuzzNoRequestOfAClientIsTheNodesFault(f *testing.F) {
	cfg := config(f.TempDir())
	cfg.TrustedProxies = []string{"127.0.0.1"}
	admin, _ := launch(f, cfg)
	admin.Do(200, "PUT /v1/namespaces/fuzz", `{"network": {"preset": "locked"}, "defaultSpec": {"tier": "isolate"}}`)
	a, _ := grant(admin, `{"namespace": "fuzz", "scopes": ["read", "write", "run", "audit"]}`)
	a.Do(204, "PUT S/a/files?path=kept", "text")
	id := a.Do(200, "GET S/a", "").Get("id")
	theirs := fmt.Sprintf("e2b%025d%.5x", 0, sha256.Sum256([]byte("fuzz")))
	a.Do(201, "PUT S/"+theirs, `{"labels": {"e2b.template": "base"}}`)
	inside := a.Do(200, "POST /sandboxes/"+theirs+"/connect", `{"timeout": 86400}`, "X-API-Key", a.Token).
		Get("envdAccessToken")
	for i, seed := range fuzzedRoutes {
		f.Add(uint8(i), seed.word, seed.body)
	}
	f.Fuzz(func(t *testing.T, which uint8, word, body string) {
		chosen := fuzzedRoutes[int(which)%len(fuzzedRoutes)]
		method, path, _ := strings.Cut(
			strings.NewReplacer("S/", "/v1/sandboxes/", "~", url.QueryEscape(word)).Replace(chosen.route),
			" ",
		)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		request, _ := http.NewRequestWithContext(ctx, method, a.URL+path, strings.NewReader(body))
		request.Header = http.Header{
			"Authorization": {"Bearer " + a.Token}, "X-Api-Key": {a.Token}, "X-Access-Token": {inside},
			"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		}
		if host := strings.ReplaceAll(word, "@", id); chosen.header == "Host" && httpguts.ValidHostHeader(host) {
			request.Host = host
		} else if chosen.header != "" && httpguts.ValidHeaderFieldValue(word) {
			request.Header.Set(chosen.header, word)
		}
		response, err := http.DefaultTransport.RoundTrip(request)
		var answer []byte
		if err == nil {
			answer, err = io.ReadAll(response.Body)
			response.Body.Close()
		}
		// A panic closes the connection. Code may run for as long as it likes.
		if err != nil && ctx.Err() == nil ||
			err == nil && (response.StatusCode == 500 || strings.Contains(string(answer), "its log has the cause")) {
			t.Errorf("%s %s: %v %s", method, path, err, answer)
		}
	})
}
