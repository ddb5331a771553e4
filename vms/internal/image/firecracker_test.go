package image

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func TestFirecrackerIsInstalledOnlyWithItsChecksumOrFromADirectory(t *testing.T) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	const in, suffix = "release-v1.17.0-x86_64/", "-v1.17.0-x86_64"
	zip.Write(
		rig.Tar(
			t,
			rig.File(in+"firecracker"+suffix+".debug", "symbols"),
			rig.File(in+"firecracker"+suffix, "vmm"),
			rig.File(in+"jailer"+suffix, "jail"),
		),
	)
	zip.Close()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Write(packed.Bytes())
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "given.tgz")
	os.WriteFile(file, packed.Bytes(), 0o600)
	right := release{server.URL, "x86_64", fmt.Sprintf("%x", sha256.Sum256(packed.Bytes()))}
	first := t.TempDir()
	for home, from := range map[string]string{first: "", t.TempDir(): file} {
		wrong := release{server.URL, "x86_64", pinned["amd64"].sha256}
		err := wrong.install(t.Context(), home, from)
		left, _ := os.ReadDir(home)
		if !strings.Contains(fmt.Sprint(err), "has SHA-256 "+right.sha256) ||
			len(left) > 0 {
			t.Error(err, left)
		} else if err := right.install(t.Context(), home, from); err != nil {
			t.Error(err)
		}
	}
	home := t.TempDir()
	err := right.install(t.Context(), home, FirecrackerDir(first))
	for name, want := range map[string]string{"firecracker": "vmm", "jailer": "jail"} {
		path, _ := exec.LookPath(filepath.Join(FirecrackerDir(home), name))
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("%s is %q (%v)", name, got, err)
		}
	}
	err = right.install(t.Context(), home, t.TempDir())
	if !strings.Contains(
		fmt.Sprint(err),
		"has firecracker and jailer",
	) {
		t.Error(err)
	}
}
