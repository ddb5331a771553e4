package auth

import (
	"crypto/ed25519"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAJWTSignsInOnlyIfItsSignatureAndClaimsAreRight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const issuer = "http://127.0.0.1:1"
		const rules = `[{namespace: users, role: viewer, sandbox: "${sub}"}]`
		p, err := NewProvider(issuer, []string{"sandbar"}, rules, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		public, private, _ := ed25519.GenerateKey(nil)
		_, otherKey, _ := ed25519.GenerateKey(nil)
		// The keys have just been fetched, and the clock stands still, so the provider is never asked.
		p.keys.Store(&keySet{keys: []jose.JSONWebKey{{Key: public}}, at: time.Now()})
		p.asked = time.Now()
		signIn := func(key ed25519.PrivateKey, changes map[string]any) (Principal, error) {
			claims := map[string]any{"iss": issuer, "aud": "sandbar", "sub": "ada", "exp": time.Now().Unix() + 60}
			signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, nil)
			text, _ := jwt.Signed(signer).Claims(claims).Claims(changes).Serialize()
			return p.signIn(t.Context(), text)
		}

		got, err := signIn(private, nil)
		if err != nil || got.ID != "oidc:ada" || got.Namespace != "users" || got.Sandbox != "ada" {
			t.Errorf("a valid JWT gave %+v, %v", got, err)
		}
		if _, err := signIn(otherKey, nil); !errors.Is(err, sandbox.Unauthorized) {
			t.Errorf("a JWT with another signature gave %v", err)
		}
		for want, changes := range map[string]map[string]any{
			"is from":          {"iss": "https://other.test"},
			"is not for":       {"aud": "other"},
			"has expired":      {"exp": time.Now().Unix()},
			"is not valid yet": {"nbf": time.Now().Unix() + 120},
		} {
			if _, err := signIn(private, changes); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%v gave %v, want %q", changes, err, want)
			}
		}
	})
}
