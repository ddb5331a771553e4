package lab

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestTheFirstNodeBootstrapsAndTheOthersJoinItsAdvertisedAddress(t *testing.T) {
	c := New("/bin/sandbar", "/data", io.Discard)
	first := c.Add("a", "eu", "127.0.0.1:1")
	first.Advertise = "127.0.0.1:9"
	second := c.Add("b", "us", "127.0.0.1:2")
	second.Wrapper = []string{"nice"}
	second.Flags = []string{"--extra"}

	if line := strings.Join(first.Command().Args, " "); !strings.HasSuffix(line, " --bootstrap") {
		t.Errorf("the first node runs %s", line)
	}
	command := second.Command()
	line := strings.Join(command.Args, " ")
	if !strings.HasPrefix(line, "nice /bin/sandbar node --name b --region us --data /data/b ") ||
		!strings.HasSuffix(line, " --join 127.0.0.1:9 --extra") {
		t.Errorf("the second node runs %s", line)
	}
	for _, want := range []string{"SANDBAR_TOKEN=" + c.Token, "SANDBAR_CLUSTER_KEY=" + c.Key} {
		if !slices.Contains(command.Env, want) {
			t.Errorf("the environment lacks %s", want)
		}
	}
}

func TestUntilStopsAtSuccessAtItsLimitOrWhenCancelled(t *testing.T) {
	notYet := errors.New("not yet")
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		failFor := func(d time.Duration) func() error {
			start = time.Now()
			return func() error {
				if time.Since(start) < d {
					return notYet
				}
				return nil
			}
		}
		err := Until(t.Context(), time.Minute, failFor(time.Second))
		if err != nil || time.Since(start) != time.Second {
			t.Errorf("with a success: got %v after %v", err, time.Since(start))
		}
		err = Until(t.Context(), time.Minute, failFor(time.Hour))
		if !errors.Is(err, notYet) || time.Since(start).Truncate(time.Second) != time.Minute {
			t.Errorf("at the limit: got %v after %v", err, time.Since(start))
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		err = Until(ctx, time.Minute, failFor(time.Hour))
		if !errors.Is(err, notYet) || !errors.Is(err, context.Canceled) || time.Since(start) != 0 {
			t.Errorf("when cancelled: got %v after %v", err, time.Since(start))
		}
	})
}

// fakeNode returns a node whose API is the handler.
func fakeNode(t *testing.T, handler http.HandlerFunc) *Node {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return New("", "", io.Discard).Add("a", "eu", server.Listener.Addr().String())
}

func TestAMetricIsFoundByItsWholeName(t *testing.T) {
	n := fakeNode(t, func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, "# HELP awake 7 is not a sample\nawake_total 9\nawake 2.5e+03\n")
	})
	if value, err := n.Metric(t.Context(), "awake"); value != 2500 || err != nil {
		t.Errorf("got %v and %v, want 2500", value, err)
	}
	if value, err := n.Metric(t.Context(), "asleep"); err == nil {
		t.Errorf("a missing metric has the value %v", value)
	}
}

func TestAFailedResponseBecomesASandboxError(t *testing.T) {
	n := fakeNode(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.EscapedPath() != "/v1/sandboxes/a%2Fb/files" || r.URL.Query().Get("path") != "c&d" {
			http.Error(w, "a proxy failed", http.StatusBadGateway)
			return
		}
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		io.WriteString(w, `{"code": "`+string(sandbox.TooLarge)+`", "detail": "use a range"}`)
	})
	_, err := n.Read(t.Context(), "a/b", "c&d")
	if !errors.Is(err, sandbox.TooLarge) || sandbox.Public(err).Detail != "use a range" {
		t.Errorf("a problem became %v", err)
	}
	if _, err := n.Status(t.Context()); !errors.Is(err, sandbox.Internal) {
		t.Errorf("a response that is not a problem became %v", err)
	}
}
