package sandbox

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
)

// Derive returns a 32-byte key that depends on a secret and a purpose. Different purposes give unrelated keys.
func Derive(from []byte, purpose string) []byte {
	// HKDF fails only when it is asked for a much longer key.
	key, _ := hkdf.Key(sha256.New, from, nil, "sandbar "+purpose, 32)
	return key
}

// Sealer returns a cipher whose key is Derive(from, purpose). The cipher chooses its own nonces.
func Sealer(from []byte, purpose string) cipher.AEAD {
	// Neither call can fail with a 32-byte key.
	block, _ := aes.NewCipher(Derive(from, purpose))
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}
