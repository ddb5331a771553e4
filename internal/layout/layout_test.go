// Package layout holds the tests of the repository's own rules.
package layout

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/sandbar-edge/sandbar/"

// A package may import its own folder, and any folder of a lower floor.
var floors = map[string]int{
	"cmd":       3,
	"deploy":    3,
	"node":      2,
	"placement": 1,
	"isolates":  1,
	"vms":       1,
	"pty":       1,
	"storage":   1,
	"internal":  0,
}

// The same holds among the packages inside node.
var nodeFloors = map[string]int{
	"wiregen":   6,
	"rest":      5,
	"e2b":       5,
	"mcp":       5,
	"preview":   4,
	"console":   4,
	"service":   3,
	"route":     2,
	"once":      2,
	"backups":   2,
	"bequest":   1,
	"certs":     1,
	"tracing":   1,
	"front":     0,
	"usage":     0,
	"host":      1,
	"files":     0,
	"op":        0,
	"auth":      0,
	"gate":      0,
	"languages": 0,
	"pace":      0,
	"audit":     0,
	"metrics":   0,
}

func breach(from, to string) string {
	if strings.Contains(to, "/v8go") && from != "isolates/internal/engine" {
		return "only the engine imports v8go"
	}
	to, ours := strings.CutPrefix(to, module)
	if !ours {
		return ""
	}
	ranks := floors
	if a, inNode := strings.CutPrefix(from, "node/internal/"); inNode && strings.HasPrefix(to, "node/internal/") {
		from = a
		to = strings.TrimPrefix(to, "node/internal/")
		ranks = nodeFloors
	}
	from, _, _ = strings.Cut(from, "/")
	to, _, _ = strings.Cut(to, "/")
	if _, known := ranks[from]; !known {
		return from + " has no place in the layout"
	}
	if from != to && ranks[to] >= ranks[from] {
		return "imports run downward"
	}
	return ""
}

func lines(t *testing.T, name string, args ...string) []string {
	cmd := exec.Command(name, args...)
	cmd.Dir = "../.."
	out, err := cmd.Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("%s: %v", name, err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestImportsRunDownward(t *testing.T) {
	for _, line := range lines(t, "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		imports := strings.Fields(line)
		from := strings.TrimPrefix(imports[0], module)
		for _, to := range imports[1:] {
			if why := breach(from, to); why != "" {
				t.Errorf("%s imports %s: %s", from, to, why)
			}
		}
		parts := strings.Split(from, "/")
		if _, known := floors[parts[0]]; !known ||
			len(parts) > 1 && parts[0] != "cmd" && from != "vms/guest" && !slices.Contains(parts, "internal") {
			t.Errorf("%s is a public package that the layout does not have", from)
		}
	}
}

func TestTheRulesCatchBreaches(t *testing.T) {
	for from, to := range map[string]string{
		"isolates": module + "storage", "internal/disk": module + "node",
		"node/internal/host": module + "node/internal/service", "node": "github.com/tommie/v8go",
	} {
		if breach(from, to) == "" {
			t.Errorf("%s may import %s", from, to)
		}
	}
}
