package isolates

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/runtime"
)

func sameAsNode(t *testing.T, script string, got sandbox.Result) {
	t.Helper()
	script, _ = filepath.Abs(script)
	node := exec.Command("node", script)
	node.Dir = t.TempDir()
	node.Env = append(os.Environ(), "TZ=UTC")
	node.Stderr = os.Stderr
	want, err := node.Output()
	if err != nil || len(want) == 0 {
		t.Fatalf("node %s: %v", script, err)
	}
	if got.Error != nil {
		t.Errorf("%+v", got.Error)
	}
	gotLines := strings.Split(got.Stdout, "\n")
	for i, line := range strings.Split(string(want), "\n") {
		if i >= len(gotLines) || gotLines[i] != line {
			t.Fatalf("line %d\n got %q\nwant %q", i+1, gotLines[min(i, len(gotLines)-1)], line)
		}
	}
}

func TestScriptsPrintWhatTheyPrintOnNode(t *testing.T) {
	scripts, _ := filepath.Glob("testdata/parity/*.js")
	if len(scripts) == 0 {
		t.Fatal("no scripts")
	}
	for _, script := range scripts {
		t.Run(filepath.Base(script), func(t *testing.T) {
			code, _ := os.ReadFile(script)
			sameAsNode(t, script, once(t, sandbox.Run{Code: string(code)}))
			sameAsNode(t, script, newNotebook(t).run(sandbox.Run{Code: string(code)}))
		})
	}
}

func TestNpmPackagesGiveTheSameAnswersAsOnNode(t *testing.T) {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	if err := out.AddFS(os.DirFS("testdata/packages")); err != nil {
		t.Fatal(err)
	}
	out.Close()
	n := newNotebook(t)
	if err := n.files.Import(t.Context(), ".", &archive); err != nil {
		t.Fatal(err)
	}
	code, _ := os.ReadFile("testdata/packages/use.mjs")
	sameAsNode(t, "testdata/packages/use.mjs", n.run(sandbox.Run{Code: string(code)}))
}

// Node 20 lacks these, so the answers are the standard's.
func TestBuiltInsNewerThanV8(t *testing.T) {
	for _, c := range [][2]string{
		{"Object.groupBy([1, 2, 3], n => n % 2 ? 'odd' : 'even')", `{"odd":[1,3],"even":[2]}`},
		{"const { groupBy } = Map; Promise.try(() => 1); [...groupBy([1, 2], n => n > 1)]", "[[false,[1]],[true,[2]]]"},
		{"const { promise, resolve } = Promise.withResolvers(); resolve(3); promise", "3"},
		{"const a = new Set([1, 2]), b = new Set([2, 3]); [a.union(b), a.intersection(b), a.difference(b), " +
			"a.symmetricDifference(b)].map(s => [...s])", "[[1,2,3],[2],[1],[1,3]]"},
		{"const s = new Set([1]); [s.isSubsetOf(new Set([1, 2])), s.isSupersetOf(new Set()), s.isDisjointFrom(s)]",
			"[true,true,false]"},
		{"new Map([[1, 2], [3, 4]]).values().map(n => n * 2).drop(1).toArray()", "[8]"},
		{"Iterator.from({ next: () => ({ value: 1 }) }).take(2).toArray()", "[1,1]"},
		{"Array.fromAsync([Promise.resolve(1)])", "[1]"},
		{"const b = new ArrayBuffer(4, { maxByteLength: 8 }), c = b.transfer(6); " +
			"[b.detached, c.detached, c.byteLength, c.resizable, c.transferToFixedLength().resizable]",
			"[true,false,6,true,false]"},
		{"Atomics.waitAsync(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5).value", `"timed-out"`},
		{"const keys = []; for (const key in [1]) keys.push(key); keys", `["0"]`},
	} {
		check(t, c[0], once(t, sandbox.Run{Code: c[0]}), c[1])
	}
}

// V8 reads a library in place, as Latin-1.
func TestLibrariesAreASCII(t *testing.T) {
	for dir, prefix := range map[string]string{"js": "", "generated": "npm/"} {
		files, _ := fs.Glob(os.DirFS("internal/runtime/"+dir), "*.js")
		for _, file := range files {
			source, err := runtime.Library(prefix + strings.TrimSuffix(file, ".js"))
			if err != nil || bytes.ContainsFunc(source, func(r rune) bool { return r > 127 }) {
				t.Errorf("%s/%s is not ASCII (%v)", dir, file, err)
			}
		}
		if len(files) == 0 {
			t.Errorf("nothing in %s", dir)
		}
	}
}
