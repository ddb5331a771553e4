package repl

import (
	"io"
	"testing"
	"unicode/utf8"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func FuzzKeysAreAllTakenAndFitTheEditor(f *testing.F) {
	f.Add([]byte("a\tö\r\n\x1b[A\x1b[200~b\n\x1b[201~\x03\xff\x1b\x1b[1;5"))
	f.Fuzz(func(t *testing.T, typed []byte) {
		k := &New(io.Discard, sandbox.Window{Cols: 80, Rows: 24}, &History{}).Keys
		for k.ahead = typed; ; {
			key, size := k.next(32)
			k.ahead = k.ahead[size:]
			if len(key) > 32+len(pasteStart+pasteEnd+`\ufffd`) || !utf8.ValidString(key) {
				t.Fatalf("the editor is given %q", key)
			}
			if size == 0 {
				break
			}
		}
		if len(k.ahead) >= 16 {
			t.Errorf("%q is left", k.ahead)
		}
	})
}
