package chunks

import (
	"bytes"
	"crypto/sha256"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func FuzzAChunkThatIsReadHasItsHash(f *testing.F) {
	c := Chunk{Refs: []sandbox.Hash{{1}}, Data: []byte("data")}
	f.Add(c.Record().Bytes)
	f.Add(append(c.header(), c.Data...))
	f.Add([]byte{0x80, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		if record, c, err := Read(bytes.NewReader(data)); err == nil && c.Hash() != record.Hash {
			t.Errorf("%x was read as another", data)
		}
		// A peer can compute a hash, too.
		h := sandbox.Hash(sha256.Sum256(data))
		if c, err := Parse(h, encoder().EncodeAll(data, make([]byte, recordHeader))); err == nil && c.Hash() != h {
			t.Errorf("%x was parsed as another", data)
		}
	})
}
