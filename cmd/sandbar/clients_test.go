package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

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
	environment := blocks(t, "docs/guides/e2b.md", "sh")[0]
	t.Run("all", func(t *testing.T) {
		for name, script := range map[string]string{
			"e2b-js": "node --test-reporter=spec " + clients + "/e2b.test.js",
			"e2b-python": "$REPO/bin/venv/bin/pytest -q --tb=short -p no:cacheprovider -p no:schemathesis " + clients +
				"/e2b_test.py",
			"mcp":    "node --test-reporter=spec " + clients + "/mcp.test.js",
			"guides": guide(t, u, "docs/guides/e2b.md") + guide(t, u, "docs/guides/mcp.md"),
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				if out, err := u.shell(environment + script).CombinedOutput(); err != nil || !passed.Match(out) {
					t.Errorf("%v: %s", err, out)
				}
			})
		}
	})
}

// guide returns a script that runs a page's JavaScript, and checks that it prints the page's text.
func guide(t *testing.T, u *user, page string) string {
	name := strings.TrimSuffix(filepath.Base(page), ".md")
	os.WriteFile(u.home+"/"+name+".mjs", []byte(blocks(t, page, "js")[0]), 0o644)
	os.WriteFile(u.home+"/"+name+".txt", []byte(blocks(t, page, "text")[0]), 0o644)
	return fmt.Sprintf("node %s.mjs | diff - %[1]s.txt; echo '1 passed'\n", name)
}
