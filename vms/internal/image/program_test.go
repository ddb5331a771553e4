package image

import (
	"os"
	"path/filepath"
	"testing"
)

func TestANewVMMLeavesTheOneThatANodeHasFound(t *testing.T) {
	dir := t.TempDir()
	install := func(content string) (resolved string) {
		os.WriteFile(dir+"/new", []byte(content), 0o600)
		if err := installProgram(dir+"/new", dir+"/runsc"); err != nil {
			t.Fatal(err)
		}
		resolved, _ = filepath.EvalSymlinks(dir + "/runsc")
		return resolved
	}
	for path, want := range map[string]string{install("first"): "first", install("second"): "second",
		dir + "/runsc": "second"} {
		if got, err := os.ReadFile(path); string(got) != want {
			t.Errorf("%s has %q, %v; want %q", path, got, err, want)
		}
	}
}
