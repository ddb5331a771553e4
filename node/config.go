package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/mesh"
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
	// AllowOrigins are those whose pages may use the API and its WebSockets, beside the node's own.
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
	// MemoryLimit is how many bytes the node may hold before idle sandboxes are
	// put to sleep early. With 0 it is 80% of the machine's or the cgroup's.
	MemoryLimit int64
	Log         *slog.Logger

	// Tests cut the power through fs and the network through peerConn, and need not listen
	// for a cluster before they found one.
	fs          vfs.FS
	peerConn    net.PacketConn
	foundAtOnce bool
	// A test's binary has no sandbar-guest beside it.
	agent string
}

var labelPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func (cfg Config) check() error {
	for flag, value := range map[string]string{"name": cfg.Name, "region": cfg.Region, "jurisdiction": cmp.Or(cfg.Jurisdiction, "none")} {
		if !labelPattern.MatchString(value) {
			return fmt.Errorf("--%s is %.80q; use 1 to 63 letters, digits, dots, hyphens or underscores, and start with a letter or digit", flag, value)
		}
	}
	for _, address := range cfg.Join {
		if err := checkAddress("join", address); err != nil {
			return err
		}
	}
	switch {
	case cfg.AdminToken == "":
		return errors.New("a node needs an admin token")
	case cfg.ClusterKey == "" && len(cfg.Join) > 0:
		return errors.New(`set SANDBAR_CLUSTER_KEY to the key that the other nodes have; "sandbar keygen" makes one`)
	case cfg.ReplaceAfter < 0 || cfg.WarmVMs < 0:
		return errors.New("--replace-after and --warm-vms cannot be negative")
	case cfg.Advertise != "":
		return checkAddress("advertise", cfg.Advertise)
	}
	return nil
}

func checkAddress(flag, address string) error {
	host, port, err := net.SplitHostPort(address)
	if number, _ := strconv.ParseUint(port, 10, 16); err != nil || host == "" || number == 0 || len(address) > 200 || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("--%s has %.80q; give another node's way to a peer port, such as 10.0.0.5:7071 or fra-1.example.com:7071", flag, address)
	}
	return nil
}

// gate returns that part of the settings, for a node whose API is at an address.
func (cfg Config) gate(api *net.TCPAddr) (g gate.Config, err error) {
	g.Log, g.AllowPrivate, g.Resolve, g.Proxy = cfg.Log, cfg.EgressAllowPrivate, cfg.EgressResolve, cfg.EgressProxy
	if g.Issuer = cmp.Or(cfg.IdentityIssuer, "http://"+api.String()); cfg.IdentityIssuer == "" && api.IP.IsUnspecified() {
		g.Issuer = fmt.Sprint("http://127.0.0.1:", api.Port)
	}
	if cfg.EgressCA != "" {
		if g.Authorities, err = os.ReadFile(cfg.EgressCA); err != nil {
			return g, fmt.Errorf("--egress-ca: %w", err)
		}
	}
	own, err := mesh.ParseKeys(cfg.SecretsKey)
	if err != nil {
		return g, fmt.Errorf("SANDBAR_SECRETS_KEY: %w", err)
	}
	cluster, _ := mesh.ParseKeys(cfg.ClusterKey) // peering says what is wrong with it
	g.Opening = []string{cfg.AdminToken}
	g.Wrapping = g.Opening
	for _, keys := range [][]mesh.Key{cluster, own} {
		if len(keys) > 0 {
			g.Wrapping = nil
		}
		for _, key := range keys {
			g.Wrapping, g.Opening = append(g.Wrapping, key.Text()), append(g.Opening, key.Text())
		}
	}
	return g, nil
}

// peering is how a node reaches the others.
type peering struct {
	keys    []mesh.Key
	conn    net.PacketConn
	address string
}

func (cfg Config) peering() (p peering, err error) {
	if p.keys, err = mesh.ParseKeys(cfg.ClusterKey); err != nil {
		return p, fmt.Errorf("SANDBAR_CLUSTER_KEY: %w", err)
	} else if len(p.keys) > 4 {
		return p, errors.New("SANDBAR_CLUSTER_KEY holds more than 4 keys; a rotation needs 2")
	} else if len(p.keys) == 0 { // nobody else can have it
		p.keys, cfg.PeerListen, cfg.Advertise = []mesh.Key{mesh.NewKey()}, "127.0.0.1:0", ""
	}
	if p.conn = cfg.peerConn; p.conn == nil {
		if p.conn, err = net.ListenPacket("udp", cfg.PeerListen); err != nil {
			return p, fmt.Errorf("%w; choose another address with --peer-listen", err)
		}
	}
	if p.address = cfg.Advertise; p.address == "" {
		if p.address, err = reachable(p.conn.LocalAddr().(*net.UDPAddr)); err != nil {
			p.conn.Close()
		}
	}
	return p, err
}

// reachable returns the address at which others reach a socket, if there is no doubt.
func reachable(local *net.UDPAddr) (string, error) {
	if !local.IP.IsUnspecified() {
		return local.String(), nil
	}
	all, err := net.InterfaceAddrs()
	var ips []net.IP
	for _, address := range all {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			ips = append(ips, network.IP)
		}
	}
	if len(ips) != 1 {
		return "", errors.Join(fmt.Errorf("the peer port is open on all of this machine's addresses %v; say which the other nodes should use with --advertise HOST:%d", ips, local.Port), err)
	}
	return (&net.UDPAddr{IP: ips[0], Port: local.Port}).String(), nil
}
