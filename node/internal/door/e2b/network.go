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

// egress is E2B's network policy. AllowOut wins over DenyOut. Rules add headers to requests, and allow nothing.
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

// ruleFor translates an entry of AllowOut or DenyOut, which is a range, an address or a host pattern.
func ruleFor(entry, action string) sandbox.Rule {
	if strings.Contains(entry, "/") {
		return sandbox.Rule{CIDR: entry, Action: action}
	}
	if _, addr, _ := policy.ParseHost(entry); addr.IsValid() {
		return sandbox.Rule{CIDR: addr.String(), Action: action}
	}
	return sandbox.Rule{Host: entry, Action: action}
}

// network translates the policy for Sandbar's egress gate, which takes the first rule that matches. A rule that adds
// headers also allows its host there, so such a rule must match only what E2B's policy allows.
func (e egress) network(internet bool) (*sandbox.Network, error) {
	if slices.Contains(e.AllowOut, allTraffic) {
		e.DenyOut = nil
		internet = true
	}
	if slices.Contains(e.DenyOut, allTraffic) {
		internet = false
	}
	allowed := rulesFor(e.AllowOut, "allow")
	denied := rulesFor(e.DenyOut, "deny")

	// These rules add headers: for hosts that AllowOut names, and for hosts that only the open internet allows.
	var forAllowed, forInternet []sandbox.Rule
	for _, given := range slices.SortedFunc(maps.Keys(e.Rules), mostSpecificFirst) {
		host, err := policy.CleanPattern(given)
		if err != nil {
			return nil, sandbox.Invalid.Errorf("network.rules: %v", err)
		}
		headers := map[string]string{}
		for _, r := range e.Rules[given] {
			maps.Copy(headers, r.Transform.Headers)
		}
		for _, pattern := range allowedParts(host, allowed) {
			forAllowed = append(forAllowed, sandbox.Rule{Host: pattern, Headers: headers})
		}
		reachable := slices.ContainsFunc(forAllowed, func(r sandbox.Rule) bool { return policy.Covers(host, r.Host) })
		if internet {
			forInternet = append(forInternet, sandbox.Rule{Host: host, Headers: headers})
		} else if !reachable && len(headers) > 0 {
			return nil, sandbox.Invalid.Errorf(
				"network.rules has headers for %s, which the sandbox may not reach by name; add it to allowOut",
				host,
			)
		}
	}

	network := &sandbox.Network{Preset: sandbox.Locked}
	if internet {
		network.Preset = sandbox.Open
	}
	if len(denied) == 0 {
		// With nothing to deny, all headers come first, so that an allowed address cannot match a request before them.
		network.Rules = slices.Concat(forAllowed, forInternet, allowed)
	} else {
		network.Rules = slices.Concat(forAllowed, allowed, denied, forInternet)
	}
	return network, nil
}

// rulesFor translates AllowOut or DenyOut. It leaves out allTraffic, which the preset expresses.
func rulesFor(entries []string, action string) (rules []sandbox.Rule) {
	for _, entry := range entries {
		if entry != allTraffic {
			rules = append(rules, ruleFor(entry, action))
		}
	}
	return rules
}

// mostSpecificFirst orders host patterns by fewer wildcards, and then by greater length.
func mostSpecificFirst(a, b string) int {
	return cmp.Or(strings.Count(a, "*")-strings.Count(b, "*"), len(b)-len(a), cmp.Compare(a, b))
}

// allowedParts returns the narrower pattern of each overlap between a host pattern and an allow rule.
func allowedParts(host string, allowed []sandbox.Rule) (patterns []string) {
	for _, allow := range allowed {
		if allow.Host == "" {
			continue
		}
		pattern, _ := policy.CleanPattern(allow.Host)
		switch {
		case policy.Covers(pattern, host):
			patterns = append(patterns, host)
		case policy.Covers(host, pattern):
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

func (c *call) setNetwork(b e2bSandbox) (any, error) {
	var want struct {
		egress
		Internet *bool `json:"allow_internet_access"`
	}
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	network, err := want.network(trueByDefault(want.Internet))
	if err != nil {
		return nil, err
	}
	return nil, c.patch(b, sandbox.Spec{Network: network})
}

// describeNetwork translates a sandbox's network settings back into E2B's policy.
func describeNetwork(b e2bSandbox) any {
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
