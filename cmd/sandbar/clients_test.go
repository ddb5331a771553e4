package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

var passed = regexp.MustCompile(`pass [1-9]|\d passed`)

func TestE2BsAndMCPsOwnClients(t *testing.T) {
	if !onlyLoopback(t) {
		return
	}
	u := newUser(t).withImages().withTools()
	internet := rig.NewInternet(t)
	port := internet.Secure(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "key ", r.Header.Get("Key") == "open-sesame")
	}))
	s := u.serve(
		u.shell(
			"exec " + dev + " --egress-allow-private 127.0.0.1 --egress-resolve site.test=127.0.0.1 --egress-ca " +
				internet.File,
		),
	)
	defer s.stop(syscall.SIGTERM)
	clients, _ := filepath.Abs("testdata/clients")
	os.Symlink(clients+"/node_modules", u.home+"/node_modules")
	u.env = append(
		u.env,
		"SANDBAR_URL="+s.URL,
		"SANDBAR_TOKEN="+s.Token,
		fmt.Sprint("SITE=https://site.test:", port),
		"PYTHONDONTWRITEBYTECODE=1",
	)
	environment := example(t, "e2b-environment")
	u.save("e2b-agent", "e2b.mjs")
	u.save("mcp-agent", "mcp.mjs")
	t.Run("all", func(t *testing.T) {
		for name, script := range map[string]string{
			"e2b-js": "node --test-reporter=spec " + clients + "/e2b.test.js",
			"e2b-python": "$REPO/bin/venv/bin/pytest -q --tb=short -p no:cacheprovider -p no:schemathesis " + clients +
				"/e2b_test.py",
			"mcp": "node --test-reporter=spec " + clients + "/mcp.test.js",
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				if out, err := u.shell(environment + script).CombinedOutput(); err != nil || !passed.Match(out) {
					t.Errorf("%v: %s", err, out)
				}
			})
		}
		t.Run("guides", func(t *testing.T) {
			t.Parallel()
			reader := &user{t: t, home: u.home, env: u.env}
			reader.sh(environment+"node e2b.mjs", 0, outputOf(t, "e2b-agent"))
			reader.sh("node mcp.mjs", 0, outputOf(t, "mcp-agent"))
		})
	})
}

func TestTheManualsMCPConfigurationStartsAServer(t *testing.T) {
	var config struct {
		MCPServers map[string]struct {
			Command string
			Args    []string
		}
	}
	if err := json.Unmarshal([]byte(example(t, "mcp-config")), &config); err != nil {
		t.Fatal(err)
	}
	entry := config.MCPServers["sandbar"]
	u := newUser(t)
	u.dev()
	command := u.shell("exec " + entry.Command + " " + strings.Join(entry.Args, " "))
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil)
	session, err := client.Connect(t.Context(), &mcp.CommandTransport{Command: command}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	_, err = session.CallTool(t.Context(), &mcp.CallToolParams{
		Name:      "write_file",
		Arguments: map[string]string{"path": "note.txt", "content": "hello"},
	})
	if err != nil {
		t.Fatal(err)
	}
	u.sh("sandbar cp user-123:note.txt -", 0, "^hello$")
}
