package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// variantPath is where buildWith puts a test's binary.
func variantPath(t *testing.T) string { return filepath.Join(bin, "sandbar-"+t.Name()) }

// buildWith builds sandbar as if some source files had other contents, and returns the binary's path.
func buildWith(t *testing.T, contents map[string]string) string {
	dir := t.TempDir()
	write := func(name string, data []byte) string {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	replacements := map[string]string{}
	for source, text := range contents {
		replacements[source] = write(filepath.Base(source), []byte(text))
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replacements})
	binary := variantPath(t)
	shell(t, fmt.Sprintf("go build -overlay %s -o %s .", write("overlay.json", overlay), binary))
	return binary
}

func TestTheWalkInContributingAddsAnOperation(t *testing.T) {
	rig.OnlyInFullSuite(t, "builds a second binary")
	const feature = "../../node/internal/feature/files/"
	routes, err := os.ReadFile(feature + "routes.go")
	if err != nil {
		t.Fatal(err)
	}
	const endOfFirstFunction = "\n}\n"
	withRoute := "\n" + example(t, "walk-copy-route") + endOfFirstFunction
	binary := buildWith(t, map[string]string{
		feature + "copy.go":   example(t, "walk-copy-operation"),
		feature + "routes.go": strings.Replace(string(routes), endOfFirstFunction, withRoute, 1),
	})

	u := newUser(t)
	s := u.serve(u.shell("exec " + strings.Replace(dev, "sandbar", binary, 1)))
	const request = `{"from": "a", "to": "b"}`
	s.Do(204, "PUT S/box/files?path=a", "text")
	s.Do(204, "POST S/box/copy", request)
	if copied := s.Do(200, "GET S/box/files?path=b", "").Body; copied != "text" {
		t.Errorf("the copy holds %q", copied)
	}
	s.Do(200, "GET /v1/audit", "").Has("events.0.action", "file.copy", "events.0.target", "a → b")
	s.Do(400, "POST S/box/copy", `{"from": "a"}`)
	reader := s.API
	reader.Token = s.Do(201, "POST /v1/tokens", `{"scopes": ["read"]}`).Get("token")
	reader.Do(403, "POST S/box/copy", request)
	for route, want := range map[string]string{
		"GET /metrics":         `sandbar_operations_total{action="file.copy",outcome="ok"} 1`,
		"GET /v1/openapi.json": `"copyFile"`,
	} {
		if !strings.Contains(s.Do(200, route, "").Body, want) {
			t.Errorf("%s lacks %s", route, want)
		}
	}
}
