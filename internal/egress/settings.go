package egress

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// maxSecretBytes is what common servers take for all of a request's headers.
const maxSecretBytes = 8 << 10

// CleanNetwork returns the canonical form of a sandbox's network, or fails if the gate could not enforce it. A key
// without a name stands for a namespace's default spec, or for a run without a sandbox.
func (g *Gate) CleanNetwork(field string, key sandbox.Key, n *sandbox.Network) (*sandbox.Network, error) {
	n, err := policy.Clean(field, n)
	for i := 0; n != nil && i < len(n.Rules); i++ {
		r := &n.Rules[i]
		if err := g.checkRule(key, r, r.Host); err != nil {
			return nil, sandbox.Invalid.Errorf("%s.rules[%d]: %v", field, i, err)
		}
	}
	return n, err
}

// CleanReach is like CleanNetwork, for a namespace's settings and the network of its default spec.
func (g *Gate) CleanReach(
	namespace string,
	reach sandbox.Reach,
	byDefault *sandbox.Network,
) (_ sandbox.Reach, _ *sandbox.Network, err error) {
	if reach.Network, err = policy.Clean("network", reach.Network); err != nil {
		return reach, nil, err
	}
	if _, err := policy.ParseGrants(reach.AllowPrivate); err != nil {
		return reach, nil, sandbox.Invalid.Errorf("allowPrivate: %v", err)
	}
	if reach.Network != nil && slices.ContainsFunc(reach.Network.Rules, func(r sandbox.Rule) bool {
		return policy.Changes(&r)
	}) {
		return reach, nil, sandbox.Invalid.Errorf(
			"a namespace's network only allows and denies; put rules that add credentials in defaultSpec.network",
		)
	}
	for field, endpoints := range map[string]map[string]string{"webhooks": reach.Webhooks, "bindings": reach.Bindings} {
		for name, address := range endpoints {
			if !policy.Name.MatchString(name) || field == "bindings" && strings.ContainsAny(name, ".-") {
				return reach, nil, sandbox.Invalid.Errorf(
					"%s has the name %.64q; use 1 to 64 letters, digits or underscores",
					field,
					name,
				)
			}
			if _, err := policy.ParseURL(address); err != nil {
				return reach, nil, sandbox.Invalid.Errorf("%s.%s: %v", field, name, err)
			}
		}
	}
	proposed := &Gate{cluster: withReach{g.cluster, reach}}
	byDefault, err = proposed.CleanNetwork("defaultSpec.network", sandbox.Key{Namespace: namespace}, byDefault)
	return reach, byDefault, err
}

type withReach struct {
	Cluster
	reach sandbox.Reach
}

func (w withReach) Reach(string) sandbox.Reach { return w.reach }

// Seal validates and encrypts a secret. Its errors never quote the value.
func (g *Gate) Seal(
	ctx context.Context,
	namespace string,
	s sandbox.Secret,
	value string,
) (sealed sandbox.SealedSecret, err error) {
	// A value that was read from a file may have a byte order mark or a final newline.
	value = strings.TrimSpace(strings.TrimPrefix(value, "\ufeff"))
	switch {
	case !policy.Name.MatchString(s.Name):
		return sealed, sandbox.Invalid.Errorf(
			"a secret's name takes 1 to 64 letters, digits, dots, hyphens or underscores",
		)
	case len(value) > maxSecretBytes:
		return sealed, sandbox.TooLarge.Errorf(
			"the value has %d bytes, over the limit of %d",
			len(value),
			maxSecretBytes,
		)
	case value == "" || strings.ContainsFunc(value, unicode.IsControl):
		return sealed, sandbox.Invalid.Errorf(
			"the value goes in a header, so it must be one line of text, and not empty",
		)
	case len(s.Hosts) == 0:
		return sealed, sandbox.Invalid.Errorf("give the hosts that the secret may be sent to")
	case !s.ExpiresAt.IsZero() && s.ExpiresAt.Before(time.Now()):
		return sealed, sandbox.Invalid.Errorf("expiresAt is in the past")
	}
	s.Hosts, s.UpdatedAt = slices.Clone(s.Hosts), time.Now().UTC().Truncate(time.Millisecond)
	for i, host := range s.Hosts {
		if s.Hosts[i], err = policy.CleanPattern(host); err != nil {
			return sealed, sandbox.Invalid.Errorf("hosts: %v", err)
		}
		if s.Hosts[i] == "*" {
			return sealed, sandbox.Invalid.Errorf(
				"hosts: a secret that may go anywhere can be sent to a server that hands it back; name its hosts",
			)
		}
	}
	k, err := g.cluster.Keys(ctx)
	if err != nil {
		return sealed, err
	}
	return sandbox.SealedSecret{Secret: s, Value: k.Seal(value, associatedData(namespace, s))}, nil
}

// An Explanation is the verdict that a request would get.
type Explanation struct {
	Allowed   bool     `json:"allowed"`
	By        string   `json:"by" doc:"The rule or the preset that decides the verdict"`
	Reason    string   `json:"reason,omitempty" doc:"Why the request would fail, and the remedy"`
	Addresses []string `json:"addresses,omitempty" doc:"The addresses that the gate may connect to, as the answering node resolves the host"`
	Inspected bool     `json:"inspected" doc:"Whether the gate would intercept a VM's TLS connections to this host and port"`
	Secrets   []string `json:"secrets,omitempty" doc:"The names of the secrets that would be added to the request"`
	Webhook   string   `json:"webhook,omitempty"`
}

// Explain returns the verdict on a URL, or on HOST:PORT for a connection. It connects to nothing, and looks up only a
// name that is allowed.
func (g *Gate) Explain(
	ctx context.Context,
	key sandbox.Key,
	n *sandbox.Network,
	method, target string,
) (Explanation, error) {
	target = strings.TrimSpace(target)
	bare := !strings.Contains(target, "://")
	if bare {
		target = "https://" + target
	}
	u, err := policy.ParseURL(target)
	if err != nil {
		return Explanation{}, sandbox.Invalid.Errorf("target: %v", err)
	}
	if !bare || u.Path != "" || u.Port() == "" {
		method = cmp.Or(method, http.MethodGet)
	}
	t, err := targetOf(strings.ToUpper(method), u)
	if err != nil {
		return Explanation{}, err
	}
	p := g.policy(key.Namespace, n)
	r, err := g.route(ctx, p, t)
	if x := (exchange{flow: &flow{client: &Client{gate: g, Subject: Subject{Key: key}}}, route: r}); err == nil {
		err = x.mayAddCredentials(u.Scheme)
	}
	e := Explanation{
		Allowed:   r.Allowed,
		By:        r.By,
		Inspected: g.byName(p, policy.Target{Host: t.Host, Port: t.Port}).Inspect,
	}
	if err != nil {
		e.Allowed, e.Reason = sandbox.Public(err).Code == sandbox.Unreachable, err.Error()
	} else {
		e.Secrets, _ = secretsOf(r.Rule)
		if r.Rule != nil {
			e.Webhook = r.Rule.Webhook
		}
	}
	for _, addr := range r.addresses {
		e.Addresses = append(e.Addresses, addr.String())
	}
	return e, nil
}

// Reseal returns a secret's value encrypted under the newest root key of k.
func Reseal(k *keys.Keys, namespace string, s sandbox.SealedSecret) ([]byte, error) {
	value, err := k.Open(s.Value, associatedData(namespace, s.Secret))
	if err != nil {
		return nil, sandbox.Corrupt.Errorf(
			"secret %q of namespace %q cannot be decrypted; set it again, and repeat this",
			s.Name,
			namespace,
		)
	}
	return k.Seal(value, associatedData(namespace, s.Secret)), nil
}
