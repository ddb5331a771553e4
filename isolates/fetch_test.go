package isolates

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A site counts the requests that it holds open, and the bytes of its flood.
type site struct {
	env           map[string]string
	open, flooded atomic.Int64
	transport     http.Transport
}

func newSite(t *testing.T) *site {
	s := &site{}
	mux := http.NewServeMux()
	internet := rig.NewInternet(t)
	hold := func(r *http.Request) {
		s.open.Add(1)
		<-r.Context().Done()
		s.open.Add(-1)
	}
	for pattern, handler := range map[string]http.HandlerFunc{
		"/echo": func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			json.NewEncoder(w).Encode(map[string]any{"method": r.Method, "body": string(body),
				"length": r.ContentLength,
				"headers": []string{r.Header.Get("Content-Type"), r.Header.Get("Authorization"),
					r.Header.Get("X-One")}})
		},
		"/mirror": func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header()["Content-Type"] = r.Header["Content-Type"]
			w.Write(body)
		},
		"/status/{code}": func(w http.ResponseWriter, r *http.Request) {
			code, _ := strconv.Atoi(r.PathValue("code"))
			w.Header()["Set-Cookie"], w.Header()["Location"] = []string{"a=1", "b=2"}, r.URL.Query()["to"]
			w.WriteHeader(code)
		},
		"/loop": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/loop", http.StatusFound) },
		"/broken": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "10")
			io.WriteString(w, "short")
		},
		"/silent": func(_ http.ResponseWriter, r *http.Request) { hold(r) },
		"/endless": func(w http.ResponseWriter, r *http.Request) {
			io.WriteString(w, "tick")
			http.NewResponseController(w).Flush()
			hold(r)
		},
		"/flood": func(w http.ResponseWriter, _ *http.Request) {
			for block, err := make([]byte, 64<<10), error(nil); err == nil; s.flooded.Add(64 << 10) {
				_, err = w.Write(block)
			}
		},
	} {
		mux.Handle(pattern, handler)
	}
	s.env = map[string]string{
		"BASE":  fmt.Sprint("http://127.0.0.1:", internet.Plain(mux)),
		"OTHER": fmt.Sprint("http://127.0.0.1:", internet.Plain(mux)),
	}
	t.Cleanup(s.transport.CloseIdleConnections)
	return s
}

func (s *site) run(t *testing.T, run sandbox.Run) sandbox.Result {
	t.Helper()
	run.Env = s.env
	result, err := pool.RunOnce(t.Context(), Tenant{Namespace: "default"}, Job{Run: run, Fetch: s.transport.RoundTrip})
	if err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, "its requests to end with the run", func() bool { return s.open.Load() == 0 })
	return result
}

func TestFetchDoesWhatItDoesOnNode(t *testing.T) {
	s := newSite(t)
	for name, value := range s.env {
		t.Setenv(name, value)
	}
	code, _ := os.ReadFile("testdata/fetch.js")
	sameAsNode(t, "testdata/fetch.js", s.run(t, sandbox.Run{Code: string(code)}))
}

func TestFetchHoldsLittleAndEndsWithItsRun(t *testing.T) {
	s := newSite(t)
	const unread = "await fetch(process.env.BASE + '/flood'); await new Promise(r => setTimeout(r, 300)); 1"
	check(t, unread, s.run(t, sandbox.Run{Code: unread}), "1")
	if s.flooded.Load() > 32<<20 {
		t.Errorf("%d bytes were taken of a body that nothing read", s.flooded.Load())
	}
	for _, c := range []struct {
		sandbox.Run
		want string
	}{
		{sandbox.Run{Code: "let n = 0; for await (const part of (await fetch(process.env.BASE + '/flood')).body) if " +
			"((n += part.length) > 64 << 20) break; 1", MemoryMB: 16}, "1"},
		{sandbox.Run{Code: "(await fetch(process.env.BASE + '/endless')).status"}, "200"},
		{sandbox.Run{Code: "await fetch(process.env.BASE + '/silent')", TimeoutMs: 200}, "!timeout: "},
		{sandbox.Run{Code: "for (;;) await fetch(process.env.BASE + '/flood')"},
			"!exception: 128 responses are open and unread"},
	} {
		check(t, c.Code, s.run(t, c.Run), c.want)
	}
}
