package storage

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
)

func volumeOf(w sandbox.Tree) volume.Volume { return w.Volume(1<<30, func(sandbox.Change) {}) }

func file(path, content string) volume.Op {
	attr := volume.Attr{Mode: volume.TypeFile | 0o644, Size: int64(len(content))}
	return volume.Op{Kind: volume.Create, File: volume.File{Path: path}, Attr: attr, Data: []byte(content)}
}

func dir(path string) volume.Op {
	return volume.Op{
		Kind: volume.Create,
		File: volume.File{Path: path},
		Attr: volume.Attr{Mode: volume.TypeDir | 0o755},
	}
}

func hardLink(from, to string) volume.Op {
	return volume.Op{Kind: volume.Link, File: volume.File{Path: from, Inode: 7}, To: to}
}

func apply(t testing.TB, w sandbox.Tree, ops ...volume.Op) {
	t.Helper()
	for _, op := range ops {
		_, err := volumeOf(w).Apply([]volume.Op{op}, true)
		must(t, err)
	}
}

func has(t *testing.T, w *Workspace, want string) {
	t.Helper()
	if got := strings.ReplaceAll(fmt.Sprint(contents(t, w)), "----------", ""); got != "map["+want+"]" {
		t.Errorf("%s; want %s", got, want)
	}
}

func TestTheNamesOfAFileShareItThroughEveryOperationAndARestart(t *testing.T) {
	s := newTestNode(t)
	w := s.open("a")
	pipe := volume.Op{
		Kind: volume.Create,
		File: volume.File{Path: "workspace/pipe"},
		Attr: volume.Attr{Mode: volume.TypePipe},
	}
	apply(
		t,
		w,
		dir("workspace/d"),
		file("workspace/a", "1"),
		hardLink("workspace/a", "workspace/d/b"),
		hardLink("", "outside"),
		pipe,
	)
	must(t, w.WriteAt("a", []byte("2"), sandbox.Write{Append: true}))
	must(t, w.Copy("d", "copy", false))
	must(t, w.Rename("a", "c"))
	must(t, w.WriteAt("d/b", []byte("3"), sandbox.Write{Append: true}))
	must(t, w.Close())
	s.sweepNow()

	w = s.open("a")
	has(t, w, "c:123 copy:d--------- copy/b:12 d:d--------- d/b:123")
	_, err := w.Put(t.Context(), "c", strings.NewReader("4444"), sandbox.Put{})
	must(t, err)
	if data, err := volumeOf(w).Read(volume.File{Inode: 7}, 0, 10); string(data) != "4444" || w.Size() != 6 {
		t.Errorf("%q, %v, of %d bytes in all", data, err, w.Size())
	}
	must(t, w.Remove("d", true))
	must(t, w.ClearSystem())
	has(t, w, "c:4444 copy:d--------- copy/b:12")
	must(t, w.Remove("", true))
	if w.Size() != 0 {
		t.Errorf("%d bytes have no name", w.Size())
	}
}

func TestAGuestThatIgnoresItsCreditIsStoppedNearTheQuota(t *testing.T) {
	const quota = 1 << 20
	w := newTestNode(t).Temporary("a", 1<<30,
		Options{Quota: func() Quota { return Quota{Bytes: quota, Entries: 1000} }})
	defer w.Close()
	v := volumeOf(w)
	block := strings.Repeat("x", volume.MaxData)
	var err error
	for i := 0; err == nil; i++ {
		_, err = v.Apply([]volume.Op{file(fmt.Sprint("workspace/", i), block)}, false)
	}
	if !errors.Is(err, sandbox.GuestFailed) || w.Size() > quota+4*volume.MaxCredit {
		t.Errorf("%v, at %d bytes", err, w.Size())
	}
	if _, err := v.Apply([]volume.Op{file("workspace/f", "x")}, true); err != volume.OverQuota {
		t.Error(err)
	}
	apply(t, w, file("outside", "x"), volume.Op{Kind: volume.Remove, File: volume.File{Path: "workspace/0"}})
	if _, err := v.Apply([]volume.Op{{Kind: volume.Rename, File: volume.File{Path: "outside"}, To: "workspace/f"}},
		true); err != volume.OverQuota {
		t.Error(err)
	}
}

func TestALinkedFileCountsAgainstTheQuotaOnlyWhileItHasANameInTheWorkspace(t *testing.T) {
	w := Scratch()
	move := func(from, to string) volume.Op {
		return volume.Op{Kind: volume.Rename, File: volume.File{Path: from}, To: to}
	}
	for i, step := range []struct {
		op   volume.Op
		size int64
	}{
		{dir("cache"), 0}, {file("cache/a", "12345"), 0}, {hardLink("cache/a", "b"), 0},
		{hardLink("", "workspace/c"), 5},
		{move("cache", "workspace/cache"), 5},
		{volume.Op{Kind: volume.Remove, File: volume.File{Path: "workspace/c"}}, 5},
		{move("workspace/cache", "cache"), 0}, {move("b", "workspace/b"), 5},
	} {
		apply(t, w, step.op)
		if w.Size() != step.size {
			t.Errorf("after step %d it has %d bytes", i, w.Size())
		}
	}
	has(t, w, "b:12345")
}

func TestSmallOpsThatRewriteLargeBlocksUseUpAGuestsCredit(t *testing.T) {
	const blocks = 200
	for name, change := range map[string]func(i int64, op *volume.Op){
		"writes": func(i int64, op *volume.Op) { op.Offset, op.Data = (i+1)*volume.Block-1, []byte("x") },
		"cuts":   func(i int64, op *volume.Op) { op.Attr.Size -= i + 1 },
	} {
		w := Scratch()
		large := file("f", "")
		large.Attr.Size = blocks * volume.Block
		apply(t, w, large)
		var ops []volume.Op
		for i := range int64(blocks) {
			op := volume.Op{Kind: volume.Update, File: large.File, Attr: large.Attr}
			change(i, &op)
			ops = append(ops, op)
		}
		if _, err := volumeOf(w).Apply(ops, false); !errors.Is(err, sandbox.GuestFailed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestATemporaryTreeBoundsWhatIsOverwrittenToo(t *testing.T) {
	w := newTestNode(t).Temporary("a", 1<<20,
		Options{Quota: func() Quota { return Quota{Bytes: 1 << 20, Entries: 10} }})
	defer w.Close()
	var err error
	for i := 0; err == nil && i < 100; i++ {
		_, err = w.Put(t.Context(), "f", bytes.NewReader(noise(byte(i), 100_000)), sandbox.Put{})
	}
	if !errors.Is(err, sandbox.QuotaExceeded) {
		t.Error(err)
	}
}

func TestAGuestThatEndsInTheMiddleOfAnUploadHasNothingOfThatTimeConfirmed(t *testing.T) {
	s := newTestNode(t)
	var w *Workspace
	confirmed := make(chan error, 1)
	halfWay := func(staged, to string) error {
		apply(
			t,
			w,
			volume.Op{
				Kind: volume.Update,
				File: volume.File{Path: to[1:]},
				Attr: file("", "n").Attr,
				Data: []byte("n"),
			},
		)
		apply(t, w, file("workspace/synced", "by a server"))
		go func() { confirmed <- w.Commit(t.Context()) }()
		return sandbox.ErrGuestGone
	}
	w, err := s.Workspace(
		Head{"a", "family", alone, sandbox.Hash{}},
		func(root sandbox.Hash, _ uint64) (sandbox.Replicas, bool, error) {
			return alone, true, s.setHead("a", root)
		},
		Options{
			Quota: func() Quota { return Quota{Bytes: 100, Entries: 100} },
			Relay: func(change func(sandbox.Placer) error) error { return change(halfWay) },
		},
	)
	must(t, err)
	defer w.Close()
	apply(t, w, file("workspace/f", "old"))
	must(t, w.Commit(t.Context()))
	if _, err := w.Put(t.Context(), "f", strings.NewReader("new"), sandbox.Put{}); !errors.Is(err,
		sandbox.Interrupted) || <-confirmed == nil {
		t.Error("the upload, or the server's write, was confirmed:", err)
	}
	has(t, s.open("a"), "f:old")
}

// savedBase returns the files of a base snapshot that some ops made, after saving them and reading them back.
func savedBase(t *testing.T, ops ...volume.Op) sandbox.Tree {
	original, err := OpenBaseSnapshot("")
	must(t, err)
	apply(t, original, ops...)
	var saved bytes.Buffer
	name := filepath.Join(t.TempDir(), "files")
	must(t, errors.Join(original.WriteBaseSnapshot(&saved), os.WriteFile(name, saved.Bytes(), 0o600)))
	base, err := OpenBaseSnapshot(name)
	must(t, err)
	t.Cleanup(func() { base.Close() })
	return base
}

func TestAFileThatWasLinkedFromABaseSnapshotIsTheWorkspacesOwnAfterASecondAdoption(t *testing.T) {
	base := savedBase(t, file("store", "base's"), hardLink("store", "other"))
	w := newTestNode(t).open("a")
	adopt := func() { must(t, w.Adopt(base, false, func(sandbox.Adoption) error { return nil })) }
	remove := func(path string) volume.Op { return volume.Op{Kind: volume.Remove, File: volume.File{Path: path}} }
	adopt()
	apply(t, w, dir("workspace/d"), hardLink("store", "workspace/d/a"), hardLink("store", "workspace/b"))
	adopt()
	must(t, w.WriteAt("b", []byte("my own"), sandbox.Write{}))
	if data, err := volumeOf(w).Read(volume.File{Inode: 7}, 0, 10); string(data) != "base's" {
		t.Errorf("%q, %v", data, err)
	}
	apply(t, w, remove("store"), remove("other"), remove("workspace/b"))
	has(t, w, "d:d--------- d/a:my own")
}

func TestATreeAdoptsABaseSnapshotsFilesWholeOrNotAtAll(t *testing.T) {
	base := savedBase(t, file("system", "base's"), file("workspace/f", "base's"), hardLink("workspace/f", "other"))
	s := newTestNode(t)
	w := s.open("a")
	must(t, w.WriteAt("own", []byte("own"), sandbox.Write{Create: true}))
	if err := w.Adopt(base, true, func(sandbox.Adoption) error {
		return sandbox.ErrGuestGone
	}); err != sandbox.ErrGuestGone {
		t.Error(err)
	}
	has(t, w, "own:own")
	must(t, w.Adopt(base, true, func(a sandbox.Adoption) error {
		apply(t, w, volume.Op{Kind: volume.Rename, File: volume.File{Path: a.Staged[1:] + "/own"}, To: "workspace/own"})
		return nil
	}))
	must(t, w.Close())
	s.sweepNow()
	w = s.open("a")
	has(t, w, "f:base's own:own")
	if data, err := volumeOf(w).Read(volume.File{Path: "system"}, 0, 10); string(data) != "base's" {
		t.Errorf("%q, %v", data, err)
	}
}

func TestAGuestCannotGiveOneNumberToTwoFiles(t *testing.T) {
	removal := volume.Op{Kind: volume.Remove, File: volume.File{Path: "other"}, Keep: 7}
	for _, op := range []volume.Op{hardLink("other", "y"), removal} {
		w := Scratch()
		apply(t, w, file("first", "1"), hardLink("first", "x"), file("other", "2"))
		if _, err := volumeOf(w).Apply([]volume.Op{op}, true); err == nil {
			t.Errorf("%+v was taken", op)
		}
	}
}

func FuzzAGuestsOpsLeaveATreeThatCanBeRead(f *testing.F) {
	at := func(path string) volume.File { return volume.File{Path: path} }
	for _, ops := range [][]volume.Op{
		{file("workspace/../x", "x")}, {file("workspace/link/x", "x")}, {dir("workspace")},
		{dir(strings.Repeat("d/", 300))},
		{hardLink("workspace/d", "workspace/e")},
		{hardLink("workspace/d/f", "x"), {Kind: volume.Forget, File: volume.File{Inode: 7}}},
		{{Kind: volume.Rename, File: at("workspace/d"), To: "workspace/d/e"}},
		{{Kind: volume.Exchange, File: at("workspace/d"), To: "workspace/link"}},
		{{Kind: volume.Remove, File: at("workspace/d"), Keep: 3, Hide: true},
			{Kind: volume.Name, File: volume.File{Inode: 3}, To: "x"}},
		{{Kind: volume.Update, File: at("workspace/d/f"), Attr: volume.Attr{Mode: volume.TypeFile, Size: 1 << 62},
			Offset: 1 << 62, Data: []byte("x")}},
	} {
		encoded, _ := cbor.Marshal(ops)
		f.Add(encoded, true)
		f.Add(encoded, false)
	}
	f.Fuzz(func(t *testing.T, encoded []byte, checked bool) {
		var ops []volume.Op
		cbor.Unmarshal(encoded, &ops)
		w := Scratch()
		apply(t, w, dir("workspace/d"), file("workspace/d/f", "content"))
		must(t, w.Symlink("d", "link"))
		before, err := w.Fingerprint()
		must(t, err)
		_, refusal := w.Volume(1<<20, func(sandbox.Change) {}).Apply(ops, checked)
		after, err := w.Fingerprint()
		must(t, err)
		if refusal != nil && after != before {
			t.Errorf("%v, and yet the tree has changed", refusal)
		}
		contents(t, w)
		must(t, errors.Join(w.ClearSystem(), w.Remove("", true)))
		if w.Size() != 0 {
			t.Errorf("%d bytes are left", w.Size())
		}
	})
}

func FuzzAbsorbTakesAllOrNothing(f *testing.F) {
	for _, path := range []string{"d/f", "../x", "/x", "link/x", "d//x", "", strings.Repeat("d/", 300)} {
		f.Add(path, "file", int64(3), int64(0))
	}
	f.Add("f", "file", int64(1<<62), int64(1<<40))
	f.Add("f", "file", int64(3), int64(-1))
	f.Add("", "", int64(0), int64(0))
	f.Fuzz(func(t *testing.T, path, kind string, size, block int64) {
		w := Scratch()
		w.Mkdir("d", 0, false)
		w.Symlink("d", "link")
		err := w.Absorb(func(take func(sandbox.DiffPart) error) error {
			for _, p := range []sandbox.DiffPart{
				{Entry: &sandbox.Entry{Path: "first", Type: sandbox.TypeDir}},
				{Entry: &sandbox.Entry{Path: path, Type: sandbox.FileType(kind), Size: size}},
				{Block: block, Data: []byte("abc")},
			} {
				if err := take(p); err != nil {
					return err
				}
			}
			return nil
		})
		if _, _, missing := w.Stat("first", false); (err == nil) != (missing == nil) || err == nil &&
			strings.Contains("/"+path+"/", "/../") {
			t.Errorf("%v, and then %v", err, missing)
		}
	})
}
