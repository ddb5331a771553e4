package node

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/sandbar-edge/sandbar/internal/mesh"
)

// peering is how a node reaches the others.
type peering struct {
	keys    []mesh.Key
	conn    net.PacketConn
	address string
}

func (cfg Config) clusterKeys() ([]mesh.Key, error) {
	keys, err := mesh.ParseKeys(cfg.ClusterKey)
	if err != nil {
		return nil, fmt.Errorf("SANDBAR_CLUSTER_KEY: %w", err)
	}
	if len(keys) > 4 {
		return nil, errors.New("SANDBAR_CLUSTER_KEY holds more than 4 keys; a rotation needs 2")
	}
	return keys, nil
}

// checkPeers refuses a peer port that nodes on other machines could never reach.
func (cfg Config) checkPeers() error {
	if cfg.ClusterKey == "" || cfg.PeerConn != nil {
		return nil
	}
	local, err := net.ResolveUDPAddr("udp", cfg.PeerListen)
	if err != nil {
		return fmt.Errorf("--peer-listen: %w; give an address and a port, such as 10.0.0.5:7071", err)
	}
	if cfg.Advertise == "" {
		_, err = reachable(local)
	}
	for _, address := range cfg.Join {
		other, _ := netip.ParseAddrPort(address)
		if local.IP.IsLoopback() && other.IsValid() && !other.Addr().IsLoopback() {
			return fmt.Errorf("--peer-listen is %s, from which %s cannot be reached; "+
				"give an address of this machine that the other nodes reach", cfg.PeerListen, address)
		}
	}
	return err
}

func (cfg Config) peering() (p peering, err error) {
	if p.keys, err = cfg.clusterKeys(); err != nil {
		return p, err
	}
	if len(p.keys) == 0 { // The node stays alone, so it gets a key that no other node has, and a loopback port.
		p.keys = []mesh.Key{mesh.NewKey()}
		cfg.PeerListen = "127.0.0.1:0"
		cfg.Advertise = ""
	}
	p.conn = cfg.PeerConn
	if p.conn == nil {
		if p.conn, err = net.ListenPacket("udp", cfg.PeerListen); err != nil {
			return p, fmt.Errorf("%w; choose another address with --peer-listen", err)
		}
	}
	p.address = cfg.Advertise
	if p.address == "" {
		if p.address, err = reachable(p.conn.LocalAddr().(*net.UDPAddr)); err != nil {
			p.conn.Close()
		}
	}
	return p, err
}

// reachable returns the address at which other nodes reach a socket. It fails if there are several candidates.
func reachable(local *net.UDPAddr) (string, error) {
	if local.IP != nil && !local.IP.IsUnspecified() {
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
		ambiguous := fmt.Errorf("the peer port is open on all of this machine's addresses %v; "+
			"say which the other nodes should use with --advertise HOST:%d", ips, local.Port)
		return "", errors.Join(ambiguous, err)
	}
	return (&net.UDPAddr{IP: ips[0], Port: local.Port}).String(), nil
}
