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

// parts are the settings that have been read and found right.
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

func (cfg Config) read() (p parts, _ error) {
	var mistakes [12]error
	p.api, mistakes[0] = net.ResolveTCPAddr("tcp", cfg.Listen)
	if mistakes[0] != nil {
		return p, fmt.Errorf("--listen: %w; give an address and a port, such as 127.0.0.1:7070", mistakes[0])
	}
	p.certs, mistakes[0] = certs.Load(
		certs.Config{
			Certs:     cfg.TLSCerts,
			Keys:      cfg.TLSKeys,
			Domains:   slices.Clone(cfg.ACMEDomains),
			Email:     cfg.ACMEEmail,
			Directory: cfg.ACMEDirectory,
			DNSHook:   cfg.ACMEDNSHook,
			Log:       cfg.Log,
		},
	)
	if mistakes[0] == nil && p.certs == nil && !cfg.InsecureHTTP && public(p.api.AddrPort().Addr().Unmap()) {
		mistakes[0] = fmt.Errorf(
			"--listen %s may be reached from the internet, and tokens would cross it in the clear; "+
				"give --tls-cert or --acme-domain, listen on a private address, "+
				"or pass --insecure-http if a proxy in front has TLS",
			cfg.Listen,
		)
	}
	p.proxies, mistakes[1] = listener.ParseProxies(cfg.TrustedProxies)
	p.origins, mistakes[2] = rest.ParseOrigins(cfg.AllowOrigins)
	p.provider, mistakes[3] = auth.NewProvider(cfg.OIDCIssuer, cfg.OIDCAudiences, cfg.OIDCRules, cfg.Log)
	p.languages, mistakes[4] = languages.Load(cfg.Languages)
	_, mistakes[5] = cfg.links(p.api)
	_, mistakes[6] = checkFormat(cmp.Or(cfg.FS, vfs.Default), cfg.DataDir)
	_, mistakes[7] = cfg.clusterKeys()
	outside, err := cfg.gate(p.api)
	if err == nil {
		err = outside.Check()
	}
	mistakes[8], mistakes[9] = err, errors.Join(cfg.checkNames(), cfg.checkPeers())
	mistakes[10], mistakes[11] = tracing.Check(
		cfg.OTLPEndpoint,
		cfg.TraceRatio,
	), errors.Join(
		vms.CheckDriver(cmp.Or(cfg.VMDriver, "auto")),
		storage.CheckBucket(cfg.Bucket),
	)
	return p, errors.Join(mistakes[:]...)
}

// sharedSpace is that of carriers, and of many private overlay networks.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

// public is also true of the address that stands for all of a machine's.
func public(a netip.Addr) bool {
	return !a.IsLoopback() && !a.IsPrivate() && !a.IsLinkLocalUnicast() && !sharedSpace.Contains(a)
}

var labelPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func (cfg Config) checkNames() error {
	for flag, value := range map[string]string{"name": cfg.Name, "region": cfg.Region,
		"jurisdiction": cmp.Or(cfg.Jurisdiction, "none")} {
		if !labelPattern.MatchString(value) {
			return fmt.Errorf(
				"--%s is %.80q; use 1 to 63 letters, digits, dots, hyphens or underscores, "+
					"and start with a letter or digit",
				flag,
				value,
			)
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
	host, port, err := net.SplitHostPort(address)
	if number, notOne := strconv.ParseUint(
		port,
		10,
		16,
	); err != nil || notOne != nil || host == "" || number == 0 || len(address) > 200 ||
		net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf(
			"--%s has %.80q; give another node's way to a peer port, such as 10.0.0.5:7071 or fra-1.example.com:7071",
			flag,
			address,
		)
	}
	return nil
}
