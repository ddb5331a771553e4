package backup

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func sample() []byte {
	var file bytes.Buffer
	w := NewWriter(&file)
	w.Put(Start, "head")
	w.Put(Family, "records")
	w.Write([]byte("chunks"))
	w.Put(Beat, nil)
	w.Put(Whole, nil)
	w.Put(Finish, Summary{Sandboxes: 7})
	return file.Bytes()
}

func TestEveryFlippedBitAndEveryCutIsRefused(t *testing.T) {
	whole := sample()
	if all, err := Check(bytes.NewReader(slices.Concat(whole, whole))); err != nil || len(all) != 2 ||
		all[1].Sandboxes != 7 {
		t.Fatal(all, err)
	}
	for bit := range 8 * len(whole) {
		flipped := bytes.Clone(whole)
		flipped[bit/8] ^= 1 << (bit % 8)
		for _, file := range [][]byte{flipped, whole[:bit/8], slices.Concat(whole, whole[:bit/8], []byte{0})} {
			if _, err := Check(bytes.NewReader(file)); !errors.Is(err, sandbox.InvalidArchive) {
				t.Fatalf("%q: %v", file, err)
			}
		}
	}
	if _, err := Check(bytes.NewReader(bytes.Replace(whole, []byte("backup 2"), []byte("backup 3"),
		1))); !strings.Contains(err.Error(), "upgrade") {
		t.Error(err)
	}
}

func FuzzWhatIsReadIsWhatWasWritten(f *testing.F) {
	f.Add(sample())
	f.Fuzz(func(t *testing.T, file []byte) {
		var again bytes.Buffer
		var w *Writer
		for r := NewReader(bytes.NewReader(file)); ; {
			kind, data, err := r.Next()
			if err != nil {
				if _, refused := Check(&again); refused == nil && err != io.EOF && r.inside || again.Len() > len(file) {
					t.Error(err)
				}
				return
			}
			if kind == Start {
				w = NewWriter(&again)
			}
			w.frame(kind, data)
		}
	})
}
