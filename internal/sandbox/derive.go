package sandbox

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
)

// Derive returns a secret's key for one purpose.
func Derive(from []byte, purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, from, nil, "sandbar "+purpose, 32) // fails only on a greater length
	return key
}

// Sealer encrypts with that key, and chooses its own nonces.
func Sealer(from []byte, purpose string) cipher.AEAD {
	block, _ := aes.NewCipher(Derive(from, purpose)) // neither can fail with such sizes
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}
