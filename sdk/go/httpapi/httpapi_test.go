package httpapi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func serve(t *testing.T, handler http.HandlerFunc) Node {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return Node{URL: server.URL, Token: "secret"}
}

func TestARouteEscapesNamesAndLeavesOutZeroParameters(t *testing.T) {
	since := time.Date(2026, 1, 2, 4, 0, 0, 5, time.FixedZone("", 3600))
	check := func(r Request, want string) {
		t.Helper()
		if got := r.Target(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	check(DeleteFile("a/b c.d", DeleteFileQuery{Path: "x&y"}), "/v1/sandboxes/a%2Fb%20c.d/files?path=x%26y")
	check(GetSandbox(".."), "/v1/sandboxes/%2E%2E")
	check(UnexposePort("a", 80).Existing(), "/v1/sandboxes/a/ports/80?existing=true")
	check(ListSandboxes(ListSandboxesQuery{Label: []string{"a=1", "b"}}), "/v1/sandboxes?label=a%3D1&label=b")
	export := ExportAuditEvents(ExportAuditEventsQuery{Since: since})
	check(export, "/v1/audit/export?since=2026-01-02T03%3A00%3A00.000000005Z")
}

func TestOnlyAnEmptyOrDottedNameMakesAPathAmbiguous(t *testing.T) {
	ambiguous := map[string]bool{"": true, ".": true, "..": true, "...": false, "%2E": false, "a/..": false}
	for name, want := range ambiguous {
		if got := Sleep(name).HasAmbiguousPath(); got != want {
			t.Errorf("%q: got %v, want %v", name, got, want)
		}
	}
}

func TestChangingARequestLeavesTheOriginalAlone(t *testing.T) {
	original := ListDir("a", ListDirQuery{Path: "x"}).AsEvents()
	original.WithQuery("path", "y").WithHeader("Accept", "other")
	if original.Query.Get("path") != "x" || original.Header.Get("Accept") != "text/event-stream" {
		t.Errorf("the original is now %+v", original)
	}
}

func TestCallSendsTheTokenAndUnescapedJSON(t *testing.T) {
	node := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%q", fmt.Sprintf("%s %s %s %s", r.Method, r.URL, r.Header.Get("Authorization"), body))
	})
	var got string
	err := node.Call(t.Context(), RunOnce(map[string]string{"code": "1 < 2"}), &got)
	if want := `POST /v1/run Bearer secret {"code":"1 < 2"}` + "\n"; err != nil || got != want {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestAFailedResponseIsAProblemOnlyIfItHasACode(t *testing.T) {
	node := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/cluster" {
			http.Error(w, "<h1>proxy</h1>", http.StatusBadGateway)
			return
		}
		http.Error(w, `{"code": "sandbox_not_found", "detail": "no a", "status": 404}`, http.StatusNotFound)
	})
	_, dialErr := node.Dial(t.Context(), Tunnel("a", 80))
	for _, err := range []error{node.Call(t.Context(), GetSandbox("a"), nil), dialErr} {
		if !HasCode(err, "sandbox_not_found") || HasCode(err, "not_found") || err.Error() != "no a" {
			t.Errorf("got %#v", err)
		}
	}
	var status *StatusError
	err := node.Call(t.Context(), GetCluster(), nil)
	if !errors.As(err, &status) || err.Error() != node.URL+" answered 502 Bad Gateway" {
		t.Errorf("got %#v", err)
	}
}

func TestAConnectionErrorSaysWhetherTheNodeMayHaveSeenTheRequest(t *testing.T) {
	stopped := httptest.NewServer(nil)
	stopped.Close()
	hangsUp := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	for url, wantSent := range map[string]bool{stopped.URL: false, hangsUp.URL: true} {
		var failure *ConnectionError
		err := Node{URL: url}.Call(t.Context(), Sleep("a"), nil)
		if !errors.As(err, &failure) || failure.Sent != wantSent {
			t.Errorf("got %#v, want Sent to be %v", err, wantSent)
		}
	}
}

func TestAStreamGivesItsEventsItsReasonsForWaitingAndItsError(t *testing.T) {
	node := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(waitingHeader, "it prefers "+r.Header.Get("Prefer"))
		w.WriteHeader(http.StatusProcessing)
		io.WriteString(w, ": heartbeat\n\n: waiting: setup runs\n\nevent: stdout\ndata: {\"a\": 1}\n\n")
		io.WriteString(w, "event: error\ndata: {\"code\": \"interrupted\"}\n\nevent: late\ndata: 1\n\n")
	})
	var got []string
	node.Waiting = func(reason string) { got = append(got, reason) }
	err := node.Stream(t.Context(), Fsck(), func(name string, data []byte) error {
		got = append(got, name+" "+string(data))
		return nil
	})
	want := []string{"it prefers processing", "setup runs", `stdout {"a": 1}`}
	if !slices.Equal(got, want) || !HasCode(err, "interrupted") {
		t.Errorf("got %q and %#v, want %q", got, err, want)
	}
}

func TestAStreamThatBreaksGivesNoPartialEvent(t *testing.T) {
	body := io.MultiReader(strings.NewReader("event: stdout\ndata: {\"a"), iotest.ErrReader(io.ErrUnexpectedEOF))
	err := ReadEvents(body, func(_ string, data []byte) error { return fmt.Errorf("got the event %s", data) })
	var failure *ConnectionError
	if !errors.As(err, &failure) || !failure.Sent {
		t.Errorf("got %v", err)
	}
}

func TestItemsFollowsTheCursorAndKeepsTheQuery(t *testing.T) {
	pages := map[string]string{
		"path=d":              `{"entries": [1, 2], "nextCursor": "a&b"}`,
		"cursor=a%26b&path=d": `{"entries": [3]}`,
	}
	node := serve(t, func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, pages[r.URL.RawQuery]) })
	call := func(r Request, page any) error { return node.Call(t.Context(), r, page) }
	got, err := Collect(Items[int](ListDir("a", ListDirQuery{Path: "d"}), call))
	if err != nil || !slices.Equal(got, []int{1, 2, 3}) {
		t.Errorf("got %v and %v", got, err)
	}
}
