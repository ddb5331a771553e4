package node

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/mesh"
)

func TestTheBestKeyWrapsTheRootAndEveryKeyMayOpenIt(t *testing.T) {
	cluster := mesh.NewKey().Text()
	secrets := mesh.NewKey().Text()
	for _, c := range []struct {
		cfg               Config
		wrapping, opening []string
	}{
		{Config{AdminToken: "admin"}, []string{"admin"}, []string{"admin"}},
		{Config{AdminToken: "admin", ClusterKey: cluster}, []string{cluster}, []string{"admin", cluster}},
		{
			Config{AdminToken: "admin", ClusterKey: cluster, SecretsKey: secrets},
			[]string{secrets},
			[]string{"admin", cluster, secrets},
		},
	} {
		wrapping, opening, err := c.cfg.keysForSecrets()
		if err != nil || !slices.Equal(wrapping, c.wrapping) || !slices.Equal(opening, c.opening) {
			t.Errorf("got %q, %q, %v; want %q, %q", wrapping, opening, err, c.wrapping, c.opening)
		}
	}
}

func TestTheAPIsURLIsOneThatAClientCanUse(t *testing.T) {
	for want, cfg := range map[string]Config{
		"http://127.0.0.1:7070":   {Listen: "0.0.0.0:7070"},
		"http://[::1]:7070":       {Listen: "[::1]:7070"},
		"https://api.example.com": {Listen: ":443", ACMEDomains: []string{"*.example.com", "API.example.com"}},
	} {
		address, err := net.ResolveTCPAddr("tcp", cfg.Listen)
		if err != nil {
			t.Fatal(err)
		}
		if got := cfg.apiURL(address); got != want {
			t.Errorf("got %s; want %s", got, want)
		}
	}
}

func TestOnlyAnAddressThatTheInternetMayReachIsPublic(t *testing.T) {
	for address, want := range map[string]bool{
		"0.0.0.0": true, "::": true, "203.0.113.9": true,
		"127.0.0.1": false, "10.0.0.5": false, "100.64.0.1": false, "fd00::1": false, "fe80::1": false,
	} {
		if public(netip.MustParseAddr(address)) != want {
			t.Errorf("%s: want public to be %v", address, want)
		}
	}
}

func TestAPeersAddressNeedsAHostAndAPort(t *testing.T) {
	for address, want := range map[string]bool{
		"10.0.0.5:7071": true, "fra-1.example.com:7071": true, "[fd00::1]:1": true,
		"10.0.0.5": false, ":7071": false, "0.0.0.0:7071": false, "a:0": false, "a:65536": false, "a:http": false,
	} {
		if isPeerAddress(address) != want {
			t.Errorf("%s: want %v", address, want)
		}
	}
}
