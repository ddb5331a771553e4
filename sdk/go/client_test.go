package sandbar

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"
)

// A step is a request that a scripted node expects, as "METHOD target", and the node's response.
type step struct {
	request string
	respond http.HandlerFunc
}

// scriptedNode starts a server that expects exactly the given requests in order, apart from health checks.
func scriptedNode(t *testing.T, steps ...step) (url string) {
	var mu sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/healthz" {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		got := r.Method + " " + strings.Replace(r.URL.String(), "/v1/sandboxes/", "", 1)
		if len(steps) == 0 || steps[0].request != got {
			t.Errorf("unexpected request: %s", got)
			w.WriteHeader(http.StatusTeapot)
			return
		}
		respond := steps[0].respond
		steps = steps[1:]
		respond(w, r)
	}))
	t.Cleanup(func() {
		server.Close()
		if len(steps) > 0 {
			t.Errorf("this request never came: %s", steps[0].request)
		}
	})
	return server.URL
}

func reply(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, body) }
}

func refuse(status int, code Code) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, fmt.Sprintf(`{"code": %q, "status": %d, "detail": "refused"}`, code, status), status)
	}
}

// breakAfter sends the start of a response, and then breaks the connection.
func breakAfter(start string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		io.WriteString(w, start)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
}

func stdoutEvent(text string) string {
	return fmt.Sprintf("event: stdout\ndata: {\"data\": %q}\n\n", base64.StdEncoding.EncodeToString([]byte(text)))
}

func stoppedNode() (url string) {
	server := httptest.NewServer(nil)
	server.Close()
	return server.URL
}

func newClient(t *testing.T, retryFor time.Duration, urls ...string) *Client {
	client, err := New(Config{URLs: urls, Token: "secret", RetryFor: retryFor})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// scriptedSandbox returns the handle of a sandbox named "a", on a scripted node.
func scriptedSandbox(t *testing.T, spec *Spec, steps ...step) *Sandbox {
	return newClient(t, time.Minute, scriptedNode(t, steps...)).GetSandbox("a", spec)
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got the error %v, want %v", got, want)
	}
}

func TestARequestWhoseAnswerIsLostIsRepeatedOnlyIfThatIsSafe(t *testing.T) {
	box := scriptedSandbox(t, nil,
		step{"POST a/rename", breakAfter("")},
		step{"POST a/rename", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }},
		step{"PUT a/dir?path=d", breakAfter("")},
		step{"PUT a/dir?path=d", reply("")},
	)
	wantError(t, box.Rename(t.Context(), "x", "y"), ErrOutcomeUnknown)
	wantError(t, box.Rename(t.Context(), "x", "y"), ErrOutcomeUnknown)
	wantError(t, box.Mkdir(t.Context(), "d"), nil)
}

func TestARequestMovesPastAStoppedNodeAndANodeThatRefusesIt(t *testing.T) {
	draining := scriptedNode(t, step{"POST a/rename", refuse(503, ErrUnavailable)})
	healthy := scriptedNode(t, step{"POST a/rename", reply("")}, step{"POST a/rename", reply("")})
	box := newClient(t, time.Nanosecond, stoppedNode(), draining, healthy).GetSandbox("a", nil)
	for range 2 { // The second request goes straight to the node that worked.
		wantError(t, box.Rename(t.Context(), "x", "y"), nil)
	}
}

func TestRetriesEndWithErrUnavailable(t *testing.T) {
	box := newClient(t, time.Millisecond, stoppedNode()).GetSandbox("a", nil)
	wantError(t, box.Rename(t.Context(), "x", "y"), ErrUnavailable)
}

func TestAHandleAppliesItsSpecOnceAndAgainAfterADeletion(t *testing.T) {
	const mkdir = "PUT a/dir?existing=true&path=d"
	box := scriptedSandbox(t, &Spec{Size: "s"},
		step{"PUT a", refuse(409, ErrSpecConflict)},
		step{"PATCH a?keepNetwork=true", reply("{}")},
		step{mkdir, reply("")},
		step{"GET a/stat?existing=true&path=d", refuse(404, ErrSandboxNotFound)},
		step{mkdir, refuse(404, ErrSandboxNotFound)},
		step{"PUT a", reply("{}")},
		step{mkdir, reply("")},
	)
	wantError(t, box.Mkdir(t.Context(), "d"), nil)
	_, err := box.Stat(t.Context(), "d") // A read does not create the sandbox again.
	wantError(t, err, ErrSandboxNotFound)
	wantError(t, box.Mkdir(t.Context(), "d"), nil)
}

func TestDestroyDoesNotCreateTheSandboxFirst(t *testing.T) {
	box := scriptedSandbox(t, &Spec{Size: "s"}, step{"DELETE a?existing=true", reply("")})
	wantError(t, box.Destroy(t.Context()), nil)
}

func TestAnUploadIsRepeatedOnlyIfItsReaderCanSeek(t *testing.T) {
	expectWhole := func(then http.HandlerFunc) step {
		return step{"PUT a/files?mode=755&path=f", func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); string(body) != "content" {
				t.Errorf("the node received %q", body)
			}
			then(w, r)
		}}
	}
	busy := refuse(503, ErrUnavailable)
	box := scriptedSandbox(t, nil, expectWhole(busy), expectWhole(reply("")), expectWhole(busy))
	wantError(t, box.Upload(t.Context(), "f", strings.NewReader("content"), 0o755), nil)
	wantError(t, box.Upload(t.Context(), "f", iotest.HalfReader(strings.NewReader("content")), 0o755), ErrUnavailable)
}

func TestAFailureOfTheCallersReaderComesBackUnchanged(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { io.ReadAll(r.Body) }))
	defer server.Close()
	failure := errors.New("the disk failed")
	box := newClient(t, time.Minute, server.URL).GetSandbox("a", nil)
	if err := box.Upload(t.Context(), "f", iotest.ErrReader(failure), 0); err != failure {
		t.Errorf("got %#v", err)
	}
}

func TestABrokenDownloadContinuesUnlessTheFileHasChanged(t *testing.T) {
	file := func(etag string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("ETag", etag)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("abcdef"))
		}
	}
	const read = "GET a/files?path=f"
	box := scriptedSandbox(t, nil,
		step{read, breakAfter("abc")}, step{read, file(`"v1"`)},
		step{read, breakAfter("abc")}, step{read, file(`"v2"`)},
	)
	if content, err := box.ReadFile(t.Context(), "f"); err != nil || string(content) != "abcdef" {
		t.Errorf("got %q and %v", content, err)
	}
	_, err := box.ReadFile(t.Context(), "f")
	wantError(t, err, ErrPreconditionFailed)
}

func TestABrokenCommandContinuesOnlyWithAKeyAndRepeatsNoOutput(t *testing.T) {
	replay := func(w http.ResponseWriter, r *http.Request) {
		if key := r.Header.Get("Idempotency-Key"); key != "k" {
			t.Errorf("the key is %q", key)
		}
		io.WriteString(w, stdoutEvent("ab")+stdoutEvent("cde")+"event: result\ndata: {\"exitCode\": 3}\n\n")
	}
	broken := step{"POST a/exec", breakAfter(stdoutEvent("abc"))}
	box := scriptedSandbox(t, nil, broken, step{"POST a/exec", replay}, broken)
	result, err := box.Exec(t.Context(), Exec{Command: "x"}, IdempotencyKey("k"))
	if err != nil || result.Stdout != "abcde" || result.ExitCode != 3 {
		t.Errorf("got %+v and %v", result, err)
	}
	_, err = box.Exec(t.Context(), Exec{Command: "x"})
	wantError(t, err, ErrOutcomeUnknown)
}

func TestAWatchReportsAnOverflowAfterReconnecting(t *testing.T) {
	change := func(path string) string {
		return `event: change` + "\n" + `data: {"type": "write", "path": "` + path + "\"}\n\n"
	}
	const watch = "GET a/watch?path=d"
	box := scriptedSandbox(t, nil, step{watch, breakAfter(change("x"))}, step{watch, reply(change("y"))})
	changes, err := box.Watch(t.Context(), "d")
	if err != nil {
		t.Fatal(err)
	}
	got := ""
	for c, err := range changes {
		wantError(t, err, nil)
		got += c.Type + ":" + c.Path + " "
		if c.Path == "y" {
			break
		}
	}
	if want := "write:x overflow:d write:y "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestARequestThatCannotBeSentIsRefusedLocally(t *testing.T) {
	client := newClient(t, time.Minute, scriptedNode(t))
	for _, name := range []string{"", ".", ".."} {
		wantError(t, client.GetSandbox(name, nil).Destroy(t.Context()), ErrInvalidRequest)
		wantError(t, client.GetSandbox("a", nil).DeleteSnapshot(t.Context(), name), ErrInvalidRequest)
	}
	_, err := client.RunCode(t.Context(), OneShot{Input: func() {}})
	wantError(t, err, ErrInvalidRequest)
	_, err = client.RunCode(t.Context(), OneShot{}, IdempotencyKey("new\nline"))
	wantError(t, err, ErrInvalidRequest)
}
