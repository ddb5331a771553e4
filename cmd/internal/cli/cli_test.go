package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// isolateUser gives the test an empty home, and no settings from the environment.
func isolateUser(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	for _, name := range []string{"XDG_CONFIG_HOME", "SANDBAR_URL", "SANDBAR_TOKEN", "SANDBAR_TOKEN_FILE"} {
		t.Setenv(name, "")
	}
}

// runSandbar runs a command line in this process. It returns the exit status, and all that the command printed.
func runSandbar(t *testing.T, line string) (status int, output string) {
	captured, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer captured.Close()
	stdout, stderr := os.Stdout, os.Stderr
	defer func() { os.Stdout, os.Stderr = stdout, stderr }()
	os.Stdout, os.Stderr = captured, captured
	root := Root(nil)
	root.SetArgs(strings.Fields(line))
	status = Main(root)
	text, _ := os.ReadFile(captured.Name())
	return status, string(text)
}

// fakeNode points the commands at a server that gives the responses in order, and then "{}". A response that starts
// with {"code" is a failure. The returned function lists the requests so far, as "METHOD target body".
func fakeNode(t *testing.T, responses ...string) (requests func() []string) {
	received := make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response := "{}"
		if index := len(received); index < len(responses) {
			response = responses[index]
		}
		body, _ := io.ReadAll(r.Body)
		target := strings.TrimPrefix(r.URL.String(), "/v1/")
		received <- strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Method, target, body))
		if strings.HasPrefix(response, `{"code"`) {
			w.WriteHeader(http.StatusNotFound)
		}
		io.WriteString(w, response)
	}))
	t.Cleanup(server.Close)
	isolateUser(t)
	t.Setenv("SANDBAR_URL", server.URL)
	t.Setenv("SANDBAR_TOKEN", "secret")
	return func() (all []string) {
		for len(received) > 0 {
			all = append(all, <-received)
		}
		return all
	}
}

func TestEachCommandMakesItsRequest(t *testing.T) {
	for _, c := range [][2]string{
		{"inspect ..", "GET sandboxes/%2E%2E"},
		{"rm a", "DELETE sandboxes/a"},
		{`rm -r a\:b:dir/x`, "DELETE sandboxes/a:b/files?path=dir%2Fx&recursive=true"},
		{"sleep a", "POST sandboxes/a/sleep"},
		{"restart a --reset-system", `POST sandboxes/a/restart {"resetSystem":true}`},
		{"fork a b", `POST sandboxes/a/fork {"name":"b"}`},
		{"move a --region eu", `POST sandboxes/a/move {"node":"","region":"eu"}`},
		{"snapshot a --label x", `POST sandboxes/a/snapshots {"label":"x"}`},
		{"snapshot a --list", "GET sandboxes/a/snapshots"},
		{"snapshot a --restore s1", "POST sandboxes/a/snapshots/s1/restore"},
		{"snapshot a --delete s1", "DELETE sandboxes/a/snapshots/s1"},
		{"exec a -d ls", `POST sandboxes/a/processes {"command":"ls"}`},
		{"exec a --json -- ls -l", `POST sandboxes/a/exec {"argv":["ls","-l"]}`},
		{"run a --json 1 -- x", `POST sandboxes/a/run {"code":"1","args":["x"]}`},
		{"run --once --json -- -1", `POST run {"code":"-1"}`},
		{"ps a", "GET sandboxes/a/processes"},
		{"logs a p1 --offset 7", "GET sandboxes/a/processes/p1/logs?offset=7"},
		{"kill a p1 -s INT", `POST sandboxes/a/processes/p1/signal {"signal":"INT"}`},
		{"ports a", "GET sandboxes/a/ports"},
		{"ports a --public 80", `PUT sandboxes/a/ports/80 {"public":true}`},
		{"ports a --unexpose 80", "DELETE sandboxes/a/ports/80"},
		{"template ls", "GET templates"},
		{"template ls app", "GET templates/app"},
		{"template rm app", "DELETE templates/app"},
		{"template rm app:3", "DELETE templates/app?version=3"},
		{"secret rm s", "DELETE secrets/s"},
		{"token revoke t1", "DELETE tokens/t1"},
		{"cluster drain n --no-wait", "POST cluster/nodes/n/drain"},
		{"cluster resume n", "POST cluster/nodes/n/resume"},
		{"cluster remove n --force", "DELETE cluster/nodes/n?force=true"},
		{"cluster rotate-root", "POST cluster/rotate-root"},
		{"audit a -n 5", "GET audit?limit=5&sandbox=a"},
		{"audit export --namespace n", "GET audit/export?namespace=n"},
		{"usage a", "GET sandboxes/a/usage"},
		{"usage --namespace n", "GET usage?namespace=n"},
	} {
		line, want := c[0], c[1]
		requests := fakeNode(t)
		status, output := runSandbar(t, line)
		if got := requests(); status != 0 || !slices.Equal(got, []string{want}) {
			t.Errorf("sandbar %s sent %q, want %q; it exited with %d: %s", line, got, want, status, output)
		}
	}
}

func TestTheExitStatusTellsAFailedRequestFromFailedCode(t *testing.T) {
	const hi = "event: stdout\ndata: {\"data\": \"aGkK\"}\n\n"
	for _, c := range []struct {
		line, response, output string
		status                 int
	}{
		{"run a 1", hi + "event: result\ndata: {\"result\": \"text\"}\n\n", "hi\ntext\n", 0},
		{"run a 1", "event: result\ndata: {\"error\": {\"message\": \"oops\"}}\n\n", "oops", 1},
		{"exec a ls", hi + "event: result\ndata: {\"exitCode\": 7}\n\n", "hi\n", 7},
		{"exec a ls", hi, "the node went away before the command ended", 2},
		{"sleep a", `{"code": "forbidden", "detail": "no \u001b[2J"}`, `sandbar: no \x1b[2J`, 2},
	} {
		fakeNode(t, c.response)
		if status, output := runSandbar(t, c.line); status != c.status || !strings.Contains(output, c.output) {
			t.Errorf("sandbar %s: got %d and %q, want %d and %q", c.line, status, output, c.status, c.output)
		}
	}
}

func TestSettingAPolicyCreatesOnlyASandboxThatIsMissing(t *testing.T) {
	const body = ` sandboxes/a {"network":{"preset":"locked","rules":[` +
		`{"cidr":"192.0.2.0/24","action":"deny"},{"host":"example.com","action":"allow"}]}}`
	for response, method := range map[string]string{`{"code": "sandbox_not_found"}`: "PUT", "{}": "PATCH"} {
		requests := fakeNode(t, response)
		runSandbar(t, "policy set a --allow example.com --deny 192.0.2.0/24")
		if got, want := requests(), []string{"GET sandboxes/a", method + body}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFollowingTheAuditLogContinuesFromTheNewestEvent(t *testing.T) {
	requests := fakeNode(t, `{"events": [{"time": "2026-01-02T03:04:05.5Z"}, {"time": "2026-01-01T00:00:00Z"}]}`)
	runSandbar(t, "audit --follow")
	want := []string{"GET audit?limit=20", "GET audit/export?follow=true&since=2026-01-02T03%3A04%3A05.5Z"}
	if got := requests(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnEmptyListIsPrintedAsAnArray(t *testing.T) {
	fakeNode(t, `{"sandboxes": []}`)
	if _, output := runSandbar(t, "ls --json"); output != "{\n  \"sandboxes\": []\n}\n" {
		t.Errorf("got %q", output)
	}
}

func TestWithoutANodeTheErrorSaysHowToStartOne(t *testing.T) {
	fakeNode(t)
	stopped := httptest.NewServer(nil)
	stopped.Close()
	t.Setenv("SANDBAR_URL", stopped.URL)
	if status, output := runSandbar(t, "ls"); status != ExitError || !strings.Contains(output, `"sandbar dev"`) {
		t.Errorf("got %d and %q", status, output)
	}
}

func TestTheDevNodesTokenGoesOnlyToTheDevNode(t *testing.T) {
	isolateUser(t)
	path, _ := DevFile()
	writeFiles(t, filepath.Dir(path), map[string]string{"dev.json": `{"url": "http://dev.test", "token": "secret"}`})
	for url, want := range map[string]string{"": "secret", "http://dev.test/": "secret", "http://other.test": ""} {
		t.Setenv("SANDBAR_URL", url)
		if node, err := findNode(); node.Token != want || (err == nil) != (want != "") {
			t.Errorf("with SANDBAR_URL=%s: got the token %q and %v, want %q", url, node.Token, err, want)
		}
	}
}

func TestANodeIsSafeToStopOnlyInAHealthyCluster(t *testing.T) {
	voter := member{Name: "v", Status: "alive", Voter: true}
	drained := member{Status: "draining", Drained: true}
	for want, c := range map[string]cluster{
		"":                         {Leader: "v", Nodes: []member{voter, voter, voter, drained}},
		"node d is dead":           {Leader: "v", Nodes: []member{voter, voter, {Name: "d", Status: "dead"}}},
		"there is no quorum":       {Nodes: []member{voter, voter, voter}},
		"2 of 3 nodes have joined": {Leader: "v", Nodes: []member{voter, voter}},
		"2 nodes vote":             {Leader: "v", Nodes: []member{voter, voter, drained}},
	} {
		if got := c.whyUnsafeToStop(3); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTokenCreateSaysThatTheSecretCannotBeShownAgain(t *testing.T) {
	fakeNode(t, `{"id": "t1", "token": "s3cret"}`)
	status, output := runSandbar(t, "token create")
	const want = "Created token t1. Its secret cannot be shown again.\ns3cret\n"
	if status != 0 || output != want {
		t.Errorf("got %d and %q, want 0 and %q", status, output, want)
	}
}
