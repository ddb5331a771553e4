package layout

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func write(t *testing.T, name, content string) {
	t.Helper()
	err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(content), 0o644))
	if err != nil {
		t.Fatal(err)
	}
}

func TestACopyKeepsModesTimesAndLinks(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	modified := time.Unix(1_000_000_000, 123)
	write(t, from+"/dir/file", "content")
	err := errors.Join(
		os.Chmod(from+"/dir/file", 0o750|os.ModeSetuid),
		os.Chtimes(from+"/dir/file", modified, modified),
		os.Link(from+"/dir/file", from+"/second-name"),
		os.Symlink("dir/file", from+"/link"),
	)
	if err := errors.Join(err, CopyTree(from, to)); err != nil {
		t.Fatal(err)
	}

	file, err := os.Stat(to + "/dir/file")
	if err != nil || file.Mode() != 0o750|os.ModeSetuid || !file.ModTime().Equal(modified) || file.Size() != 7 {
		t.Fatalf("the copy is %+v: %v", file, err)
	}
	if second, err := os.Stat(to + "/second-name"); err != nil || !os.SameFile(file, second) {
		t.Errorf("the hard link became a file of its own: %v", err)
	}
	if target, err := os.Readlink(to + "/link"); target != "dir/file" {
		t.Errorf("the link leads to %q: %v", target, err)
	}
}

func TestACopyMergesDirectoriesAndKeepsExistingFiles(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	write(t, from+"/dir/both", "template")
	write(t, from+"/dir/new", "template")
	write(t, to+"/dir/both", "user")
	if err := CopyTree(from, to); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"both": "user", "new": "template"} {
		if got, err := os.ReadFile(to + "/dir/" + name); string(got) != want {
			t.Errorf("%s has %q, want %q: %v", name, got, want, err)
		}
	}
}
