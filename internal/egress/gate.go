// Package egress is the one gate between sandboxes and the network. It denies by default,
// resolves names itself, checks the address that it dials, and adds credentials after a request
// has left its sandbox.
package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Cluster is what a gate needs to know, as it is at each call.
type Cluster interface {
	Reach(namespace string) sandbox.Reach
	Secret(namespace, name string) (sandbox.SealedSecret, bool)
	Keys(context.Context) (*keys.Keys, error)
	// Addresses are the nodes' own, each with the port of its API.
	Addresses() []netip.AddrPort
}

// Config is an operator's settings.
type Config struct {
	// AllowPrivate is granted to the default namespace.
	AllowPrivate []string
	// Resolve has entries of the form HOST=IP, which take the place of DNS.
	Resolve []string
	// Authorities, as PEM, are trusted beside the system's.
	Authorities []byte
	// Proxy, if set, is the URL of an HTTP proxy for public addresses.
	Proxy string
	// Issuer is the URL that identities name.
	Issuer string

	// Tests replace these.
	resolver *net.Resolver
	dial     dialer
}

// A Gate serves a node's sandboxes, through a Client for each.
type Gate struct {
	cfg        Config
	cluster    Cluster
	pinned     map[string][]netip.Addr
	roots      func() *x509.CertPool
	addresses  *lru.Cache[string, resolved]
	tokens     *lru.Cache[string, *accessToken]
	allowances *lru.Cache[string, *allowance]
	signing    chan struct{}
	// endpoints reaches the operator's own servers, wherever they are.
	endpoints *http.Transport
	front     *front

	mu     sync.Mutex
	flows  map[*flow]struct{}
	counts map[string]int // of flows, by namespace
}

// Check says what is wrong with the settings.
func (cfg Config) Check() error {
	g, err := New(cfg, nil)
	if err == nil {
		g.Close()
	}
	return err
}

// New returns a gate, or what is wrong with its settings.
func New(cfg Config, cluster Cluster) (_ *Gate, err error) {
	cfg.resolver = cmp.Or(cfg.resolver, net.DefaultResolver)
	if cfg.dial == nil {
		cfg.dial = new(net.Dialer).DialContext
	}
	if cfg.Proxy != "" {
		if cfg.dial, err = throughProxy(cfg.Proxy, cfg.dial); err != nil {
			return nil, fmt.Errorf("--egress-proxy: %w", err)
		}
	}
	g := &Gate{cfg: cfg, cluster: cluster, flows: map[*flow]struct{}{}, counts: map[string]int{}}
	if _, err := policy.ParseGrants(cfg.AllowPrivate); err != nil {
		return nil, fmt.Errorf("--egress-allow-private: %w", err)
	} else if g.pinned, err = parsePins(cfg.Resolve); err != nil {
		return nil, fmt.Errorf("--egress-resolve: %w", err)
	} else if g.cfg.Authorities, err = certificatesIn(cfg.Authorities); err != nil {
		return nil, fmt.Errorf("--egress-ca: %w", err)
	} else if u, err := policy.ParseURL(cfg.Issuer); err != nil || u.RawQuery+u.Fragment != "" {
		return nil, errors.New(
			"--identity-issuer: give the URL at which others reach the API, such as https://sandbar.example.com",
		)
	}
	g.cfg.Issuer = strings.TrimRight(cfg.Issuer, "/")
	g.roots = sync.OnceValue(func() *x509.CertPool { // the system's take some megabytes
		system, _ := x509.SystemCertPool()
		roots := cmp.Or(system, x509.NewCertPool())
		roots.AppendCertsFromPEM(g.cfg.Authorities)
		return roots
	})
	g.addresses, _ = lru.New[string, resolved](8192) // which fails only without a size
	g.tokens, _ = lru.New[string, *accessToken](8192)
	g.allowances, _ = lru.New[string, *allowance](8192)
	g.signing = make(chan struct{}, maxSigning)
	g.endpoints, g.front = newTransport(g.dialEndpoint), newFront()
	return g, nil
}

// certificatesIn leaves out all else, since guests get what it returns, and the file may have a key too.
func certificatesIn(file []byte) (certificates []byte, _ error) {
	for block, rest := pem.Decode([]byte(strings.ReplaceAll(string(file), "\ufeff", ""))); block != nil; block,
		rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return nil, err
		}
		certificates = append(certificates, pem.EncodeToMemory(block)...)
	}
	if file != nil && len(certificates) == 0 || len(certificates) > 512<<10 {
		return nil, errors.New("the file must hold certificates as PEM, and at most 512 KiB of them")
	}
	return certificates, nil
}

// Close comes after every client's.
func (g *Gate) Close() {
	g.front.close()
	g.endpoints.CloseIdleConnections()
}

// Issuer is the URL that identities name.
func (g *Gate) Issuer() string { return g.cfg.Issuer }

func (g *Gate) policy(namespace string, network *sandbox.Network) policy.Policy {
	reach := g.cluster.Reach(namespace)
	grants, _ := policy.ParseGrants(reach.AllowPrivate) // each was checked when it was set
	if namespace == sandbox.DefaultNamespace {
		more, _ := policy.ParseGrants(g.cfg.AllowPrivate)
		grants = append(grants, more...)
	}
	return policy.Policy{Network: network, Ceiling: reach.Network, Grants: grants, Nodes: g.cluster.Addresses()}
}

// newTransport keeps connections for reuse. With secure, dial must also shake hands.
func newTransport(dial func(ctx context.Context, address string, secure bool) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return dial(ctx, address, false)
		},
		DialTLSContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return dial(ctx, address, true)
		},
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: 256 << 10,
		MaxIdleConns:           32,
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        30 * time.Second,
		ExpectContinueTimeout:  time.Second,
		// What a reader that stalls can make the node hold.
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20, SendPingTimeout: time.Minute},
	}
}

// secure verifies an upstream. Only HTTP/1 can be upgraded.
func (g *Gate) secure(ctx context.Context, conn net.Conn, host string, upgrades bool) (net.Conn, error) {
	config := &tls.Config{ServerName: host, RootCAs: g.roots(), NextProtos: []string{"h2", "http/1.1"}}
	if upgrades {
		config.NextProtos = nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secured, nil
}
