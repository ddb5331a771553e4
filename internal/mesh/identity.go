package mesh

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Protocol is the version of all that nodes say to each other. A build talks to
// builds of oldestProtocol and later, if they talk to it.
const (
	Protocol       = 2
	oldestProtocol = 2
)

// A Peer is a node, as its certificate describes it.
type Peer struct {
	// ID belongs to a data directory, and Process to one run of the node.
	ID      string `json:"id"`
	Process string `json:"process"`
	// Cluster is empty until the node has joined one.
	Cluster string `json:"cluster"`
	// Address is the host and port at which the node can be reached.
	Address  string `json:"address"`
	Protocol int    `json:"protocol"`
	Oldest   int    `json:"oldest"`
}

// A Refusal says why two nodes will not talk. Trying again does not help.
type Refusal struct{ reason string }

func (r *Refusal) Error() string { return r.reason }

func refuse(format string, args ...any) error { return &Refusal{fmt.Sprintf(format, args...)} }

// An identity proves to other nodes who this node is, and verifies their certificates.
type identity struct {
	Peer
	certificate tls.Certificate
	authorities []ed25519.PublicKey
}

// newIdentity makes a key pair, and signs a certificate for it with each cluster key. Two nodes can then talk if they
// share any one key, which allows keys to be rotated.
func newIdentity(self Peer, keys []Key) (*identity, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	id := &identity{Peer: self, certificate: tls.Certificate{PrivateKey: private}}
	description, _ := json.Marshal(self)
	// The certificate never expires, because the key pair ends with the process, and the nodes' clocks may be wrong.
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: string(description)},
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	for _, key := range keys {
		authority := key.authority()
		der, err := x509.CreateCertificate(
			rand.Reader,
			template,
			&x509.Certificate{Subject: pkix.Name{CommonName: "sandbar"}},
			public,
			authority,
		)
		if err != nil {
			return nil, err
		}
		id.certificate.Certificate = append(id.certificate.Certificate, der)
		id.authorities = append(id.authorities, authority.Public().(ed25519.PublicKey))
	}
	return id, nil
}

// tlsConfig returns the configuration for both clients and servers. It calls checked with each peer, or with the reason
// for refusing the peer.
func (id *identity) tlsConfig(checked func(Peer, error)) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{"sandbar"}, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{id.certificate},
		// VerifyConnection takes the place of the checks of host names and chains.
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			peer, err := id.verify(state.PeerCertificates)
			checked(peer, err)
			return err
		},
	}
}

// verify returns the peer that a chain of certificates describes, if this node may talk to that peer. TLS has already
// proved that the peer holds the private key of the first certificate.
func (id *identity) verify(chain []*x509.Certificate) (Peer, error) {
	vouched := slices.IndexFunc(chain, func(c *x509.Certificate) bool {
		key, ok := c.PublicKey.(ed25519.PublicKey)
		return ok && key.Equal(chain[0].PublicKey) &&
			slices.ContainsFunc(id.authorities, func(authority ed25519.PublicKey) bool {
				return ed25519.Verify(authority, c.RawTBSCertificate, c.Signature)
			})
	})
	if vouched < 0 {
		return Peer{}, refuse("it has another cluster key; give every node the same SANDBAR_CLUSTER_KEY")
	}
	var peer Peer
	if err := json.Unmarshal([]byte(chain[vouched].Subject.CommonName), &peer); err != nil {
		return peer, errors.Join(refuse("its certificate cannot be read; run the same release on both"), err)
	}
	switch {
	case peer.Protocol < id.Oldest || id.Protocol < peer.Oldest:
		return peer, refuse(
			"it speaks protocol %d and this node speaks protocol %d; upgrade the older",
			peer.Protocol,
			id.Protocol,
		)
	case peer.Cluster != id.Cluster && peer.Cluster != "" && id.Cluster != "":
		return peer, refuse(
			`it belongs to cluster %s and this node to cluster %s; `+
				`correct --join, or after a lost quorum run "sandbar recover follow" on those that stayed behind, `+
				`or if one of the two was founded by mistake, empty the data directories of that one`,
			peer.Cluster,
			id.Cluster,
		)
	}
	return peer, nil
}
