package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

func prefixes(list string) (all []netip.Prefix) {
	for text := range strings.FieldsSeq(list) {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

var (
	// reserved are IANA's ranges that are not globally reachable, multicast, the tunnels that wrap
	// IPv4 addresses, and the one public address at which Azure serves its guests.
	reserved = prefixes(
		`0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24
		192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 168.63.129.16/32
		2001::/23 2001:db8::/32 2002::/16 3fff::/20`,
	)
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
)

// reached returns the address that a connection to addr really reaches.
func reached(addr netip.Addr) netip.Addr {
	addr = addr.WithZone("").Unmap()
	switch {
	case nat64.Contains(addr):
		return netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	case addr == netip.IPv4Unspecified():
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case addr == netip.IPv6Unspecified():
		return netip.IPv6Loopback()
	}
	return addr
}

// Public reports whether an address is on the public internet.
func Public(addr netip.Addr) bool {
	return (addr.Is4() || globalIPv6.Contains(addr)) && !slices.ContainsFunc(reserved, func(p netip.Prefix) bool {
		return p.Contains(addr)
	})
}

// parseRange reads a CIDR range, or one address.
func parseRange(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	prefix, err := netip.ParsePrefix(text)
	if addr, notOne := netip.ParseAddr(text); notOne == nil && addr.Zone() == "" {
		prefix = netip.PrefixFrom(addr, addr.BitLen())
		err = nil
	}
	switch {
	case err != nil || prefix.Addr().Is4In6() || nat64.Contains(prefix.Addr()):
		return prefix, fmt.Errorf(
			"%.64q is not a range of addresses; give one such as 10.1.0.0/16, and IPv4 as IPv4",
			text,
		)
	case prefix != prefix.Masked():
		return prefix, fmt.Errorf(
			"%q has bits set beyond its length; give %v, or %v alone",
			text,
			prefix.Masked(),
			prefix.Addr(),
		)
	}
	return prefix, nil
}

// A Grant allows addresses that are not public, at one port. Port 0 allows every port except that of a node's API.
type Grant struct {
	netip.Prefix
	Port uint16
}

// ParseGrants reads ranges, addresses, and addresses with a port. It skips blanks.
func ParseGrants(texts []string) (grants []Grant, _ error) {
	for _, text := range texts {
		if one, err := netip.ParseAddrPort(strings.TrimSpace(text)); err == nil && one.Port() != 0 {
			addr := reached(one.Addr())
			grants = append(grants, Grant{netip.PrefixFrom(addr, addr.BitLen()), one.Port()})
		} else if prefix, err := parseRange(text); err == nil {
			grants = append(grants, Grant{Prefix: prefix})
		} else if strings.TrimSpace(text) != "" {
			return nil, err
		}
	}
	return grants, nil
}

// barred says why an address is denied whatever the rules say, and which grant would allow it. It returns empty strings
// for an address that is not barred.
func (p Policy) barred(addr netip.Addr, port uint16) (what, grant string) {
	own, api := false, false
	for _, node := range p.Nodes {
		same := node.Addr() == addr || node.Addr().IsLoopback() && addr.IsLoopback()
		own, api = own || same, api || same && node.Port() == port
	}
	for _, g := range p.Grants {
		if g.Contains(addr) && (g.Port == port || g.Port == 0 && !api || port == 0) {
			return "", ""
		}
	}
	switch {
	case api:
		return "the API of a node", netip.AddrPortFrom(addr, port).String()
	case !Public(addr):
		return "not a public address", addr.String()
	case own:
		return "the address of a node", addr.String()
	}
	return "", ""
}
