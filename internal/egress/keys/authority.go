package keys

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"time"
)

// An Authority is the certificate authority that one sandbox trusts. The gate uses it to intercept the sandbox's TLS.
type Authority struct {
	// PEM is the authority's certificate.
	PEM         []byte
	certificate *x509.Certificate
	key, leaves *ecdsa.PrivateKey
}

// Authority derives the authority for an ID. Every node derives exactly the same bytes, so the authority is not stored.
func (k *Keys) Authority(id string) (*Authority, error) {
	root := k.roots[len(k.roots)-rootBytes:]
	a := &Authority{key: signer(root, "authority "+id), leaves: signer(root, "leaves "+id)}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(
			1,
		),
		Subject: pkix.Name{Organization: []string{"Sandbar"},
			CommonName: "Sandbar " + idOf(root)[:8] + " " + id},
		NotBefore:             time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:              time.Date(2120, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	// With no source of randomness, ECDSA signs deterministically, as in RFC 6979.
	der, err := x509.CreateCertificate(nil, template, template, a.key.Public(), a.key)
	if err == nil {
		a.certificate, err = x509.ParseCertificate(der)
	}
	a.PEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return a, err
}

// Leaf returns a certificate for a name or an address.
func (a *Authority) Leaf(host string) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Sandbar gate"}}, DNSNames: []string{host},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.DNSNames = nil
		template.IPAddresses = []net.IP{ip}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.leaves.Public(), a.key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leaves}, err
}
