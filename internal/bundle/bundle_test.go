package bundle

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/evanw/esbuild/pkg/api"
)

// enterProject changes to a new directory that has the given files and an empty generated/ folder.
func enterProject(t *testing.T, files map[string]string) (dir string) {
	tree := fstest.MapFS{"generated": {Mode: os.ModeDir}}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	dir = t.TempDir()
	if err := os.CopyFS(dir, tree); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	return dir
}

func TestABundleIsASCIIAndListsTheLicencesOfOnlyThePackagesThatItUses(t *testing.T) {
	dir := enterProject(t, map[string]string{
		"main.js":                      `import {word} from "used"; console.log(word)`,
		"node_modules/used/index.js":   `/*! A legal comment. */ export const word = "café"`,
		"node_modules/used/LICENSE":    "The used licence.\n",
		"node_modules/unused/index.js": "",
		"node_modules/unused/LICENSE":  "The unused licence.\n",
	})
	result := Build(api.BuildOptions{AbsWorkingDir: dir, EntryPoints: []string{"main.js"}})
	code := string(result.OutputFiles[0].Contents)
	if !strings.Contains(code, `"caf\xE9"`) || strings.Contains(code, "legal") {
		t.Errorf("the bundle is %s", code)
	}
	WriteLicences(result.Metafile)
	_, got, _ := strings.Cut(Read("generated/LICENSES.txt"), "under these licences.\n")
	if want := "\n==== used ====\n\nThe used licence.\n"; got != want {
		t.Errorf("the licences are %q, want %q", got, want)
	}
}

func TestEachLicenceIsListedOnceAndInOrderWhateverItsFileIsCalled(t *testing.T) {
	enterProject(t, map[string]string{
		"node_modules/zod/licence.md":       "Z",
		"node_modules/@scope/part/License":  "S",
		"node_modules/@xterm/xterm/LICENSE": "X",
	})
	WriteLicences(`"node_modules/zod/a.js" "node_modules/@xterm/addon-fit/b.js" ` +
		`"node_modules/@scope/part/lib/c.js" "node_modules/zod/d.js"`)
	_, got, _ := strings.Cut(Read("generated/LICENSES.txt"), "under these licences.\n")
	want := "\n==== @scope/part ====\n\nS\n" + "\n==== @xterm/addon-fit ====\n\nX\n" + "\n==== zod ====\n\nZ\n"
	if got != want {
		t.Errorf("the licences are %q, want %q", got, want)
	}
}
