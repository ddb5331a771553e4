package oci

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func newSpool(t testing.TB) *Spool {
	s := &Spool{Dir: t.TempDir(), Limit: 1 << 20, Admit: func() error { return nil }}
	t.Cleanup(s.Close)
	return s
}

// says returns the last file of an image, or why that cannot be read.
func says(t testing.TB, files Files, tag string) string {
	image, err := Load(files, tag)
	if err != nil {
		return err.Error()
	}
	layers, err := image.Layers(t.Context(), newSpool(t), io.Discard)
	if err != nil {
		return err.Error()
	}
	tree, err := Flatten(t.Context(), layers)
	if err != nil {
		return err.Error()
	}
	return strings.Join(listing(t, tree), " ")
}

func fromArchive(t testing.TB, data []byte, tag string) string {
	files, err := newSpool(t).Archive(t.Context(), func(string) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(data)), nil
	})
	if err != nil {
		return err.Error()
	}
	return says(t, files, tag)
}

func saved(t testing.TB, contents map[string]string) []byte {
	images := map[name.Tag]v1.Image{}
	for text, content := range contents {
		tag, _ := name.NewTag(text)
		images[tag] = rig.Image(t, v1.Config{}, rig.Tar(t, file("f", content)))
	}
	var archive bytes.Buffer
	if err := tarball.MultiWrite(images, &archive); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func TestWhatDockerSavedIsReadCompressedOrNot(t *testing.T) {
	two := saved(t, map[string]string{"app:1": "one", "app:latest": "two"})
	var packed bytes.Buffer
	out := gzip.NewWriter(&packed)
	out.Write(two)
	out.Close()
	encoder, _ := zstd.NewWriter(nil)
	for _, c := range []struct {
		data      []byte
		tag, want string
	}{
		{two, "app:1", "f=one"}, {packed.Bytes(), "docker.io/library/app", "f=two"},
		{encoder.EncodeAll(two, nil), "app", "f=two"},
		{two, "", "choose one of its images"}, {two, "other", "app:1"}, {two[:len(two)/2], "app", "whole"},
		{two[:600], "app", "not a whole tar archive"},
		{rig.Tar(t, file("etc/passwd", "")), "", "give an OCI layout"},
		{saved(t, map[string]string{"big": strings.Repeat("x", 1<<20)}), "", "limit of 1 MiB"},
	} {
		if got := fromArchive(t, c.data, c.tag); !strings.Contains(got, c.want) {
			t.Errorf("%q: %.300s, want %s", c.tag, got, c.want)
		}
	}
}

func TestALayoutGivesThisMachinesImageAndEachBlobIsChecked(t *testing.T) {
	dir := t.TempDir()
	ours := rig.Image(t, v1.Config{}, rig.Tar(t, file("f", "ours")))
	both := mutate.AppendManifests(
		empty.Index,
		mutate.IndexAddendum{
			Add:        rig.Image(t, v1.Config{}),
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}},
		},
		mutate.IndexAddendum{Add: ours, Descriptor: v1.Descriptor{Platform: &platform}},
	)
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: both})); err != nil {
		t.Fatal(err)
	}
	files := func(name string) (io.ReadCloser, error) {
		if f, err := os.Open(filepath.Join(dir, name)); err == nil {
			return f, nil
		}
		return nil, sandbox.FileNotFound
	}
	if got := says(t, files, ""); got != "f=ours" {
		t.Fatal(got)
	}
	manifest, _ := ours.Manifest()
	own, _ := ours.Digest()
	index, _ := both.Digest()
	// each hides the one before
	for _, digest := range []v1.Hash{manifest.Layers[0].Digest, manifest.Config.Digest, own, index} {
		os.WriteFile(filepath.Join(dir, blobName(digest)), rig.Tar(t, file("f", "theirs")), 0o644)
		if got := says(t, files, ""); !strings.Contains(got, "wrong digest") || !strings.Contains(got, digest.Hex) &&
			digest != manifest.Layers[0].Digest {
			t.Error(got)
		}
	}
}

func FuzzArchive(f *testing.F) {
	f.Add(saved(f, map[string]string{"app": "one"}))
	f.Add(
		rig.Tar(
			f,
			file("index.json", `{"manifests": [{"digest": "sha256:`+strings.Repeat("0", 64)+`"}]}`),
			link("manifest.json", "index.json"),
		),
	)
	f.Fuzz(func(t *testing.T, data []byte) {
		files, err := inTar(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
		if err != nil {
			return
		}
		if image, err := Load(files, ""); err == nil && len(image.blobs) != len(image.diffIDs) {
			t.Fatal("a layer would go unchecked")
		}
	})
}
