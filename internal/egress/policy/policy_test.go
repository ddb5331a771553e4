package policy

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func parsed(text string) (*sandbox.Network, error) {
	var n sandbox.Network
	if err := json.Unmarshal([]byte(text), &n); err != nil {
		return nil, err
	}
	return Clean("network", &n)
}

func network(t *testing.T, text string) *sandbox.Network {
	t.Helper()
	n, err := parsed(text)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// target reads "HOST [PORT [METHOD PATH]]".
func target(t *testing.T, text string) (found Target) {
	t.Helper()
	var host string
	fmt.Sscan(text, &host, &found.Port, &found.Method, &found.Path)
	var err error
	if found.Host, found.Addr, err = ParseHost(host); err != nil {
		t.Fatal(err)
	}
	return found
}

func summary(v Verdict) string {
	return map[bool]string{true: "allow", false: "deny"}[v.Allowed] + map[bool]string{true: " inspect"}[v.Inspect] +
		" " + v.By
}

func TestNothingIsAllowedByDefault(t *testing.T) {
	for _, text := range []string{"example.com 443 GET /", "pypi.org 443", "pypi.org", "93.184.216.34 80"} {
		v := Policy{}.Decide(target(t, text))
		if v.Allowed ||
			!strings.Contains(v.Reason, `preset locked; to allow it, add {"host": "`+strings.Fields(text)[0]) {
			t.Errorf("%s: %+v", text, v)
		}
	}
}

func TestTheFirstRuleThatMatchesDecides(t *testing.T) {
	p := Policy{Network: network(t, `{"preset": "balanced", "rules": [
		{"host": "API.Example.com.", "paths": ["/admin/*"], "action": "deny"},
		{"host": "api.example.com", "methods": ["get"], "paths": ["/v1/*", "/", "/a%2fb"]},
		{"host": "*.example.com", "ports": [5432]},
		{"cidr": "93.184.216.0/24"},
		{"host": "gitlab.com", "action": "deny"},
		{"host": "bücher.example"}]}`)}
	for text, want := range map[string]string{
		"api.example.com 443 GET /v1/a/b":          "allow rules[1]",
		"api.example.com 443 GET /":                "allow rules[1]",
		"api.example.com 443 GET /v2":              "deny preset balanced",
		"api.example.com 443 POST /v1/a":           "deny preset balanced",
		"api.example.com 443 GET /admin":           "deny rules[0]",
		"api.example.com 443 GET //ADMIN/x":        "deny rules[0]",
		"api.example.com 443 GET /v1/../admin/x":   "deny rules[0]",
		"api.example.com 443 GET /v1/%2e%2e/root":  "deny rules[0]",
		"api.example.com 443 GET /v1/..;/root":     "deny rules[0]",
		"api.example.com 443":                      "allow inspect rules[1]",
		"api.example.com 443 GET /v1%2Fother/x":    "deny preset balanced",
		"api.example.com 443 GET /admin%2Fx":       "deny rules[0]",
		"api.example.com 443 GET /v1/%252e%252e/x": "deny rules[0]",
		"api.example.com 443 GET /%76%31/a%2Fb":    "allow rules[1]",
		"api.example.com 443 GET /a%2Fb":           "allow rules[1]",
		"api.example.com 443 GET /a/b":             "deny preset balanced",
		"db.example.com 5432":                      "allow rules[2]",
		"a.b.example.com 5432":                     "allow rules[2]",
		"db.example.com":                           "allow inspect rules[2]",
		"db.example.com 5433":                      "deny preset balanced",
		"example.com 5432":                         "deny preset balanced",
		"badexample.com 5432":                      "deny preset balanced",
		"93.184.216.34 25":                         "allow rules[3]",
		"93.184.217.34 25":                         "deny preset balanced",
		"GitLab.com. 443":                          "deny rules[4]",
		"xn--bcher-kva.example 443":                "allow rules[5]",
		"pypi.org 443":                             "allow preset balanced",
		"pypi.org 22":                              "deny preset balanced",
		"pypi.org.example.net 443":                 "deny preset balanced",
	} {
		if got := strings.Replace(summary(p.Decide(target(t, text))), "the sandbox's ", "", 1); got != want {
			t.Errorf("%s: %s, want %s", text, got, want)
		}
	}
}

func TestPrivateAddressesAreDeniedHoweverTheyAreSpelled(t *testing.T) {
	for _, n := range []string{`{"preset": "open"}`, `{"rules": [{"host": "*"}]}`,
		`{"rules": [{"cidr": "0.0.0.0/0"}, {"cidr": "::/0"}]}`} {
		p := Policy{Network: network(t, n), Nodes: []netip.AddrPort{netip.MustParseAddrPort("93.184.216.7:7070")}}
		for host := range strings.FieldsSeq(`127.0.0.1 127.1 2130706433 0x7f000001 0177.0.0.1 0x7F.1 127.0.0.1. １２７。０。０。１ 0 0.0.0.0 [::1] :: ::ffff:127.0.0.1 ::ffff:a00:1
			10.0.0.1 172.31.255.255 192.168.1.1 169.254.169.254 0251.0376.0251.0376 100.100.100.200 168.63.129.16 198.18.0.1 224.0.0.1 255.255.255.255
			fd00:ec2::254 fe80::1 ff02::1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1 ::127.0.0.1 93.184.216.7 64:ff9b::5db8:d807`) {
			if v := p.Decide(target(t, host+" 80")); v.Allowed || !strings.Contains(v.Reason, "allowPrivate") {
				t.Errorf("%s under %s: %+v", host, n, v)
			}
		}
		for host := range strings.FieldsSeq("93.184.216.34 172.32.0.1 100.128.0.1 2606:4700::1111 64:ff9b::5db8:d822") {
			if v := p.Decide(target(t, host+" 80")); !v.Allowed {
				t.Errorf("%s under %s: %+v", host, n, v)
			}
		}
	}
}

func TestAGrantOpensOnlyItsRangeAndNeverANodesAPIUnasked(t *testing.T) {
	grants, err := ParseGrants([]string{" 10.1.0.0/16", "", "192.168.0.9:5432", "127.0.0.0/8", "10.1.0.8:7070"})
	if err != nil {
		t.Fatal(err)
	}
	p := Policy{Network: network(t, `{"preset": "open"}`), Grants: grants}
	for node := range strings.FieldsSeq("10.1.0.7:7070 10.1.0.8:7070 127.0.0.1:7070") {
		p.Nodes = append(p.Nodes, netip.MustParseAddrPort(node))
	}
	for text, want := range map[string]bool{
		"10.1.2.3 80": true, "10.2.0.1 80": false, "192.168.0.9 5432": true, "192.168.0.9 22": false,
		"127.0.0.1 80": true,
		"10.1.0.7 80":  true, "10.1.0.7 7070": false, "10.1.0.8 7070": true, "127.0.0.2 7070": false,
		"0.0.0.0 7070": false,
	} {
		if v := p.Decide(target(t, text)); v.Allowed != want {
			t.Errorf("%s: %+v", text, v)
		}
	}
	p.Network = nil
	if p.Decide(target(t, "10.1.2.3 80")).Allowed {
		t.Error("a grant took the place of a rule")
	}
}

func randomNetwork(r *rand.Rand) *sandbox.Network {
	pick := func(words string) string {
		all := strings.Fields(words)
		return all[r.IntN(len(all))]
	}
	n := &sandbox.Network{Preset: pick("locked balanced open")}
	for range r.IntN(5) {
		rule := sandbox.Rule{Host: pick("* *.test a.test b.a.test pypi.org"), Action: pick("allow deny")}
		if r.IntN(3) == 0 {
			rule.Ports = []int{80 + r.IntN(2)}
		}
		if r.IntN(3) == 0 {
			rule.Methods = []string{pick("GET POST")}
		}
		if r.IntN(3) == 0 {
			rule.Paths = []string{pick("/a /a/* /*")}
		}
		n.Rules = append(n.Rules, rule)
	}
	return n
}

// A lookup or a connection is judged before its requests are known, and a tunnel's never are.
func TestACeilingHoldsAndAnEarlyVerdictAgreesWithEachRequests(t *testing.T) {
	r := rand.New(rand.NewPCG(6, 6))
	allowed := 0
	for range 3000 {
		p := Policy{Network: randomNetwork(r), Ceiling: randomNetwork(r)}
		host := []string{"a.test", "b.a.test", "pypi.org"}[r.IntN(3)]
		port := uint16(80 + r.IntN(2))
		request := Target{
			Host:   host,
			Port:   port,
			Method: []string{"GET", "POST"}[r.IntN(2)],
			Path:   []string{"/a", "/a/b", "/c", "/a/../c"}[r.IntN(4)],
		}
		v := p.Decide(request)
		connection := p.Decide(Target{Host: host, Port: port})
		lookup := p.Decide(Target{Host: host})
		if v.Allowed {
			allowed++
		}
		if v.Allowed != (Policy{Network: p.Network}.Decide(request).Allowed &&
			Policy{Network: p.Ceiling}.Decide(request).Allowed) ||
			v.Allowed && !(connection.Allowed && lookup.Allowed) ||
			connection.Allowed && !connection.Inspect && !v.Allowed {
			t.Fatalf(
				"%v under %s and %s: %+v, its connection %+v, its lookup %+v",
				request,
				p.Network.Text(),
				p.Ceiling.Text(),
				v,
				connection,
				lookup,
			)
		}
	}
	if allowed < 300 || allowed > 2700 {
		t.Errorf("%d were allowed, so one side is hardly tested", allowed)
	}
}

func TestARuleWithATypoIsRefused(t *testing.T) {
	for rule, want := range map[string]string{
		`{}`:                                     "either host or cidr",
		`{"host": "a.test", "cidr": "::/0"}`:     "either host or cidr",
		`{"host": "https://a.test"}`:             "without a scheme",
		`{"host": "a.test:443"}`:                 "without a scheme",
		`{"host": "a.*.test"}`:                   "is not a host",
		`{"host": "*a.test"}`:                    "is not a host",
		`{"host": "10.0.0.256"}`:                 "is not a host",
		`{"cidr": "0.0.0.0/0", "webhook": "a"}`:  "needs host and not cidr",
		`{"cidr": "10.0.0.1/8"}`:                 "give 10.0.0.0/8",
		`{"cidr": "::ffff:10.0.0.0/104"}`:        "IPv4 as IPv4",
		`{"host": "a.test", "methods": ["GTE"]}`: `"GTE" is not a method`,
		`{"host": "a.test", "ports": []}`:        "would match nothing",
		`{"host": "a.test", "paths": ["v1/*"]}`:  "start it with a slash",

		`{"host": "a.test", "headers": {"A": "${secrets:api}"}}`:      "neither ${secret:NAME}",
		`{"host": "a.test", "headers": {"A": "$secret:api"}}`:         "neither ${secret:NAME}",
		`{"host": "a.test", "headers": {"A": "${secret:api"}}`:        "neither ${secret:NAME}",
		`{"host": "a.test", "headers": {"A": "b\r\nC: d"}}`:           "line break",
		`{"host": "a.test", "headers": {"host": "b.test"}}`:           "cannot set the header",
		`{"host": "a.test", "headers": {"a": "1", "A": "2"}}`:         "set twice",
		`{"host": "a.test", "headers": {"A": "b"}, "action": "deny"}`: "a rule that denies",
		`{"host": "a.test", "cleartext": true}`:                       "adds none",

		`{"host": "a.test", "oauth2": {"tokenUrl": "https://b.test", ` +
			`"clientId": "c", "clientSecret": "d"}}`: "of the form ${secret:NAME}",
	} {
		if _, err := parsed(`{"rules": [{"host": "fine.test"}, ` + rule + `]}`); err == nil ||
			!strings.Contains(err.Error(), "network.rules[1]: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", rule, err, want)
		}
	}
}

func FuzzParseHost(f *testing.F) {
	for seed := range strings.FieldsSeq("Example.COM. 0x7f.1 [::ffff:1.2.3.4] bücher.example 1.2.3.4.5 a..b " +
		"fe80::1%eth0 08.1 0x xn--") {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		host, addr, err := ParseHost(text)
		if err != nil {
			return
		}
		again, same, err := ParseHost(host)
		if _, notOne := netip.ParseAddr(host); err != nil || again != host || same != addr ||
			addr.IsValid() != (notOne == nil) || strings.ContainsAny(host, " /@*%\r\n") {
			t.Errorf("%q is %q (%v), and that is %q (%v, %v)", text, host, addr, again, same, err)
		}
	})
}

func FuzzGlob(f *testing.F) {
	for _, seed := range [][2]string{{"/a*a", "/a"}, {"/*b*b", "/abcb"}, {"*", ""}, {"/a**", "/ab"}, {"/a", "/a/"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		same, err := regexp.Compile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
		if err == nil && !strings.ContainsAny(pattern, "\ufffd\\") && glob(pattern, text) != same.MatchString(text) {
			t.Errorf("%q and %q: %v", pattern, text, glob(pattern, text))
		}
	})
}
