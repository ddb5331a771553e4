// Package egress is the only gate between sandboxes and the network. It denies by default, resolves names itself,
// checks the address that it dials, and adds credentials after a request has left its sandbox.
//
// A node has one Gate, and each awake sandbox has a Client. An isolate's request enters at Client.Fetch. A guest's TCP
// connection enters at Client.Connect, which either tunnels the bytes, or hands the connection to the interceptor if a
// rule must see each request. Every HTTP request then passes through Client.send. That method asks package policy for a
// verdict, resolves the name, adds credentials, records an audit event, sends the request, and masks the credentials in
// the response.
//
// After a change of policy, Review ends the requests and tunnels that are no longer allowed.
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

// A Cluster gives a gate the cluster's current settings.
type Cluster interface {
	Reach(namespace string) sandbox.Reach
	Secret(namespace, name string) (sandbox.SealedSecret, bool)
	Keys(context.Context) (*keys.Keys, error)
	// Addresses returns the addresses of the cluster's nodes, each with the port of the node's API.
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

	// Tests replace the resolver and the dialer.
	resolver *net.Resolver
	dial     dialer
}

// A Gate serves a node's sandboxes, through a Client for each.
type Gate struct {
	cfg             Config
	cluster         Cluster
	pinned          map[string][]netip.Addr
	roots           func() *x509.CertPool
	addresses       *lru.Cache[string, resolved]
	tokens          *lru.Cache[string, *accessToken]
	namespaceLimits *lru.Cache[string, *namespaceLimits]
	signing         chan struct{}
	// endpoints reaches the operator's own servers, wherever they are.
	endpoints   *http.Transport
	interceptor *interceptor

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
	// The system's roots take several megabytes, so they are loaded on first use.
	g.roots = sync.OnceValue(func() *x509.CertPool {
		system, _ := x509.SystemCertPool()
		roots := cmp.Or(system, x509.NewCertPool())
		roots.AppendCertsFromPEM(g.cfg.Authorities)
		return roots
	})
	// lru.New fails only for a size below 1.
	g.addresses, _ = lru.New[string, resolved](8192)
	g.tokens, _ = lru.New[string, *accessToken](8192)
	g.namespaceLimits, _ = lru.New[string, *namespaceLimits](8192)
	g.signing = make(chan struct{}, maxSigning)
	g.endpoints, g.interceptor = newTransport(g.dialEndpoint), newInterceptor()
	return g, nil
}

// certificatesIn returns only the certificates of a PEM file. Guests receive the result, and the file may also hold a
// private key.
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

// Close closes the gate. End the context of every Client first.
func (g *Gate) Close() {
	g.interceptor.close()
	g.endpoints.CloseIdleConnections()
}

// Issuer is the URL that identities name.
func (g *Gate) Issuer() string { return g.cfg.Issuer }

func (g *Gate) policy(namespace string, network *sandbox.Network) policy.Policy {
	reach := g.cluster.Reach(namespace)
	// The grants were validated when they were set.
	grants, _ := policy.ParseGrants(reach.AllowPrivate)
	if namespace == sandbox.DefaultNamespace {
		more, _ := policy.ParseGrants(g.cfg.AllowPrivate)
		grants = append(grants, more...)
	}
	return policy.Policy{Network: network, Ceiling: reach.Network, Grants: grants, Nodes: g.cluster.Addresses()}
}

// newTransport returns a transport that reuses connections. If secure is true, dial must also do the TLS handshake.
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
		// The receive buffer bounds the memory that a stalled reader can make the node hold.
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20, SendPingTimeout: time.Minute},
	}
}

// secure does the TLS handshake with an upstream server, and verifies its certificate. With upgrades it does not offer
// HTTP/2, because only an HTTP/1 connection can be upgraded.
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
