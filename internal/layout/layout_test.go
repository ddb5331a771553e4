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

// nodeFloors are the floors inside node/internal. A package has the floor of the longest entry that its path starts
// with.
var nodeFloors = map[string]int{
	"wiregen": 14,
	"apidoc":  14,
	"api":     13, "upkeep": 13, "systemfiles": 13,
	"door/e2b": 12, "door/mcp": 12,
	"door/preview": 11,
	// A feature may call the operations of the features on the floor below.
	"feature/kits": 10, "feature/templates": 10, "feature/terminals": 10,
	"feature":   9,
	"door/rest": 8,
	"pipeline":  7,
	"route":     6, "idempotency": 6, "codepolicy": 6, "ledger/tracing": 6,
	"op":   5,
	"host": 4, "backups": 4,
	"ledger": 3,
	"auth":   2,
	"gate":   1, "certs": 1, "console": 1, "languages": 1, "listener": 1, "door/httplimit": 1, "door/jsonlimit": 1,
}

// placeOf returns the entry of floors that a package belongs to, and the unit within which imports are free.
// Each feature is a unit of its own.
func placeOf(floors map[string]int, name string) (floor int, unit string, known bool) {
	parts := strings.Split(name, "/")
	twoLevels := strings.Join(parts[:min(len(parts), 2)], "/")
	if floor, known := floors[twoLevels]; known {
		return floor, twoLevels, true
	}
	floor, known = floors[parts[0]]
	if parts[0] == "feature" {
		return floor, twoLevels, known
	}
	return floor, parts[0], known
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
	fromFloor, fromUnit, known := placeOf(ranks, from)
	toFloor, toUnit, _ := placeOf(ranks, to)
	if !known {
		return from + " has no place in the layout"
	}
	if fromUnit != toUnit && toFloor >= fromFloor {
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
		_, known := floors[parts[0]]
		isException := parts[0] == "cmd" || from == "vms/guest" || from == "node/e2e"
		if !known || len(parts) > 1 && !isException && !slices.Contains(parts, "internal") {
			t.Errorf("%s is a public package that the layout does not have", from)
		}
	}
}

func TestTheRulesCatchBreaches(t *testing.T) {
	for from, to := range map[string]string{
		"isolates": module + "storage", "internal/disk": module + "node",
		"node/internal/host": module + "node/internal/op", "node": "github.com/tommie/v8go",
		"node/internal/pipeline":      module + "node/internal/feature/files",
		"node/internal/feature/files": module + "node/internal/feature/runs",
	} {
		if breach(from, to) == "" {
			t.Errorf("%s may import %s", from, to)
		}
	}
}
