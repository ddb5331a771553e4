package screen

import (
	"context"
	"encoding/json"
	"io"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestTheEmulatorGetsEachWindowsTextAndItsAnswerIsFiltered(t *testing.T) {
	small, large := sandbox.Window{Cols: 10, Rows: 2}, sandbox.Window{Cols: 20, Rows: 4}
	frames := []sandbox.Frame{
		{Window: small, Data: []byte("a")},
		{Window: large, Data: []byte("b")},
		{Window: large, Data: []byte("c"), Position: sandbox.Position{Cursor: 3}},
	}
	var input []byte
	evaluate := func(_ context.Context, _ string, in, result any) error {
		input, _ = json.Marshal(in)
		return json.Unmarshal([]byte(`{"text": "abc\u001b]52;c;clipboard\u0007", "col": 4, "row": 1}`), result)
	}
	got, err := Blank(sandbox.Frame{Window: small}).After(t.Context(), evaluate, frames)

	const wantInput = `[{"cols":10,"rows":2,"text":"\u001bca"},{"cols":20,"rows":4,"text":"bc"}]`
	if string(input) != wantInput {
		t.Errorf("the emulator got %s", input)
	}
	if err != nil || string(got.Data) != Reset+"abc" || got.Col != 4 || got.Window != large || got.Cursor != 3 {
		t.Errorf("got %+v: %v", got, err)
	}
}

func TestAFailedDrawGivesABlankScreenAtTheEnd(t *testing.T) {
	broken := func(context.Context, string, any, any) error { return io.ErrClosedPipe }
	frames := []sandbox.Frame{{Data: []byte("text"), Position: sandbox.Position{Cursor: 4}}}
	got, err := Blank(sandbox.Frame{}).After(t.Context(), broken, frames)
	if err != io.ErrClosedPipe || string(got.Data) != Reset || got.Cursor != 4 {
		t.Errorf("got %+v: %v", got, err)
	}
}
