package oci

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

var file, link, hardLink = rig.File, rig.Link, rig.HardLink

func flatten(t testing.TB, archives ...[]byte) (*Tree, error) {
	var layers []Layer
	for _, data := range archives {
		layers = append(layers, Layer{SectionReader: io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))})
	}
	return Flatten(t.Context(), layers)
}

// listing has a line for each entry below the root: its name, and its content or its target.
func listing(t testing.TB, tree *Tree) (lines []string) {
	var archive bytes.Buffer
	if err := tree.WriteTar(&archive); err != nil {
		t.Fatal(err)
	}
	for in := tar.NewReader(&archive); ; {
		h, err := in.Next()
		if err == io.EOF {
			return lines[1:]
		}
		if err != nil {
			t.Fatal(err)
		}
		content, _ := io.ReadAll(in)
		lines = append(
			lines,
			path.Clean(
				h.Name,
			)+map[byte]string{tar.TypeDir: "/", tar.TypeReg: "=" + string(content), tar.TypeSymlink: ">" + h.Linkname,
				tar.TypeLink: "==" + h.Linkname}[h.Typeflag],
		)
	}
}

func TestLayersLieOverEachOtherAsDockerLaysThem(t *testing.T) {
	type layer = []rig.Entry
	for _, c := range []struct {
		name         string
		lower, upper layer
		want         string
	}{
		{"a whiteout", layer{file("a/b", "1"), file("a/c/d", "2")}, layer{file("a/.wh.c", "")}, "a/ a/b=1"},
		{"an opaque directory, marked after its files", layer{file("a/b", "1")},
			layer{file("a/c", "2"), file("a/.wh..wh..opq", "")}, "a/ a/c=2"},
		{"a whiteout of its own layer's file", nil, layer{file("a", "1"), file(".wh.a", "")}, "a=1"},
		{"a file for a directory", layer{file("a/b", "1")}, layer{file("a", "2")}, "a=2"},
		{"a directory for a link", layer{file("t/x", "1"), link("a", "t")},
			layer{file("a/", ""), file("a/.wh..wh..opq", ""), file("a/y", "2")}, "a/ a/y=2 t/ t/x=1"},
		{"a hard link to a file that is then replaced", layer{file("a", "1"), hardLink("b", "a"), hardLink("c", "./a")},
			layer{file("a", "2")}, "a=2 b=1 c==./b"},
		{"a file behind a link", layer{file("usr/lib/", ""), link("lib", "usr/lib")}, layer{file("lib/x", "1")},
			"lib>usr/lib usr/ usr/lib/ usr/lib/x=1"},
		{"links that would leave", layer{link("a", "../../etc"), link("b", "/etc")},
			layer{file("a/x", "1"), file("b/y", "2")}, "a>../../etc b>/etc etc/ etc/x=1 etc/y=2"},
		{"an absolute name, and a device", layer{file("/a", "1")},
			layer{{Header: tar.Header{Name: "b", Typeflag: tar.TypeChar}}}, "a=1"},
	} {
		tree, err := flatten(t, rig.Tar(t, c.lower...), rig.Tar(t, c.upper...))
		if err != nil {
			t.Errorf("%s: %v", c.name, err)
		} else if got := strings.Join(listing(t, tree), " "); got != c.want {
			t.Errorf("%s: %s, want %s", c.name, got, c.want)
		}
	}
}

func TestALayerThatCannotBeLaidIsRefusedByItsEntry(t *testing.T) {
	for cause, entries := range map[string][]rig.Entry{
		`"a/../../x" climbs out`:           {file("a/../../x", "")},
		`"../.wh.x" climbs out`:            {file("../.wh.x", "")},
		`"../etc/shadow", which climbs`:    {hardLink("a", "../etc/shadow")},
		`"none", which is not an earlier`:  {hardLink("a", "none")},
		`"a/b" lies below a file`:          {file("a", ""), file("a/b", "")},
		`"a/b" lies behind a loop of link`: {link("a", "a"), file("a/b", "")},
		"has a name that is too long":      {file(strings.Repeat("n", 256), "")},
	} {
		if _, err := flatten(t, rig.Tar(t, entries...)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v, want %s", err, cause)
		}
	}
}

// The model is a map from each path to its line of the listing.
func TestRandomLayersComeToWhatAModelDoes(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		model := map[string]string{}
		removeBelow := func(dir string) {
			maps.DeleteFunc(model, func(name, _ string) bool { return strings.HasPrefix(name, dir+"/") })
		}
		pick := func() string {
			return path.Join(
				[]string{"a", "b", "a/a", "a/b", "b/a"}[random.IntN(5)],
				[]string{"", "a", "b"}[random.IntN(3)],
			)
		}
		var layers [][]byte
		for range 1 + random.IntN(4) {
			var hiding, entries []rig.Entry
			for range random.IntN(3) {
				name := pick()
				removeBelow(name)
				if random.IntN(2) == 0 {
					hiding = append(hiding, file(name+"/"+opaque, ""))
				} else {
					hiding = append(hiding, file(path.Join(path.Dir(name), whiteout+path.Base(name)), ""))
					delete(model, name)
				}
			}
			for range random.IntN(6) {
				name := pick()
				content := fmt.Sprint(random.Uint32())
				for i := range name {
					if name[i] == '/' {
						model[name[:i]], entries = name[:i+1], append(entries, file(name[:i+1], ""))
					}
				}
				removeBelow(name)
				model[name], entries = name+"="+content, append(entries, file(name, content))
			}
			layers = append(layers, rig.Tar(t, slices.Insert(entries, random.IntN(len(entries)+1), hiding...)...))
		}
		tree, err := flatten(t, layers...)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if got, want := slices.Sorted(slices.Values(listing(t, tree))),
			slices.Sorted(maps.Values(model)); !slices.Equal(got, want) {
			t.Fatalf("seed %d: %q, want %q", seed, got, want)
		}
	}
}

func FuzzFlatten(f *testing.F) {
	f.Add(
		rig.Tar(f, file("a/b", "1"), link("l", "../a"), hardLink("h", "a/b")),
		rig.Tar(f, file("l/c", "2"), file("a/.wh.b", "")),
	)
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		tree, err := flatten(t, lower, upper)
		if err != nil {
			return
		}
		tree.ForGuest()
		var root bytes.Buffer
		if tree.WriteTar(&root) != nil {
			return
		}
		// Each entry's parent is an earlier directory, so whatever reads the archive follows no link.
		for in, dirs := tar.NewReader(&root), map[string]bool{".": true}; ; {
			h, err := in.Next()
			if err == io.EOF {
				return
			}
			if err != nil || !dirs[path.Dir(path.Clean(h.Name))] || strings.Contains(h.Name+"/", "/../") {
				t.Fatal(h, err)
			}
			dirs[path.Clean(h.Name)] = h.Typeflag == tar.TypeDir
		}
	})
}
