package cli

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func writeFiles(t *testing.T, dir string, files map[string]string) {
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func TestADirectorySurvivesPackingButLosesDangerousModes(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeFiles(t, from, map[string]string{"sub/tool": "content", "skipped": ""})
	os.Chmod(filepath.Join(from, "sub/tool"), 0o777|fs.ModeSetuid)
	os.Symlink("sub/tool", filepath.Join(from, "link"))
	var archive bytes.Buffer
	skip := func(name string, _ fs.FileInfo) (bool, error) { return name == "skipped", nil }
	if err := pack(&archive, from, "copy", skip); err != nil {
		t.Fatal(err)
	}
	if err := unpack(&archive, to, "", new(progress)); err != nil {
		t.Fatal(err)
	}
	if content, err := os.ReadFile(filepath.Join(to, "copy/link")); string(content) != "content" {
		t.Errorf("through the link: got %q and %v", content, err)
	}
	if info, err := os.Stat(filepath.Join(to, "copy/sub/tool")); err != nil || info.Mode() != 0o775 {
		t.Errorf("got %v and %v, want mode 0775", info, err)
	}
	if _, err := os.Stat(filepath.Join(to, "copy/skipped")); err == nil {
		t.Error("the skipped file was copied")
	}
}

func TestUnpackingWritesNothingOutsideItsDirectory(t *testing.T) {
	for _, name := range []string{"../escaped", "up/escaped"} {
		parent := t.TempDir()
		var archive bytes.Buffer
		out := tar.NewWriter(&archive)
		out.WriteHeader(&tar.Header{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."})
		out.WriteHeader(&tar.Header{Name: name, Mode: 0o644})
		out.Close()
		err := unpack(&archive, filepath.Join(parent, "dir"), "", new(progress))
		if entries, _ := os.ReadDir(parent); err == nil || len(entries) != 1 {
			t.Errorf("%s: got the error %v, and the parent has %v", name, err, entries)
		}
	}
}

func TestABrokenCopyLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	writeFiles(t, dir, map[string]string{"f": "old"})
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	out.WriteHeader(&tar.Header{Name: "f", Mode: 0o644, Size: 100})
	io.WriteString(out, "only the start")
	err := unpack(&archive, dir, "", new(progress))
	content, _ := os.ReadFile(filepath.Join(dir, "f"))
	if entries, _ := os.ReadDir(dir); err == nil || string(content) != "old" || len(entries) != 1 {
		t.Errorf("got the error %v, the content %q and the files %v", err, content, entries)
	}
}
