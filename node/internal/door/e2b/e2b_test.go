package e2b

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func decodeInto(body string, into any) error {
	return (&call{r: httptest.NewRequest("POST", "/", strings.NewReader(body))}).decode(into)
}

func specOf(body string) (sandbox.Spec, error) {
	var want createRequest
	if err := decodeInto(body, &want); err != nil {
		return sandbox.Spec{}, err
	}
	return want.spec()
}

func TestNetworkRulesAreOrderedForTheFirstMatch(t *testing.T) {
	const headers = `"rules": {"*.a.test": [{"transform": {"headers": {"K": "v"}}}]}`
	for body, want := range map[string]string{
		`{}`: "open",
		`{"denyOut": ["0.0.0.0/0"], "allowOut": ["a.test"]}`:                    "locked, allow a.test",
		`{"denyOut": ["b.test"], "allowOut": ["0.0.0.0/0"]}`:                    "open",
		`{"allowOut": ["192.0.2.1"], ` + headers + `}`:                          "open, v *.a.test, allow 192.0.2.1",
		`{"denyOut": ["192.0.2.0/24"], ` + headers + `}`:                        "open, deny 192.0.2.0/24, v *.a.test",
		`{"denyOut": ["0.0.0.0/0"], "allowOut": ["x.a.test"], ` + headers + `}`: "locked, v x.a.test, allow x.a.test",
	} {
		spec, err := specOf(`{"network": ` + body + `}`)
		if err != nil {
			t.Fatal(err)
		}
		got := spec.Network.Preset
		for _, r := range spec.Network.Rules {
			got += ", " + r.Action + r.Headers["K"] + " " + r.Host + r.CIDR
		}
		if got != want {
			t.Errorf("%s gave %q, want %q", body, got, want)
		}
	}
}

func TestABadCreationIsRefusedWithItsReason(t *testing.T) {
	const headers = `"rules": {"a.test": [{"transform": {"headers": {"K": "v"}}}]}`
	for body, want := range map[string]string{
		`{`:                               "not JSON",
		`{"mcp": {}}`:                     `does not support E2B's option "mcp"`,
		`{"timeout": "soon"}`:             "cannot be a string",
		`{"metadata": {"e2b.name": "x"}}`: "Sandbar's own",
		`{"cpuCount": 1000}`:              "the largest sandbox",
		`{"allow_internet_access": false, "network": {` + headers + `}}`: "add it to allowOut",
	} {
		if _, err := specOf(body); !errors.Is(err, sandbox.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", body, err, want)
		}
	}
}

func TestTheTimeoutDeletesASandboxUnlessItPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		killed, _ := specOf(`{"mcp": null}`)
		if killed.DeleteAt != sandbox.At(time.Now().Add(5*time.Minute)) || killed.SleepAt != never {
			t.Errorf("by default: %+v", killed)
		}
		paused, _ := specOf(`{"timeout": 60, "autoPause": true, "autoPauseMemory": false}`)
		if paused.SleepAt != sandbox.At(time.Now().Add(time.Minute)) || paused.DeleteAt != never {
			t.Errorf("with autoPause: %+v", paused)
		}
		if killed.SleepMode != "memory" || paused.SleepMode != "disk" {
			t.Errorf("the sleep modes are %q and %q", killed.SleepMode, paused.SleepMode)
		}
	})
}

func TestOnlyTheDefaultUsersHomeIsTheWorkspace(t *testing.T) {
	for _, c := range []struct{ user, path, want string }{
		{"user", "a.txt", "/workspace/a.txt"},
		{"user", "~", "/workspace"},
		{"user", "../user2/a", "/home/user2/a"},
		{"root", "~/a", "/root/a"},
		{"root", "/home/user/a/../b", "/workspace/b"},
	} {
		if got := (&envdCall{user: c.user}).sandbarPath(c.path); got != c.want {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}

func TestAResultHasTheFormThatClientsExpect(t *testing.T) {
	for value, want := range map[string]string{
		`null`: `null`,
		`"a"`:  `[{"is_main_result":true,"text":"a","type":"result"}]`,
		`[1]`:  `[{"is_main_result":true,"json":[1],"text":"[1]","type":"result"}]`,
	} {
		got, _ := json.Marshal(results(&sandbox.Result{Result: json.RawMessage(value)}, true))
		if string(got) != want {
			t.Errorf("%s gave %s, want %s", value, got, want)
		}
	}
}

func TestACharacterThatComesInTwoPartsIsSentWhole(t *testing.T) {
	var texts []string
	x := &execution{unfinished: map[string][]byte{}, send: func(m message) error {
		texts = append(texts, m["text"].(string))
		return nil
	}}
	x.print(sandbox.Output{Data: []byte("a\xe2\x82")}, false)
	x.print(sandbox.Output{Data: []byte("!"), Stderr: true}, false)
	x.print(sandbox.Output{Data: []byte("\xac")}, false)
	if got := strings.Join(texts, " "); got != "a ! €" {
		t.Errorf("sent %q", got)
	}
}

func TestAWatchReportsOnlyItsOwnDirectoryUnlessItIsRecursive(t *testing.T) {
	for recursive, want := range map[bool]string{false: "a", true: "a sub/b"} {
		var names []string
		for _, path := range []string{"/workspace/d/a", "/workspace/d/sub/b", "/workspace/d2/c"} {
			w := &watch{Dir: "/workspace/d", Recursive: recursive}
			new(envdCall).translate(w, sandbox.Change{Type: "delete", Path: path}, func(event message) error {
				names = append(names, event["name"].(string))
				return nil
			})
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("recursive %v reported %q, want %q", recursive, got, want)
		}
	}
}

func TestAMissingFeatureIsRefusedByNameAndOtherPathsArePassedOn(t *testing.T) {
	handler := New(t.Context(), nil, nil).Before(http.NotFoundHandler())
	for path, want := range map[string]string{
		"/volumes/a":                   "support E2B's volumes",
		"/process.Process/StreamInput": "support E2B's POST /process.Process/StreamInput",
		"/v1/sandboxes":                "404 page not found",
		"/console":                     "404 page not found",
	} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("POST", path, nil))
		if !strings.Contains(w.Body.String(), want) {
			t.Errorf("%s gave %d, %s", path, w.Code, w.Body)
		}
	}
}
