package e2b

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const allTraffic = "0.0.0.0/0"

// egress is their policy. What is allowed is so even if it is also denied, and Rules allow nothing.
type egress struct {
	AllowOut []string          `json:"allowOut,omitempty"`
	DenyOut  []string          `json:"denyOut,omitempty"`
	Rules    map[string][]rule `json:"rules,omitempty"`
}

type rule struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

func place(entry, action string) sandbox.Rule {
	if strings.Contains(entry, "/") {
		return sandbox.Rule{CIDR: entry, Action: action}
	}
	if _, addr, _ := policy.ParseHost(entry); addr.IsValid() {
		return sandbox.Rule{CIDR: addr.String(), Action: action}
	}
	return sandbox.Rule{Host: entry, Action: action}
}

// network puts that in order, for a gate that takes the first match.
func (e egress) network(internet bool) (*sandbox.Network, error) {
	if slices.Contains(e.AllowOut, allTraffic) {
		e.AllowOut = slices.DeleteFunc(slices.Clone(e.AllowOut), func(entry string) bool { return entry == allTraffic })
		e.DenyOut = nil
		internet = true
	}
	var allowed, denied, first, last []sandbox.Rule
	for _, entry := range e.AllowOut {
		allowed = append(allowed, place(entry, "allow"))
	}
	for _, entry := range e.DenyOut {
		internet = internet && entry != allTraffic
		if entry != allTraffic {
			denied = append(denied, place(entry, "deny"))
		}
	}
	// A longer pattern is the more exact.
	for _, given := range slices.SortedFunc(maps.Keys(e.Rules), func(a, b string) int {
		return cmp.Or(strings.Count(a, "*")-strings.Count(b, "*"), len(b)-len(a), cmp.Compare(a, b))
	}) {
		host, err := policy.CleanPattern(given)
		if err != nil {
			return nil, sandbox.Invalid.Errorf("network.rules: %v", err)
		}
		headers := map[string]string{}
		for _, r := range e.Rules[given] {
			maps.Copy(headers, r.Transform.Headers)
		}
		for _, allow := range allowed {
			if pattern, _ := policy.CleanPattern(allow.Host); allow.Host != "" && policy.Covers(pattern, host) {
				first = append(first, sandbox.Rule{Host: host, Headers: headers})
			} else if allow.Host != "" && policy.Covers(host, pattern) {
				first = append(first, sandbox.Rule{Host: pattern, Headers: headers})
			}
		}
		if internet {
			last = append(last, sandbox.Rule{Host: host, Headers: headers})
		} else if !slices.ContainsFunc(first, func(r sandbox.Rule) bool {
			return policy.Covers(host, r.Host)
		}) && len(headers) > 0 {
			return nil, sandbox.Invalid.Errorf(
				"network.rules has headers for %s, which the sandbox may not reach by name; add it to allowOut",
				host,
			)
		}
	}
	if len(denied) == 0 { // so that no rule for an address takes a request from one with headers
		first = append(first, last...)
		last = nil
	}
	return &sandbox.Network{
		Preset: map[bool]string{true: sandbox.Open, false: sandbox.Locked}[internet],
		Rules:  slices.Concat(first, allowed, denied, last),
	}, nil
}

func (c *call) setNetwork(b box) (any, error) {
	var want struct {
		egress
		Internet *bool `json:"allow_internet_access"`
	}
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	network, err := want.network(unlessFalse(want.Internet))
	if err != nil {
		return nil, err
	}
	return nil, c.patch(b, sandbox.Spec{Network: network})
}

func describeNetwork(b box) any {
	e := egress{Rules: map[string][]rule{}}
	for _, r := range b.Spec.Network.Rules {
		switch where := cmp.Or(r.Host, strings.TrimSuffix(r.CIDR, "/32")); {
		case r.Action == "deny":
			e.DenyOut = append(e.DenyOut, where)
		case r.Action == "allow":
			e.AllowOut = append(e.AllowOut, where)
		default:
			e.Rules[where] = make([]rule, 1)
			e.Rules[where][0].Transform.Headers = sandbox.MergeMaps(map[string]string{}, r.Headers)
		}
	}
	if b.Spec.Network.Preset != sandbox.Open {
		e.DenyOut = append(e.DenyOut, allTraffic)
	}
	return struct {
		egress
		Public bool `json:"allowPublicTraffic"`
	}{e, b.has(publicLabel)}
}
