package keys

import (
	"bytes"
	"crypto/x509"
	"testing"
)

func TestASecretOpensOnlyWithItsBindingAndItsRoot(t *testing.T) {
	k := New()
	sealed := k.Seal("hunter2", []byte("api.test"))
	if value, err := k.Open(sealed, []byte("api.test")); value != "hunter2" {
		t.Errorf("got %q, %v", value, err)
	}
	if _, err := k.Open(sealed, []byte("other.test")); err == nil {
		t.Error("the secret opened with another binding")
	}
	if _, err := New().Open(sealed, []byte("api.test")); err == nil {
		t.Error("the secret opened under another root")
	}
}

func TestARotationKeepsOldSecretsAndAuthoritiesAndSealsWithTheNewRoot(t *testing.T) {
	old := New()
	wrapped := old.Next().Wrap("operator")
	if Unwrap("wrong", wrapped) != nil {
		t.Error("the roots opened with the wrong key")
	}
	rotated := Unwrap("operator", wrapped)
	if value, err := rotated.Open(old.Seal("before", nil), nil); value != "before" {
		t.Errorf("an old secret gave %q, %v", value, err)
	}
	if _, err := old.Open(rotated.Seal("after", nil), nil); err == nil || rotated.ID == old.ID {
		t.Error("the rotated keys still use the old root")
	}
	if !bytes.Equal(authority(t, old, "box").PEM, authority(t, rotated, "box").PEM) {
		t.Error("the rotation changed a sandbox's authority")
	}
}

func authority(t *testing.T, k *Keys, id string) *Authority {
	a, err := k.Authority(id)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestALeafIsValidOnlyForItsHostAndItsSandbox(t *testing.T) {
	k := New()
	for _, c := range []struct {
		issuedFor, asked, trusted string
		valid                     bool
	}{
		{"api.test", "api.test", "box", true},
		{"192.0.2.1", "192.0.2.1", "box", true},
		{"api.test", "other.test", "box", false},
		{"api.test", "api.test", "neighbour", false},
	} {
		leaf, err := authority(t, k, "box").Leaf(c.issuedFor)
		if err != nil {
			t.Fatal(err)
		}
		certificate, _ := x509.ParseCertificate(leaf.Certificate[0])
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(authority(t, k, c.trusted).PEM)
		if _, err := certificate.Verify(x509.VerifyOptions{DNSName: c.asked, Roots: roots}); (err == nil) != c.valid {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
