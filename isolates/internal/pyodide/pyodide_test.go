package pyodide

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAFileWithAnotherChecksumIsNotInstalled(t *testing.T) {
	dir := t.TempDir()
	other := filepath.Join(t.TempDir(), "other.tgz")
	os.WriteFile(other, []byte("other"), 0o644)
	if err := Install(t.Context(), dir, other); err == nil || !strings.Contains(err.Error(), "SHA-256") {
		t.Errorf("the installation gave %v", err)
	}
	if _, err := Read(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("reading afterwards gave %v", err)
	}
}

func TestUnpackKeepsWhatAnInterpreterNeedsAndConvertsItsScripts(t *testing.T) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	entries := tar.NewWriter(zipped)
	for name, content := range map[string]string{"a.wasm": "\x00asm", "a.mjs": "export let n = 1", "README.md": ""} {
		entries.WriteHeader(&tar.Header{Name: "package/" + name, Size: int64(len(content))})
		entries.Write([]byte(content))
	}
	entries.Close()
	zipped.Close()

	files, err := Unpack(archive.Bytes())
	names := slices.Sorted(maps.Keys(files))
	if err != nil || !slices.Equal(names, []string{"a.mjs", "a.wasm", "cells.py", "outside.py"}) {
		t.Fatalf("got %q: %v", names, err)
	}
	if script := string(files["a.mjs"]); !strings.Contains(script, "module.exports") ||
		string(files["a.wasm"]) != "\x00asm" {
		t.Errorf("the script is %q, and the binary %q", script, files["a.wasm"])
	}
}
