// Package keys derives, from one root that a cluster's nodes share, the keys that seal secrets,
// sign identities and make each sandbox's certificate authority.
package keys

import (
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/go-jose/go-jose/v4"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// format is the first byte of whatever is sealed. AES-GCM follows, with its nonce first.
const format = 1

// rootBytes is the size of one root.
const rootBytes = 32

// Keys are a cluster's root keys. The newest root seals and signs, and every root can open. Certificate authorities
// always derive from the oldest root, because guests that are running or asleep already trust them.
type Keys struct {
	// ID identifies the newest root. It is not secret.
	ID      string
	roots   []byte // newest first
	secrets []cipher.AEAD
	signing *ecdsa.PrivateKey
}

// New returns keys with one random root.
func New() *Keys { return new(Keys).Next() }

// Next returns a copy of the keys with a new root added.
func (k *Keys) Next() *Keys {
	root := make([]byte, rootBytes)
	rand.Read(root)
	return fromRoots(append(root, k.roots...))
}

func fromRoots(roots []byte) *Keys {
	k := &Keys{ID: idOf(roots[:rootBytes]), roots: roots, signing: signer(roots[:rootBytes], "identity")}
	for root := range slices.Chunk(roots, rootBytes) {
		k.secrets = append(k.secrets, sandbox.Sealer(root, "secrets"))
	}
	return k
}

func idOf(root []byte) string { return hex.EncodeToString(sandbox.Derive(root, "id")[:8]) }

func signer(from []byte, purpose string) *ecdsa.PrivateKey {
	for try := 0; ; try++ {
		// About one derived number in 2^32 is not a valid key, so the loop tries again.
		if key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(),
			sandbox.Derive(from, fmt.Sprint(purpose, " ", try))); err == nil {
			return key
		}
	}
}

func open(aead cipher.AEAD, sealed, binding []byte) ([]byte, error) {
	if len(sealed) == 0 || sealed[0] != format {
		return nil, errors.New("it has a format that this build does not read")
	}
	return aead.Open(nil, nil, sealed[1:], binding)
}

// Wrap returns the roots, encrypted under an operator's key.
func (k *Keys) Wrap(key string) []byte {
	return sandbox.Sealer([]byte(key), "root").Seal([]byte{format}, nil, k.roots, nil)
}

// Unwrap is the inverse of Wrap. With another key it returns nil.
func Unwrap(key string, wrapped []byte) *Keys {
	root, err := open(sandbox.Sealer([]byte(key), "root"), wrapped, nil)
	if err != nil {
		return nil
	}
	return fromRoots(root)
}

// Seal encrypts a secret's value. Open succeeds only if it is given the same binding.
func (k *Keys) Seal(value string, binding []byte) []byte {
	return k.secrets[0].Seal([]byte{format}, nil, []byte(value), binding)
}

// Open is the inverse of Seal.
func (k *Keys) Open(sealed, binding []byte) (_ string, err error) {
	var value []byte
	for _, aead := range k.secrets {
		if value, err = open(aead, sealed, binding); err == nil {
			break
		}
	}
	return string(value), err
}

// Algorithm is the algorithm of every signature.
const Algorithm = jose.ES256

// Sign returns a signed JWT whose "typ" header is kind.
func (k *Keys) Sign(kind string, claims map[string]any) (string, error) {
	signer, err := jose.NewSigner(
		jose.SigningKey{Algorithm: Algorithm, Key: k.signing},
		(&jose.SignerOptions{}).WithType(jose.ContentType(kind)).WithHeader("kid", k.ID),
	)
	if err != nil {
		return "", err
	}
	// The claims are text and numbers, so encoding cannot fail.
	payload, _ := json.Marshal(claims)
	signed, err := signer.Sign(payload)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}

// Published returns the public keys that verify the tokens from Sign.
func (k *Keys) Published() jose.JSONWebKeySet {
	return jose.JSONWebKeySet{
		Keys: []jose.JSONWebKey{{Key: k.signing.Public(), KeyID: k.ID, Algorithm: string(Algorithm), Use: "sig"}},
	}
}
