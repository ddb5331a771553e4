package gate

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/sandbar-edge/sandbar/placement"
)

func ownAddresses(self placement.Node) (all []netip.AddrPort) {
	found, _ := net.InterfaceAddrs()
	for _, address := range append(found, &net.IPNet{IP: net.IPv6loopback}) {
		if network, ok := address.(*net.IPNet); ok {
			addr, _ := netip.AddrFromSlice(network.IP)
			all = append(all, netip.AddrPortFrom(addr.Unmap(), self.APIPort))
		}
	}
	return all
}

const (
	// resolveEvery is how long the addresses of a node's host name are reused.
	resolveEvery   = 20 * time.Second
	resolveTimeout = 2 * time.Second
)

// A resolution has the addresses of a host name, and when they were last looked up.
type resolution struct {
	addresses []netip.Addr
	at        time.Time
}

// refreshed looks the host up again if the resolution is old. If that fails, the old addresses stay.
func (r resolution) refreshed(ctx context.Context, host string) resolution {
	if time.Since(r.at) <= resolveEvery {
		return r
	}
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	if addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host); err == nil {
		r.addresses = addresses
	}
	r.at = time.Now()
	return r
}

// addressFinder returns a function that updates g.addresses, with this machine's addresses and those that each node
// advertises.
func (g *Gate) addressFinder(ctx context.Context) func() {
	last := map[string]resolution{}
	return func() {
		all := ownAddresses(g.cfg.Members.Self())
		now := map[string]resolution{}
		for _, n := range g.cfg.Members.Nodes() {
			host, _, _ := net.SplitHostPort(n.Address)
			now[host] = last[host].refreshed(ctx, host)
			for _, addr := range now[host].addresses {
				all = append(all, netip.AddrPortFrom(addr.Unmap(), n.APIPort))
			}
		}
		last = now
		g.addresses.Store(&all)
	}
}
