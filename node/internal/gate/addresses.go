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

// addressFinder returns a function that finds this machine's addresses, and those that each node advertises.
func (g *Gate) addressFinder(ctx context.Context) func() {
	type found struct {
		addresses []netip.Addr
		at        time.Time
	}
	last := map[string]found{}
	return func() {
		all := ownAddresses(g.cfg.Registry.Members.Self())
		now := map[string]found{}
		for _, n := range g.cfg.Registry.Members.Nodes() {
			host, _, _ := net.SplitHostPort(n.Address)
			now[host] = last[host]
			if time.Since(now[host].at) > 20*time.Second {
				ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
				addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
				cancel()
				if err != nil {
					addresses = last[host].addresses
				}
				now[host] = found{addresses, time.Now()}
			}
			for _, addr := range now[host].addresses {
				all = append(all, netip.AddrPortFrom(addr.Unmap(), n.APIPort))
			}
		}
		last = now
		g.addresses.Store(&all)
	}
}
