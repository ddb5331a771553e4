package storage

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func exported(t *testing.T, w *Workspace) []byte {
	var archive bytes.Buffer
	if err := w.Export("", &archive, func() error { return nil }); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func TestATreeThatAbsorbsEachDifferenceStaysTheSame(t *testing.T) {
	random, w, mirror := rand.New(rand.NewPCG(1, 2)), Scratch(), Scratch()
	path := func() string { return fmt.Sprint([]string{"", "a/", "a/b/", "7/"}[random.IntN(4)], random.IntN(400)) }
	for round := range 30 {
		for range random.IntN(200) { // some fail, as they would for a user
			switch random.IntN(8) {
			case 0:
				w.Remove(path(), true)
			case 1:
				w.Rename(path(), path())
			case 2:
				w.Symlink(path(), path())
			default:
				w.Put(t.Context(), path(), strings.NewReader(path()), sandbox.Put{})
			}
		}
		if err := errors.Join(mirror.Absorb(w.Unseen()), w.KeepMachine(func(func(sandbox.Piece) error) error { return nil }, true)); err != nil {
			t.Fatal(err)
		} else if !bytes.Equal(exported(t, w), exported(t, mirror)) {
			t.Fatalf("they differ after round %d", round)
		}
	}
	w.Unseen()(func(p sandbox.Piece) error {
		t.Errorf("%+v has been seen", p.Entry)
		return nil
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
		err := w.Absorb(func(take func(sandbox.Piece) error) error {
			for _, p := range []sandbox.Piece{
				{Entry: &sandbox.Entry{Path: "first", Type: sandbox.TypeDir}}, {Entry: &sandbox.Entry{Path: path, Type: sandbox.FileType(kind), Size: size}}, {Block: block, Data: []byte("abc")},
			} {
				if err := take(p); err != nil {
					return err
				}
			}
			return nil
		})
		if _, _, missing := w.Stat("first", false); (err == nil) != (missing == nil) || err == nil && strings.Contains("/"+path+"/", "/../") {
			t.Errorf("%v, and then %v", err, missing)
		}
	})
}
