package storage

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
)

// contents maps each path of an exported workspace to a description of it.
func contents(t testing.TB, w *Workspace) map[string]string {
	var archive bytes.Buffer
	must(t, w.Export(".", &archive, func() error { return nil }))
	all := map[string]string{}
	for in := tar.NewReader(&archive); ; {
		header, err := in.Next()
		if err == io.EOF {
			return all
		}
		must(t, err)
		data, _ := io.ReadAll(in)
		all[strings.TrimSuffix(header.Name, "/")] = header.FileInfo().Mode().Type().String() + header.Linkname + string(
			data,
		)
	}
}

func TestAWorkspaceBehavesLikeTheKernelsFileSystem(t *testing.T) {
	for seed := range uint64(6) {
		r := rand.New(rand.NewPCG(seed, 0))
		s := newTestNode(t)
		dir := t.TempDir()
		w := s.open("a")
		path := func() string {
			parts := make([]string, 1+r.IntN(2))
			for i := range parts {
				parts[i] = string(rune('a' + r.IntN(4)))
			}
			return strings.Join(parts, "/")
		}
		size := func() int { return []int{0, 1, 100, 262_143, 262_144, 262_145, 600_000}[r.IntN(7)] }
		for step := range 250 {
			p := path()
			q := path()
			offset := int64(size())
			var ours, theirs error
			switch op := r.IntN(9); op {
			case 0, 1, 2:
				data := noise(byte(step), size())
				ours = w.WriteAt(p, data, sandbox.Write{Offset: offset, Create: true, Truncate: op == 2})
				var f *os.File
				if f, theirs = os.OpenFile(dir+"/"+p, os.O_WRONLY|os.O_CREATE, 0o644); theirs == nil {
					if op == 2 {
						f.Truncate(offset)
					}
					f.WriteAt(data, offset)
					f.Close()
				}
			case 3, 4:
				_, ours = w.Mkdir(p, 0, false)
				theirs = os.Mkdir(dir+"/"+p, 0o755)
			case 5:
				ours, theirs = w.Remove(p, false), os.Remove(dir+"/"+p)
			case 6:
				ours, theirs = w.Rename(p, q), syscall.Rename(dir+"/"+p, dir+"/"+q)
			case 7:
				ours, theirs = w.Symlink(q, p), os.Symlink(q, dir+"/"+p)
			case 8:
				must(t, w.Close())
				s.sweepNow()
				w = s.open("a")
			}
			if (ours == nil) != (theirs == nil) {
				t.Fatalf("seed %d, step %d on %s and %s: we say %v, the kernel %v", seed, step, p, q, ours, theirs)
			}
		}
		want := map[string]string{}
		filepath.Walk(dir, func(path string, info fs.FileInfo, _ error) error {
			target, _ := os.Readlink(path)
			var data []byte
			if info.Mode().IsRegular() {
				data, _ = os.ReadFile(path)
			}
			if path != dir {
				want[path[len(dir)+1:]] = info.Mode().Type().String() + target + string(data)
			}
			return nil
		})
		if got := contents(t, w); !maps.Equal(got, want) {
			t.Fatalf(
				"seed %d: we hold %v, the kernel %v",
				seed,
				slices.Sorted(maps.Keys(got)),
				slices.Sorted(maps.Keys(want)),
			)
		}
	}
}

func TestALargeDirectoryStaysSortedThroughChurn(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	w := Scratch()
	want := map[string]bool{}
	for step := range 30_000 {
		name := fmt.Sprint(r.IntN(6000))
		if want[name] && (step > 15_000 || r.IntN(4) == 0) {
			must(t, w.Remove(name, false))
			delete(want, name)
		} else if step <= 15_000 || r.IntN(9) == 0 {
			must(t, w.WriteAt(name, nil, sandbox.Write{Create: true}))
			want[name] = true
		}
	}
	var got []string
	for after := ""; ; after = got[len(got)-1] {
		page, err := w.List(".", after, 97)
		must(t, err)
		if len(page) == 0 {
			break
		}
		for _, info := range page {
			got = append(got, info.Name)
		}
	}
	if !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
		t.Errorf("listed %d names, want %d", len(got), len(want))
	}
}

func TestASparseFileGrowsAndShrinksThroughEveryDepth(t *testing.T) {
	w := newTestNode(t).open("a")
	offsets := []int64{0, 1 << 20, 100 << 20, 100 << 30}
	for _, at := range offsets {
		must(t, w.WriteAt("f", []byte("xy"), sandbox.Write{Offset: at, Create: true}))
	}
	for _, cut := range slices.Backward(offsets) {
		must(
			t,
			errors.Join(
				w.WriteAt("f", nil, sandbox.Write{Offset: cut + 1, Truncate: true}),
				w.WriteAt("f", nil, sandbox.Write{Offset: 200 << 30, Truncate: true}),
			),
		)
		for _, at := range offsets {
			got := make([]byte, 2)
			want := map[int]string{-1: "xy", 0: "x\x00", 1: "\x00\x00"}[cmp.Compare(at, cut)]
			if _, err := w.ReadAt("f", got, at); string(got) != want {
				t.Errorf("cut at %d: %q at %d (%v)", cut, got, at, err)
			}
		}
	}
}

func archiveOf(headers ...tar.Header) []byte {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, header := range headers {
		out.WriteHeader(&header)
		out.Write(make([]byte, header.Size))
	}
	out.Close()
	return archive.Bytes()
}

func link(name, to string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: to}
}

var badArchives = map[string][]byte{
	"dots":        archiveOf(tar.Header{Name: "ok"}, tar.Header{Name: "../x"}),
	"absolute":    archiveOf(tar.Header{Name: "/workspace/x"}),
	"link out":    archiveOf(link("l", "/etc"), tar.Header{Name: "l/x"}),
	"link up":     archiveOf(link("d/l", ".."), tar.Header{Name: "d/l/x"}),
	"hard link":   archiveOf(tar.Header{Typeflag: tar.TypeLink, Name: "h", Linkname: "../secret"}),
	"device":      archiveOf(tar.Header{Typeflag: tar.TypeChar, Name: "null"}),
	"root as one": archiveOf(link(".", "/")),
	"cut short":   archiveOf(tar.Header{Name: "f", Size: 2000})[:1500],
	"no end":      archiveOf(tar.Header{Name: "f"}, tar.Header{Name: "g"})[:512],
	"empty":       nil,
	"not tar":     []byte("PK\x03\x04"),
}

func TestAnArchiveKeepsNamesOfAnyBytesAndMayHaveAPipe(t *testing.T) {
	const latin1 = "caf\xe9/men\xfa"
	archive := archiveOf(
		tar.Header{Name: latin1, Format: tar.FormatGNU},
		tar.Header{Typeflag: tar.TypeFifo, Name: "pipe"},
	)
	first := Scratch()
	second := Scratch()
	var own bytes.Buffer
	err := errors.Join(
		first.Import(t.Context(), ".", bytes.NewReader(archive)),
		first.Export(".", &own, func() error { return nil }),
		second.Import(t.Context(), ".", &own),
	)
	if _, _, missing := second.Stat(latin1, false); err != nil || missing != nil {
		t.Fatal(err, missing)
	}
	entries, _, err := volumeOf(first).List(volume.Workspace, "")
	if err != nil || len(entries) != 2 || entries[1].Attr.Type() != volume.TypePipe {
		t.Errorf("a guest finds %+v, %v", entries, err)
	}
}

func TestTheErrorForAMissingPathNamesAllOfIt(t *testing.T) {
	_, _, err := Scratch().Stat("a/b/c.txt", true)
	if want := `"/workspace/a/b/c.txt" does not exist, because "/workspace/a" does not`; sandbox.Public(err).
		Detail != want {
		t.Error(err)
	}
}

func TestABadArchiveChangesNothing(t *testing.T) {
	for name, archive := range badArchives {
		w := Scratch()
		if err := w.Import(t.Context(), "in", bytes.NewReader(archive)); !errors.Is(err, sandbox.InvalidArchive) ||
			len(contents(t, w)) > 0 {
			t.Errorf("%s: %v, leaving %v", name, err, contents(t, w))
		}
	}
}

func FuzzAnArchiveStaysInItsDirectory(f *testing.F) {
	for _, archive := range badArchives {
		f.Add(archive)
	}
	f.Add(
		archiveOf(
			tar.Header{Name: "up/secret", Size: 3},
			tar.Header{Typeflag: tar.TypeLink, Name: "h", Linkname: "up/secret"},
		),
	)
	f.Fuzz(func(t *testing.T, archive []byte) {
		w := Scratch()
		put(t, w, "secret", []byte("s"))
		put(t, w, "in/old", nil)
		must(t, w.Symlink("..", "in/up"))
		w.Import(context.Background(), "in", bytes.NewReader(archive))
		top, _ := w.List(".", "", 9)
		if got, _ := read(w, "secret"); len(top) != 2 || string(got) != "s" {
			t.Errorf("the archive left its directory: %v", top)
		}
	})
}

func FuzzAPathStaysInTheWorkspace(f *testing.F) {
	for _, path := range []string{"..", "../workspace/d", "/", "/etc/passwd", "/workspacex", "out/passwd", "up/..",
		"loop", "d/../..", "a\x00"} {
		f.Add(path, "d/../..")
	}
	f.Add("new/.", "d")
	f.Add("up", "new/")
	f.Fuzz(func(t *testing.T, path, target string) {
		w := Scratch()
		put(t, w, "d/f", nil)
		must(t, errors.Join(w.Symlink("/etc", "out"), w.Symlink("loop", "loop")))
		w.Symlink(target, "up")
		if _, err := w.Put(context.Background(), path, strings.NewReader("x"), sandbox.Put{}); err != nil {
			if sandbox.Public(err).Code == sandbox.Internal {
				t.Error(err)
			}
			return
		}
		_, resolved, err := w.Stat(path, true)
		if rest, inside := strings.CutPrefix(resolved, "/workspace/"); err != nil || !inside ||
			contents(t, w)[rest] != "----------x" {
			t.Errorf("%q was written to %q (%v)", path, resolved, err)
		}
	})
}

func TestAPathThatNamesADirectoryMakesNoFile(t *testing.T) {
	w := Scratch()
	put(t, w, "d/f", nil)
	must(t, w.Symlink("new/", "link"))
	before := contents(t, w)
	for _, path := range []string{"new/", "new/.", "link/"} {
		_, err := w.Put(t.Context(), path, strings.NewReader("x"), sandbox.Put{})
		for op, err := range map[string]error{
			"put": err, "write": w.WriteAt(path, nil, sandbox.Write{Create: true}),
			"copy": w.Copy("d/f", path, false), "rename": w.Rename("d/f", path), "symlink": w.Symlink("d", path),
		} {
			if !errors.Is(err, sandbox.IsDirectory) {
				t.Errorf("%s %q: %v", op, path, err)
			}
		}
	}
	if after := contents(t, w); !maps.Equal(before, after) {
		t.Errorf("%v became %v", before, after)
	}
	must(t, w.Rename("d", "new/"))
}

func TestAnArchivesNameIsMeasuredBeforeItIsCleaned(t *testing.T) {
	archive := archiveOf(tar.Header{Typeflag: tar.TypeDir, Name: "d" + strings.Repeat("/", 100_000)})
	if err := Scratch().Import(t.Context(), ".", bytes.NewReader(archive)); !errors.Is(err, sandbox.InvalidPath) {
		t.Error(err)
	}
}
