package rig

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// An Entry is one file of a layer.
type Entry struct {
	tar.Header
	Content string
}

// File returns a regular file, or a directory if the name ends in a slash.
func File(name, content string) Entry {
	if strings.HasSuffix(name, "/") {
		return Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeDir}}
	}
	return Entry{tar.Header{Name: name, Typeflag: tar.TypeReg}, content}
}

// Link returns a symbolic link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}}
}

// HardLink returns another name for an earlier file.
func HardLink(name, target string) Entry {
	return Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}}
}

// Of returns the entry with an owner, whose group has the same number, and a mode.
func (e Entry) Of(owner int, mode int64) Entry {
	e.Uid = owner
	e.Gid = owner
	e.Mode = mode
	return e
}

// Tar returns a layer.
func Tar(t testing.TB, entries ...Entry) []byte {
	var layer bytes.Buffer
	out := tar.NewWriter(&layer)
	for _, e := range entries {
		e.Size, e.Mode, e.ModTime = int64(len(e.Content)), cmp.Or(e.Mode, 0o755), time.Unix(1e9, 0)
		if err := out.WriteHeader(&e.Header); err != nil {
			t.Fatal(err)
		}
		io.WriteString(out, e.Content)
	}
	out.Close()
	return layer.Bytes()
}

// Image returns an image for this machine's architecture. The layers may already be compressed.
func Image(t testing.TB, config v1.Config, layers ...[]byte) v1.Image {
	image, err := mutate.ConfigFile(
		empty.Image,
		&v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}},
	)
	for _, data := range layers {
		var layer v1.Layer
		if err == nil {
			layer, err = tarball.LayerFromOpener(func() (io.ReadCloser, error) {
				return io.NopCloser(bytes.NewReader(data)), nil
			}, tarball.WithCompressedCaching)
		}
		if err == nil {
			image, err = mutate.AppendLayers(image, layer)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return image
}

// Debian returns the path of a file from the packages that the tests unpack. The name may be a pattern.
func Debian(t testing.TB, name string) string {
	_, here, _, _ := runtime.Caller(0)
	found, _ := filepath.Glob(filepath.Join(here, "../../../bin/debian", name))
	if len(found) == 0 {
		t.Fatalf(`%s is missing; "make test" installs it`, name)
	}
	return found[0]
}

// Copy returns an entry with the content of one of the host's files.
func Copy(t testing.TB, name, from string) Entry {
	content, err := os.ReadFile(from)
	if err != nil {
		t.Fatal(err)
	}
	return File(name, string(content))
}

// BusyBox returns a layer with a shell, its commands, and the users root and app, whose number is 70.
func BusyBox(t testing.TB) []byte {
	entries := []Entry{
		Copy(
			t,
			"bin/busybox",
			Debian(t, "bin/busybox"),
		),
		File("tmp/", "").Of(0, 0o1777),
		File("home/app/", "").Of(70, 0o755),
		File(
			"etc/passwd",
			"root:x:0:0::/root:/bin/sh\napp:x:70:70::/home/app:/bin/sh\n",
		),
		File("etc/group", "root:x:0:\napp:x:70:\n"),
	}
	for name := range strings.FieldsSeq("sh cat chown date echo head httpd id ln ls mkdir od readlink rm sleep stat " +
		"wget") {
		entries = append(entries, Link("bin/"+name, "busybox"))
	}
	return Tar(t, entries...)
}
