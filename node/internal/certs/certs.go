// Package certs gives the API and previews their TLS certificates, from files or from an ACME authority.
//
// Load checks the settings and reads the files, and Listen picks a certificate for each handshake. Keep runs in the
// background: it reloads files that change, and has the certmagic library get and renew the ACME certificates. The
// nodes share certmagic's storage, so the cluster asks the authority only once for each name.
package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Config is an operator's settings. With none, there is no TLS.
type Config struct {
	// Certs and Keys are files, in pairs.
	Certs, Keys []string
	// Domains get certificates from the authority at Directory. With a DNSHook they are proved by DNS.
	Domains                   []string
	Email, Directory, DNSHook string
	Log                       *slog.Logger
}

// Certs are the certificates of one node.
type Certs struct {
	cfg   Config
	pairs []*pair
	acme  atomic.Pointer[managed]
}

// Load reads the files, and returns nil if there is to be no TLS.
func Load(cfg Config) (*Certs, error) {
	if len(cfg.Certs) != len(cfg.Keys) {
		return nil, fmt.Errorf("--tls-cert has %d files and --tls-key %d; "+
			"give one key for each certificate, even if one file has both", len(cfg.Certs), len(cfg.Keys))
	}
	if err := cfg.checkACME(); err != nil || len(cfg.Certs)+len(cfg.Domains) == 0 {
		return nil, err
	}
	c := &Certs{cfg: cfg}
	for i := range cfg.Certs {
		c.pairs = append(c.pairs, &pair{cert: cfg.Certs[i], key: cfg.Keys[i]})
		if _, err := c.pairs[i].load(); err != nil {
			return nil, err
		}
		if leaf := c.pairs[i].current.Load().Leaf; time.Now().After(leaf.NotAfter) {
			cfg.Log.Error("a certificate has expired; replace it", "file", cfg.Certs[i], "expired", leaf.NotAfter)
		}
	}
	return c, nil
}

// Listen adds TLS to a listener. It offers only HTTP/1.1, since under HTTP/2 a write's deadline would also end a
// stream that is merely quiet.
func (c *Certs) Listen(plain net.Listener) net.Listener {
	return tls.NewListener(plain, &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"http/1.1", acmez.ACMETLS1Protocol},
		GetCertificate: c.choose,
	})
}

// choose prefers a file's certificate that fits the client's server name, then an ACME certificate, and then the
// first file's certificate.
func (c *Certs) choose(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	challenge := slices.Contains(hello.SupportedProtos, acmez.ACMETLS1Protocol)
	for _, p := range c.pairs {
		if cert := p.current.Load(); !challenge && hello.ServerName != "" && hello.SupportsCertificate(cert) == nil {
			return cert, nil
		}
	}
	err := errors.New("the node has no certificate yet")
	if m := c.acme.Load(); m != nil {
		var cert *tls.Certificate
		if cert, err = m.choose(hello, challenge); err == nil {
			return cert, nil
		}
	}
	if len(c.pairs) > 0 && !challenge {
		return c.pairs[0].current.Load(), nil
	}
	return nil, err
}

// Keep reloads the files as they change, and gets and renews the ACME certificates, until ctx ends. The node keeps its
// own copy of the ACME certificates in dir.
func (c *Certs) Keep(ctx context.Context, api *net.TCPAddr, files SharedFiles, keys Keys, dir string) {
	if len(c.cfg.Domains) > 0 {
		shared := &store{shared: files, keys: keys, lasting: ctx, own: certmagic.FileStorage{Path: dir}}
		m := manage(ctx, c.cfg, api, shared)
		defer m.cache.Stop()
		c.acme.Store(m)
		var sealing sync.WaitGroup
		defer sealing.Wait()
		sealing.Go(func() {
			if err := shared.sealOldKeys(ctx); err != nil && ctx.Err() == nil {
				c.cfg.Log.Warn("some of ACME's private keys may be unsealed until the next start", "error", err)
			}
		})
	}
	sandbox.Every(ctx, reloadEvery, func() {
		for _, p := range c.pairs {
			p.reload(c.cfg.Log)
		}
	})
}

// Expiry returns when the first certificate expires, in Unix seconds. It is 0 while a domain has no certificate.
func (c *Certs) Expiry() int64 {
	var all []int64
	for _, p := range c.pairs {
		all = append(all, p.current.Load().Leaf.NotAfter.Unix())
	}
	for _, domain := range c.cfg.Domains {
		all = append(all, c.acme.Load().expiry(domain))
	}
	return slices.Min(all)
}
