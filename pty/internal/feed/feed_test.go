package feed

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAReaderGetsExactlyWhatFollowsItsCursorOrIsToldThatItIsGone(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	var f Feed
	var all []byte
	widths := map[int64]int{} // by the end of a write
	for cols := 80; len(all) < Limit*3/2; cols += random.IntN(5) / 4 {
		data := make([]byte, random.IntN(1<<random.IntN(16)))
		source.Read(data)
		all = append(all, data...)
		if len(data) > 0 {
			widths[int64(len(all))] = cols
		}
		f.Add(
			sandbox.Frame{
				Position: sandbox.Position{ID: "a", Cursor: int64(len(all))},
				Data:     data,
				Window:   sandbox.Window{Cols: cols},
			},
		)

		state := f.State()
		from := random.IntN(len(all) + 1)
		frames := state.Since(sandbox.Position{Cursor: int64(from)})
		got := []byte{}
		for _, frame := range frames {
			got = append(got, frame.Data...)
			if frame.Cursor != int64(from+len(got)) ||
				len(frame.Data) > 0 && frame.Window.Cols != widths[frame.Cursor] {
				t.Fatalf("from %d, a frame ends at %d with %d columns", from, frame.Cursor, frame.Window.Cols)
			}
		}
		if frames != nil && !bytes.Equal(got, all[from:]) || frames == nil && len(all)-from < Limit*9/10 ||
			state.Weight(state.Start()) > Limit {
			t.Fatalf("from %d of %d: %d bytes, and %d are kept", from, len(all), len(got), state.Weight(state.Start()))
		}
	}
	end := f.End().Position
	for _, at := range []sandbox.Position{{ID: "b", Cursor: end.Cursor}, {Cursor: end.Cursor + 1}, {}} {
		if _, kept, _ := f.After(at); kept {
			t.Errorf("%v is kept", at)
		}
	}
	f.Add(sandbox.Frame{Position: sandbox.Position{ID: "a", Cursor: end.Cursor + 2}, Data: []byte("x")})
	if _, kept, _ := f.After(end); kept {
		t.Error("a gap was hidden")
	}
}
