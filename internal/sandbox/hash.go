package sandbox

import (
	"encoding/hex"
	"fmt"
)

// A Hash is the SHA-256 that names a chunk. The zero Hash names nothing: an
// empty workspace or directory, or a hole in a file.
type Hash [32]byte

func (h Hash) IsZero() bool   { return h == Hash{} }
func (h Hash) String() string { return hex.EncodeToString(h[:]) }

func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != 2*len(h) {
		return fmt.Errorf("a hash has %d digits, not %d", 2*len(h), len(text))
	}
	_, err := hex.Decode(h[:], text)
	return err
}
