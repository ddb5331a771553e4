package egress

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// identityLife leaves room for clocks that differ, and for a slow upload.
const identityLife = 5 * time.Minute

// secretsOf returns the names of the secrets that a rule uses, and whether it sends any credential.
func secretsOf(r *sandbox.Rule) (names []string, credentials bool) {
	if r == nil {
		return nil, false
	}
	for _, template := range policy.Templates(r) {
		for _, found := range policy.Placeholder.FindAllStringSubmatch(template, -1) {
			credentials = true
			if found[1] != "" && !slices.Contains(names, found[1]) {
				names = append(names, found[1])
			}
		}
	}
	return names, credentials || r.BasicAuth != nil
}

// usable returns a secret if a sandbox may send it to some hosts.
func (g *Gate) usable(key sandbox.Key, name string, hosts ...string) (sandbox.SealedSecret, error) {
	s, ok := g.cluster.Secret(key.Namespace, name)
	switch {
	case !ok:
		return s, fmt.Errorf("there is no secret %q; set it with PUT /v1/secrets/%[1]s", name)
	case !s.ExpiresAt.IsZero() && time.Now().After(s.ExpiresAt):
		return s, fmt.Errorf("secret %q has expired; set it again", name)
	case s.Sandbox != "" && s.Sandbox != key.Name:
		return s, fmt.Errorf(
			"secret %q is bound to another sandbox; set one for this sandbox, or for the namespace",
			name,
		)
	}
	for _, host := range hosts {
		if !slices.ContainsFunc(s.Hosts, func(pattern string) bool { return policy.Covers(pattern, host) }) {
			return s, fmt.Errorf("secret %q is not bound to %s; set it again, with that among its hosts", name, host)
		}
	}
	return s, nil
}

// checkRule fails unless all that a rule refers to can be used for a host.
func (g *Gate) checkRule(key sandbox.Key, r *sandbox.Rule, host string) (err error) {
	names, _ := secretsOf(r)
	for _, name := range names {
		_, unusable := g.usable(key, name, host)
		err = cmp.Or(err, unusable)
	}
	if o := r.OAuth2; o != nil && err == nil {
		u, _ := policy.ParseURL(o.TokenURL)
		issuer, _, _ := policy.ParseHost(u.Hostname())
		_, err = g.usable(key, secretIn(o.ClientSecret), issuer)
	}
	if r.Webhook != "" && g.cluster.Reach(key.Namespace).Webhooks[r.Webhook] == "" {
		return fmt.Errorf("the namespace has no webhook %.64q; the operator registers one in its webhooks", r.Webhook)
	}
	return err
}

func secretIn(placeholder string) string {
	return policy.Placeholder.FindStringSubmatch(placeholder)[1]
}

func (x *exchange) mayAddCredentials(scheme string) error {
	if !policy.Changes(x.Rule) {
		return nil
	}
	err := x.client.gate.checkRule(x.client.Key, x.Rule, x.target.Host)
	if _, credentials := secretsOf(x.Rule); credentials && scheme == "http" && !x.Rule.Cleartext {
		err = fmt.Errorf("that adds credentials, and this is plain HTTP; use https, or set cleartext in the rule")
	}
	if err != nil {
		return sandbox.PolicyDenied.Errorf("%v is denied by %s: %v", x.target, x.By, err)
	}
	return nil
}

// binding is what a secret is sealed with, so that no change to its record can send it elsewhere.
func binding(namespace string, s sandbox.Secret) []byte {
	text, _ := json.Marshal([]any{namespace, s.Name, s.Hosts, s.Sandbox})
	return text
}

func (c *Client) reveal(ctx context.Context, name string, hosts ...string) (string, error) {
	s, err := c.gate.usable(c.Key, name, hosts...)
	if err != nil {
		return "", sandbox.PolicyDenied.Errorf("%v", err)
	}
	k, err := c.gate.cluster.Keys(ctx)
	if err != nil {
		return "", err
	}
	value, err := k.Open(s.Value, binding(c.Namespace, s.Secret))
	if err != nil {
		return "", sandbox.PolicyDenied.Errorf("secret %q cannot be decrypted; set it again", name)
	}
	return value, nil
}

// sign returns a JWT that names the subject, with more claims.
func (c *Client) sign(ctx context.Context, kind, audience string, claims map[string]any) (string, error) {
	k, err := c.gate.cluster.Keys(ctx)
	if err != nil {
		return "", err
	}
	now := time.Now()
	claims["iss"], claims["aud"], claims["jti"] = c.gate.cfg.Issuer, audience, sandbox.NewID()
	claims["iat"], claims["exp"] = now.Unix(), now.Add(identityLife).Unix()
	claims["sub"], claims["namespace"] = c.Namespace, c.Namespace
	if c.Name != "" {
		claims["sub"], claims["sandbox"], claims["sandboxId"] = c.Namespace+":"+c.Name, c.Name, c.ID
	}
	return k.Sign(kind, claims)
}

func (x *exchange) expand(template string) (_ string, err error) {
	text := policy.Placeholder.ReplaceAllStringFunc(template, func(placeholder string) (value string) {
		var failure error
		if placeholder == policy.Identity {
			value, failure = x.client.sign(
				x.ctx,
				"JWT",
				cmp.Or(x.Rule.Audience, "https://"+x.target.Host),
				map[string]any{},
			)
		} else {
			value, failure = x.client.reveal(x.ctx, secretIn(placeholder), x.target.Host)
		}
		err = cmp.Or(err, failure)
		return x.hide(value)
	})
	return text, err
}

func (x *exchange) hide(value string) string {
	if value != "" {
		x.hidden = append(x.hidden, value)
		x.request.Header.Del("Sec-Websocket-Extensions")
		// An answer must be readable to be masked.
		if header := x.request.Header; strings.Contains(header.Get("Accept-Encoding"), "gzip") &&
			header["Range"] == nil {
			header.Set("Accept-Encoding", "gzip")
		} else {
			header.Set("Accept-Encoding", "identity")
		}
	}
	return value
}

// set also drops the spellings that some servers would take for the same header.
func set(header http.Header, name, value string) {
	for other := range header {
		if strings.EqualFold(strings.ReplaceAll(other, "_", "-"), strings.ReplaceAll(name, "_", "-")) {
			delete(header, other)
		}
	}
	header.Set(name, value)
}

func (x *exchange) addCredentials() error {
	r := x.Rule
	header := x.request.Header
	if !policy.Changes(r) {
		return nil
	}
	x.what.Secrets, _ = secretsOf(r)
	for name, template := range r.Headers {
		value, err := x.expand(template)
		if err != nil {
			return err
		}
		set(header, name, value)
	}
	switch {
	case r.BasicAuth != nil:
		user, err := x.expand(r.BasicAuth.User)
		password, failure := x.expand(r.BasicAuth.Password)
		set(header, "Authorization", "Basic "+x.hide(base64.StdEncoding.EncodeToString([]byte(user+":"+password))))
		return cmp.Or(err, failure)
	case r.OAuth2 != nil:
		token, err := x.accessToken()
		set(header, "Authorization", "Bearer "+x.hide(token))
		return err
	}
	return nil
}
