package mesh

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Key is a cluster's shared secret. Whoever has it is trusted as a node.
type Key [32]byte

// keyPrefix lets scanners for leaked secrets recognise a key.
const keyPrefix = "sbk_"

// NewKey returns a random key.
func NewKey() (k Key) {
	rand.Read(k[:])
	return k
}

// Text returns the key in the form that ParseKeys reads.
func (k Key) Text() string { return keyPrefix + hex.EncodeToString(k[:]) }

// ParseKeys reads keys that are separated by commas or white space. Its errors never quote the text.
func ParseKeys(text string) (keys []Key, _ error) {
	fields := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return r == ',' || r == '\ufeff' || unicode.IsSpace(r)
	})
	for i, field := range fields {
		digits, prefixed := strings.CutPrefix(field, keyPrefix)
		raw, err := hex.DecodeString(digits)
		if !prefixed || err != nil || len(raw) != len(Key{}) {
			return nil, fmt.Errorf(
				`key %d is not %s and 64 hexadecimal digits; make one with "sandbar keygen"`,
				i+1,
				keyPrefix,
			)
		}
		keys = append(keys, Key(raw))
	}
	return keys, nil
}

func (k Key) derive(purpose string) []byte { return sandbox.Derive(k[:], purpose) }

// authority returns the private key of the cluster's certificate authority. Every holder of k derives the same key.
func (k Key) authority() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(k.derive("authority")) }
