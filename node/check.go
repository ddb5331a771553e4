package node

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/certs"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/feature/cluster"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/tracing"
	"github.com/sandbar-edge/sandbar/node/internal/listener"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

// parts are the settings that have been parsed and checked.
type parts struct {
	api       *net.TCPAddr
	certs     *certs.Certs // nil without TLS
	proxies   listener.Proxies
	origins   rest.Origins
	provider  *auth.Provider
	languages languages.Table
}

// Check names every mistake that can be found without starting the node. It changes nothing.
func (cfg Config) Check() error {
	_, err := cfg.read()
	return err
}

// read parses the settings. It reports all mistakes at once, so that an operator can fix them in one go.
func (cfg Config) read() (p parts, err error) {
	p.api, err = net.ResolveTCPAddr("tcp", cfg.Listen)
	if err != nil {
		return p, fmt.Errorf("--listen: %w; give an address and a port, such as 127.0.0.1:7070", err)
	}
	var certsErr, proxiesErr, originsErr, providerErr, languagesErr error
	p.certs, certsErr = cfg.loadCerts(p.api)
	p.proxies, proxiesErr = listener.ParseProxies(cfg.TrustedProxies)
	p.origins, originsErr = rest.ParseOrigins(cfg.AllowOrigins)
	p.provider, providerErr = auth.NewProvider(cfg.OIDCIssuer, cfg.OIDCAudiences, cfg.OIDCRules, cfg.Log)
	p.languages, languagesErr = languages.Load(cfg.Languages)
	_, linksErr := cfg.links(p.api)
	_, formatErr := checkFormat(cmp.Or(cfg.FS, vfs.Default), cfg.DataDir)
	_, keysErr := cfg.clusterKeys()
	return p, errors.Join(
		certsErr, proxiesErr, originsErr, providerErr, languagesErr, linksErr, formatErr, keysErr,
		cfg.checkGate(p.api),
		cfg.checkNames(),
		cfg.checkPeers(),
		tracing.Check(cfg.OTLPEndpoint, cfg.TraceRatio),
		vms.CheckDriver(cmp.Or(cfg.VMDriver, "auto")),
		storage.CheckBucket(cfg.Bucket),
	)
}

// loadCerts returns nil if the node has no TLS. It refuses a public address without TLS, unless the operator insists.
func (cfg Config) loadCerts(api *net.TCPAddr) (*certs.Certs, error) {
	loaded, err := certs.Load(certs.Config{
		Certs:     cfg.TLSCerts,
		Keys:      cfg.TLSKeys,
		Domains:   slices.Clone(cfg.ACMEDomains),
		Email:     cfg.ACMEEmail,
		Directory: cfg.ACMEDirectory,
		DNSHook:   cfg.ACMEDNSHook,
		Log:       cfg.Log,
	})
	if err == nil && loaded == nil && !cfg.InsecureHTTP && public(api.AddrPort().Addr().Unmap()) {
		return nil, fmt.Errorf(
			"--listen %s may be reached from the internet, and tokens would cross it in the clear; "+
				"give --tls-cert or --acme-domain, listen on a private address, "+
				"or pass --insecure-http if a proxy in front has TLS",
			cfg.Listen,
		)
	}
	return loaded, err
}

func (cfg Config) checkGate(api *net.TCPAddr) error {
	settings, err := cfg.gate(api)
	if err != nil {
		return err
	}
	return settings.Check()
}

// sharedSpace is the range that carriers' NAT and many private overlay networks use.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

// public reports whether the internet may reach an address. The unspecified address counts as public.
func public(a netip.Addr) bool {
	return !a.IsLoopback() && !a.IsPrivate() && !a.IsLinkLocalUnicast() && !sharedSpace.Contains(a)
}

var labelPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func (cfg Config) checkNames() error {
	labels := map[string]string{
		"name":         cfg.Name,
		"region":       cfg.Region,
		"jurisdiction": cmp.Or(cfg.Jurisdiction, "none"),
	}
	for flag, value := range labels {
		if !labelPattern.MatchString(value) {
			return fmt.Errorf("--%s is %.80q; use 1 to 63 letters, digits, dots, hyphens or underscores, "+
				"and start with a letter or digit", flag, value)
		}
	}
	for _, address := range cfg.Join {
		if err := checkAddress("join", address); err != nil {
			return err
		}
	}
	switch {
	case cfg.Jurisdiction == cluster.NoJurisdiction:
		return errors.New(`--jurisdiction cannot be "none", which stands for having none; leave it out`)
	case cfg.AdminToken == "":
		return errors.New("a node needs an admin token")
	case cfg.ClusterKey == "" && len(cfg.Join) > 0:
		return errors.New(`set SANDBAR_CLUSTER_KEY to the key that the other nodes have; "sandbar keygen" makes one`)
	case cfg.ReplaceAfter < 0 || cfg.WarmVMs < 0 || cfg.MinFreeDiskMB < 0:
		return errors.New("--replace-after, --warm-vms and --min-free-disk-mb cannot be negative")
	case cfg.Advertise != "":
		return checkAddress("advertise", cfg.Advertise)
	}
	return nil
}

func checkAddress(flag, address string) error {
	if isPeerAddress(address) {
		return nil
	}
	return fmt.Errorf("--%s has %.80q; give another node's way to a peer port, "+
		"such as 10.0.0.5:7071 or fra-1.example.com:7071", flag, address)
}

// isPeerAddress reports whether an address has a host and a port that another node could dial.
func isPeerAddress(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || len(address) > 200 || net.ParseIP(host).IsUnspecified() {
		return false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number != 0
}
