package node

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/node/internal/feature/ports"
	"github.com/sandbar-edge/sandbar/node/internal/gate"
)

// Config is a node's settings.
type Config struct {
	Name, Region, Jurisdiction string
	// DataDir belongs to this node alone.
	DataDir string
	// Listen is the API's address.
	Listen     string
	AdminToken string

	// TLSCerts and TLSKeys are files, in pairs. ACMEDomains get their certificates from the authority at
	// ACMEDirectory, by default Let's Encrypt. If ACMEDNSHook names a program, the domains are proved by DNS.
	TLSCerts, TLSKeys, ACMEDomains        []string
	ACMEEmail, ACMEDirectory, ACMEDNSHook string
	// InsecureHTTP allows a public address without TLS.
	InsecureHTTP bool
	// TrustedProxies are addresses and ranges whose X-Forwarded-For names the client.
	TrustedProxies []string
	// ShutdownDelay is how long Close lets the node serve after it has ceased to be ready.
	ShutdownDelay time.Duration

	// OIDCIssuer, if set, signs in the users whose JWTs have one of OIDCAudiences. OIDCRules, in YAML, say what those
	// users may do.
	OIDCIssuer, OIDCRules string
	OIDCAudiences         []string
	// OTLPEndpoint, if set, gets the traces of a TraceRatio of requests.
	OTLPEndpoint string
	TraceRatio   float64

	// ClusterKey is one key that "sandbar keygen" made, or several with commas between
	// while it is rotated. Without one, no other node can join.
	ClusterKey string
	// PeerListen is the UDP address for other nodes, and Advertise the one that they
	// should use, if it differs.
	PeerListen, Advertise string
	// Join holds the addresses of other nodes.
	Join []string
	// Bootstrap allows a new cluster to be founded, if DataDir holds none.
	Bootstrap bool
	// ReplaceAfter is how long a node is down before its files are copied to another.
	// With 0 it is 5 minutes: longer than a restart, which would otherwise move them all.
	ReplaceAfter time.Duration
	// Bucket, if set, is the URL of an S3 bucket for the files of the sandboxes that are
	// first placed on this node.
	Bucket string

	// VMDriver is auto, firecracker, qemu, gvisor or none. By default it is auto.
	VMDriver string
	// WarmVMs is how many guests wait for each template and size that has been used lately.
	WarmVMs int
	// Languages, if set, is a YAML file of more languages.
	Languages string
	// PreviewDomain has the host names of exposed ports. By default it is localhost.
	PreviewDomain string
	// AllowOrigins are the web origins whose pages may use the API and its WebSockets, beside the node's own.
	AllowOrigins []string

	// EgressAllowPrivate are ranges that rules of the default namespace may reach, although they are not public.
	EgressAllowPrivate []string
	// EgressResolve has entries of the form HOST=IP, which take the place of DNS at the gate.
	EgressResolve []string
	// EgressCA, if set, is a file of certificates that the gate and the guests trust beside the system's.
	EgressCA string
	// EgressProxy, if set, is the URL of an HTTP proxy through which the gate reaches public addresses.
	EgressProxy string
	// IdentityIssuer is the URL that sandboxes' identities name. By default it is the API's own address.
	IdentityIssuer string
	// SecretsKey is like ClusterKey, and protects secrets. Without one the cluster key does, or else the admin token.
	SecretsKey string

	// AllowNoJail lets the node start on a host that cannot confine its workers.
	AllowNoJail bool
	// MemoryLimit is how many bytes the node may hold before sandboxes are
	// put to sleep early. With 0 it is 80% of the machine's or the cgroup's.
	MemoryLimit int64
	// MinFreeDiskMB is the free space below which the node takes no new sandboxes. With 0 it is 5% of the disk, up to 2
	// GiB.
	MinFreeDiskMB int64
	Log           *slog.Logger

	// The remaining fields are for tests, and have no flag.

	// FS replaces the disk, so that a test can cut the power.
	FS vfs.FS
	// PeerConn replaces the peer port, so that a test can cut the network.
	PeerConn net.PacketConn
	// FoundAtOnce founds a cluster without first listening for one that knows this node.
	FoundAtOnce bool
	// GuestAgent is the path of sandbar-guest, which does not lie beside a test's binary.
	GuestAgent string
}

func (cfg Config) scheme() string {
	if len(cfg.TLSCerts)+len(cfg.ACMEDomains) > 0 {
		return "https://"
	}
	return "http://"
}

// links returns the maker of preview links, for a node whose API is at an address.
func (cfg Config) links(api *net.TCPAddr) (*ports.Links, error) {
	domain := cfg.PreviewDomain
	// The default is localhost, because browsers and curl resolve its subdomains without DNS.
	if name := strings.ToLower(strings.TrimSpace(domain)); name == "" || name == "localhost" {
		domain = fmt.Sprint(cfg.scheme(), "localhost:", api.Port)
	}
	return ports.NewLinks(domain, cfg.AdminToken)
}

// gate returns the settings of the egress gate, for a node whose API is at an address.
func (cfg Config) gate(api *net.TCPAddr) (g gate.Config, err error) {
	g.Log = cfg.Log
	g.AllowPrivate = cfg.EgressAllowPrivate
	g.Resolve = cfg.EgressResolve
	g.Proxy = cfg.EgressProxy
	g.Issuer = cmp.Or(cfg.IdentityIssuer, cfg.apiURL(api))
	if cfg.EgressCA != "" {
		if g.Authorities, err = os.ReadFile(cfg.EgressCA); err != nil {
			return g, fmt.Errorf("--egress-ca: %w", err)
		}
	}
	g.Wrapping, g.Opening, err = cfg.keysForSecrets()
	return g, err
}

// apiURL returns the API's URL, with the first ACME domain that is no wildcard as its host, if there is such a domain.
func (cfg Config) apiURL(api *net.TCPAddr) string {
	host := api.IP.String()
	if i := slices.IndexFunc(cfg.ACMEDomains, func(name string) bool { return !strings.HasPrefix(name, "*") }); i >= 0 {
		host = strings.ToLower(cfg.ACMEDomains[i])
	} else if api.IP == nil || api.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	return strings.TrimSuffix(cfg.scheme()+net.JoinHostPort(host, fmt.Sprint(api.Port)), ":443")
}

// keysForSecrets returns the keys that wrap the cluster's root key: the secrets keys, or else the cluster keys, or
// else the admin token. All three kinds may open the root, so that an operator can add a better key later.
func (cfg Config) keysForSecrets() (wrapping, opening []string, _ error) {
	secretsKeys, err := mesh.ParseKeys(cfg.SecretsKey)
	if err != nil {
		return nil, nil, fmt.Errorf("SANDBAR_SECRETS_KEY: %w", err)
	}
	clusterKeys, _ := mesh.ParseKeys(cfg.ClusterKey) // Config.clusterKeys reports a malformed key.
	admin := []string{cfg.AdminToken}
	opening = slices.Concat(admin, keyTexts(clusterKeys), keyTexts(secretsKeys))
	switch {
	case len(secretsKeys) > 0:
		return keyTexts(secretsKeys), opening, nil
	case len(clusterKeys) > 0:
		return keyTexts(clusterKeys), opening, nil
	}
	return admin, opening, nil
}

func keyTexts(keys []mesh.Key) (texts []string) {
	for _, key := range keys {
		texts = append(texts, key.Text())
	}
	return texts
}
