package tree

import (
	"reflect"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

var sample = &node{
	entries: []*Entry{
		{Name: "é", Kind: Symlink, Mode: 0o777, UID: 1000, GID: 1, ModTime: -5, Target: "t", ref: sandbox.Hash{1}},
	},
}

// Stored workspaces depend on these bytes.
func TestFormatOneIsFixed(t *testing.T) {
	if got := string(sample.encode().Data); got != "\x01\x04é\x02t\x06\xfe\x07\xd0\x0f\x02\x09\x00\x00" {
		t.Errorf("%q", got)
	}
}

func FuzzANodeThatDecodesSurvivesARoundTrip(f *testing.F) {
	f.Add(sample.encode().Data, byte(1))
	f.Fuzz(func(t *testing.T, data []byte, refs byte) {
		if n, ok := decode(chunks.Chunk{Refs: make([]sandbox.Hash, refs), Data: data}); ok {
			if again, ok := decode(n.encode()); !ok || !reflect.DeepEqual(n, again) {
				t.Errorf("%+v became %+v", n, again)
			}
		}
	})
}
