// Package policy decides what a sandbox may reach. It is pure: it looks up no name and reads no clock.
//
// Clean validates a network and puts it in canonical form. Policy.Decide then judges a Target in three steps: the
// sandbox's rules and preset, the namespace's rules and preset, and the rule against private addresses.
package policy

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Policy is all that a verdict depends on. Its networks must have come from Clean.
type Policy struct {
	// Network is the sandbox's network. Ceiling, if set, is the namespace's network, which must allow a target too.
	Network, Ceiling *sandbox.Network
	Grants           []Grant
	// Nodes are the cluster's own addresses, each with the port of its API.
	Nodes []netip.AddrPort
}

// A Target is as much as is known of a request.
type Target struct {
	// Host comes from ParseHost. Addr is set if Host is an address, or once Host has been looked up.
	Host string
	Addr netip.Addr
	// Port is 0 for a question to DNS.
	Port uint16
	// Method is empty for a connection whose requests are not known. Path is as in a URL.
	Method, Path string
}

func (t Target) String() string {
	where := t.Host
	if t.Port != 0 {
		where = net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port)))
	}
	if t.Method == "" {
		return where
	}
	quoted := strconv.QuoteToASCII(fmt.Sprintf("%.20s %s%.300s", t.Method, where, t.Path))
	return quoted[1 : len(quoted)-1]
}

// A Verdict is the decision on a target. If the target lacks a port or a method, Allowed means that at least some
// requests to the target are allowed.
type Verdict struct {
	Allowed bool
	// Inspect says that the gate must see each request of a connection, to judge it or to change it.
	Inspect bool
	// By names the rule or the preset that decided. Rule is the deciding rule, unless it belongs to the ceiling.
	By   string
	Rule *sandbox.Rule
	// Reason says why a target was denied, and how to allow it.
	Reason string
}

// Changes reports whether a rule does more to a request than allow it.
func Changes(r *sandbox.Rule) bool {
	return r != nil && (len(r.Headers) > 0 || r.BasicAuth != nil || r.OAuth2 != nil || r.Webhook != "")
}

// Decide returns the verdict on a target.
func (p Policy) Decide(t Target) Verdict {
	if t.Addr.IsValid() {
		t.Addr = reached(t.Addr)
	}
	v := decide(cmp.Or(p.Network, &sandbox.Network{}), "the sandbox's", t)
	if v.Allowed && p.Ceiling != nil {
		ceiling := decide(p.Ceiling, "the namespace's", t)
		if !ceiling.Allowed {
			ceiling.Rule = nil
			return ceiling
		}
		v.Inspect = v.Inspect || ceiling.Inspect
	}
	if v.Allowed && t.Addr.IsValid() && (v.Rule == nil || v.Rule.Webhook == "") {
		if what, grant := p.barred(t.Addr, t.Port); what != "" {
			return denial(
				t,
				"the rule against private addresses",
				fmt.Sprintf(
					"%v is %s, so the operator would have to add %q to the namespace's allowPrivate, "+
						"or to --egress-allow-private",
					t.Addr,
					what,
					grant,
				),
			)
		}
	}
	return v
}

func denial(t Target, by, remedy string) Verdict {
	return Verdict{By: by, Reason: fmt.Sprintf("%v is denied by %s; %s", t, by, remedy)}
}

func decide(n *sandbox.Network, whose string, t Target) Verdict {
	// A rule may match only some of the requests that the target stands for. partly records whether any such rule
	// exists (Inspect), and the first such rule that allows (Allowed and By).
	var partly Verdict
	conclude := func(v Verdict, remedy string) Verdict {
		switch {
		case v.Allowed:
		case partly.Allowed:
			return partly
		default:
			return denial(t, v.By, remedy)
		}
		v.Inspect = partly.Inspect || Changes(v.Rule)
		if partly.Allowed {
			v.Rule = nil
		}
		return v
	}
	preset := cmp.Or(n.Preset, sandbox.Locked)
	ofPreset := presetRules(preset)
	for i := range len(n.Rules) + len(ofPreset) {
		var r *sandbox.Rule
		if i < len(n.Rules) {
			r = &n.Rules[i]
		} else {
			r = &ofPreset[i-len(n.Rules)]
		}
		if !matchesPlace(r, t) {
			continue
		}
		v := Verdict{Allowed: r.Action != "deny", By: fmt.Sprintf("%s rules[%d]", whose, i), Rule: r}
		if i >= len(n.Rules) {
			v.By = whose + " preset " + preset
		}
		switch looksInside := len(r.Methods)+len(r.Paths) > 0; {
		case looksInside && t.Method == "" || len(r.Ports) > 0 && t.Port == 0:
			partly.Inspect = true
			if v.Allowed && !partly.Allowed {
				partly.Allowed = true
				partly.By = v.By
			}
		case len(r.Methods) > 0 && !slices.Contains(r.Methods, strings.ToUpper(t.Method)):
		case len(r.Paths) > 0 && isAmbiguous(t.Path):
			return denial(
				t,
				v.By,
				"that has paths, and servers differ on what this one means; "+
					"send it without dot segments, backslashes, semicolons or double encoding",
			)
		case len(r.Paths) == 0 || slices.ContainsFunc(r.Paths, func(pattern string) bool {
			return matchesPath(pattern, t.Path, !v.Allowed)
		}):
			return conclude(v, "to allow it, remove that rule, or put one before it")
		}
	}
	if v := (Verdict{Allowed: presetAllows(preset, t), By: whose + " preset " + preset}); v.Allowed {
		return conclude(v, "")
	} else {
		return conclude(
			v,
			fmt.Sprintf(`to allow it, add {"host": %q, "action": "allow"} to %s network.rules`, t.Host, whose),
		)
	}
}

func matchesPlace(r *sandbox.Rule, t Target) bool {
	if t.Port != 0 && len(r.Ports) > 0 && !slices.Contains(r.Ports, int(t.Port)) {
		return false
	}
	if r.CIDR != "" {
		prefix, _ := netip.ParsePrefix(r.CIDR)
		return prefix.Contains(t.Addr)
	}
	if r.Action == "deny" && t.Addr.IsValid() && r.Host == t.Addr.String() {
		return true
	}
	return Covers(r.Host, t.Host)
}
