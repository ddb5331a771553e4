package policy

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

var (
	hostNames = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))
	validName = regexp.MustCompile(`^[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`)
	numeric   = regexp.MustCompile(`^([0-9]+|0x[0-9a-f]*)$`)
)

// ParseHost returns the canonical spelling of a host name or an IP address. For an address, it also returns the parsed
// value.
func ParseHost(text string) (string, netip.Addr, error) {
	if len(text) > 1000 {
		return "", netip.Addr{}, notAHost(text)
	}
	if addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")); err == nil &&
		addr.Zone() == "" {
		return addr.Unmap().String(), addr.Unmap(), nil
	}
	name, err := hostNames.ToASCII(text)
	if err == nil && name != text {
		// The library encodes some input, such as bytes that are not UTF-8, into names that it refuses.
		name, err = hostNames.ToASCII(name)
	}
	name = strings.TrimSuffix(name, ".")
	if err != nil || len(name) > 253 || !validName.MatchString(name) {
		return "", netip.Addr{}, notAHost(text)
	}
	if !numeric.MatchString(name[strings.LastIndexByte(name, '.')+1:]) {
		return name, netip.Addr{}, nil
	}
	if addr, ok := looseAddress(name); ok {
		return addr.String(), addr, nil
	}
	return "", netip.Addr{}, notAHost(text)
}

func notAHost(text string) error {
	return fmt.Errorf("%.100q is neither a host name nor an address", text)
}

// looseAddress reads IPv4 as inet_aton does: 127.1, 0x7f.0.0.1 and 2130706433 are one address.
func looseAddress(name string) (netip.Addr, bool) {
	parts := strings.Split(name, ".")
	whole := uint64(0)
	for i, part := range parts {
		n, err := strconv.ParseUint(part, 0, 32)
		bits := 8
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		if err != nil || !numeric.MatchString(part) || len(parts) > 4 || n >= 1<<bits {
			return netip.Addr{}, false
		}
		whole = whole<<bits | n
	}
	return netip.AddrFrom4([4]byte{byte(whole >> 24), byte(whole >> 16), byte(whole >> 8), byte(whole)}), true
}

// CleanPattern returns the canonical spelling of a pattern: a host, *.host or *.
func CleanPattern(text string) (string, error) {
	text = strings.TrimSpace(text)
	rest, wild := strings.CutPrefix(text, "*.")
	host, addr, err := ParseHost(rest)
	switch {
	case text == "*":
		return text, nil
	case err != nil || wild && addr.IsValid():
		return "", fmt.Errorf(
			"%.100q is not a host; give one such as api.example.com or *.example.com, without a scheme, "+
				"a port or a path",
			text,
		)
	case wild:
		return "*." + host, nil
	}
	return host, nil
}

// Covers reports whether a clean pattern matches a host. If host is itself a pattern, Covers reports whether pattern
// matches everything that host matches.
func Covers(pattern, host string) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return pattern == host || wild && strings.HasSuffix(host, suffix)
}
