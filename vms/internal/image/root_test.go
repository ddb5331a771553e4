package image

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/oci"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

// Each node makes a template's root for itself, and a snapshot's memory holds blocks of the root that it had.
func TestTheSameLayersGiveTheSameRootInEveryRelease(t *testing.T) {
	entries := []rig.Entry{
		rig.File("workspace/a", "furniture").Of(70, 0o640),
		rig.File("bin/big", strings.Repeat("big", 100_000)).Of(0, 0o4755),
		rig.HardLink(
			"bin/same",
			"bin/big",
		),
		rig.Link("short", "bin"),
		rig.Link("long", strings.Repeat("long/", 40)),
		rig.File("empty", ""),
	}
	entries[1].PAXRecords = map[string]string{
		"SCHILY.xattr.user.a": "1",
		"SCHILY.xattr.user.b": strings.Repeat("2", 300),
		"SCHILY.xattr.user.c": "3",
	}
	for i := range 500 {
		entries = append(entries, rig.File(fmt.Sprint("many/file-", i), fmt.Sprint(i)))
	}
	layer := rig.Tar(t, entries...)
	root := t.TempDir() + "/" + Root
	for range 5 {
		tree, err := oci.Flatten(
			t.Context(),
			[]oci.Layer{{SectionReader: io.NewSectionReader(bytes.NewReader(layer), 0, int64(len(layer)))}},
		)
		if err != nil {
			t.Fatal(err)
		}
		tree.ForGuest()
		if err := WriteRoot(root, tree.WriteTar, func() error { return nil }); err != nil {
			t.Fatal(err)
		}
		data, _ := os.ReadFile(root)
		if got := fmt.Sprintf("%d %.8x", oci.Format, sha256.Sum256(data)); got != "1 6cdf99f4bd45255c" {
			t.Fatalf("the format and the hash are %s; if the root has to differ, raise oci.Format", got)
		}
	}
	const readFile = `PATH=$PATH:/usr/sbin:/sbin debugfs -R 'cat /many/file-499' "$0"`
	if out, err := exec.Command("sh", "-c", readFile, root).Output(); string(out) != "499" {
		t.Errorf("%v: %s", err, out)
	}
}
