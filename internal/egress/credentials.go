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

// identityLifetime leaves room for clocks that differ, and for a slow upload.
const identityLifetime = 5 * time.Minute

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

// usableSecret returns a secret if the sandbox may send it to all the given hosts.
func (g *Gate) usableSecret(key sandbox.Key, name string, hosts ...string) (sandbox.SealedSecret, error) {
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

// checkRule fails unless every secret and webhook that a rule names can be used for the host.
func (g *Gate) checkRule(key sandbox.Key, r *sandbox.Rule, host string) (err error) {
	names, _ := secretsOf(r)
	for _, name := range names {
		_, unusable := g.usableSecret(key, name, host)
		err = cmp.Or(err, unusable)
	}
	if o := r.OAuth2; o != nil && err == nil {
		u, _ := policy.ParseURL(o.TokenURL)
		issuer, _, _ := policy.ParseHost(u.Hostname())
		_, err = g.usableSecret(key, secretIn(o.ClientSecret), issuer)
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

// associatedData returns the data that is authenticated together with a secret's value. If someone changes the hosts in
// the secret's record, the value no longer decrypts.
func associatedData(namespace string, s sandbox.Secret) []byte {
	text, _ := json.Marshal([]any{namespace, s.Name, s.Hosts, s.Sandbox})
	return text
}

func (c *Client) openSecret(ctx context.Context, name string, hosts ...string) (string, error) {
	s, err := c.gate.usableSecret(c.Key, name, hosts...)
	if err != nil {
		return "", sandbox.PolicyDenied.Errorf("%v", err)
	}
	k, err := c.gate.cluster.Keys(ctx)
	if err != nil {
		return "", err
	}
	value, err := k.Open(s.Value, associatedData(c.Namespace, s.Secret))
	if err != nil {
		return "", sandbox.PolicyDenied.Errorf("secret %q cannot be decrypted; set it again", name)
	}
	return value, nil
}

// sign returns a JWT that identifies the client's sandbox, and also has the given claims.
func (c *Client) sign(ctx context.Context, kind, audience string, claims map[string]any) (string, error) {
	k, err := c.gate.cluster.Keys(ctx)
	if err != nil {
		return "", err
	}
	now := time.Now()
	claims["iss"], claims["aud"], claims["jti"] = c.gate.cfg.Issuer, audience, sandbox.NewID()
	claims["iat"], claims["exp"] = now.Unix(), now.Add(identityLifetime).Unix()
	claims["sub"], claims["namespace"] = c.Namespace, c.Namespace
	if c.Name != "" {
		claims["sub"], claims["sandbox"], claims["sandboxId"] = c.Namespace+":"+c.Name, c.Name, c.ID
	}
	return k.Sign(kind, claims)
}

// expand replaces the placeholders in a template with secrets and identities.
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
			value, failure = x.client.openSecret(x.ctx, secretIn(placeholder), x.target.Host)
		}
		err = cmp.Or(err, failure)
		return x.hide(value)
	})
	return text, err
}

// hide registers a value to be masked in the response, and returns the value.
func (x *exchange) hide(value string) string {
	if value != "" {
		x.hidden = append(x.hidden, value)
		x.request.Header.Del("Sec-Websocket-Extensions")
		// The gate must be able to decode the response in order to mask it.
		if header := x.request.Header; strings.Contains(header.Get("Accept-Encoding"), "gzip") &&
			header["Range"] == nil {
			header.Set("Accept-Encoding", "gzip")
		} else {
			header.Set("Accept-Encoding", "identity")
		}
	}
	return value
}

// setHeader sets a header, and drops the other spellings that some servers would treat as the same header.
func setHeader(header http.Header, name, value string) {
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
	x.event.Secrets, _ = secretsOf(r)
	for name, template := range r.Headers {
		value, err := x.expand(template)
		if err != nil {
			return err
		}
		setHeader(header, name, value)
	}
	switch {
	case r.BasicAuth != nil:
		user, err := x.expand(r.BasicAuth.User)
		password, failure := x.expand(r.BasicAuth.Password)
		setHeader(
			header,
			"Authorization",
			"Basic "+x.hide(base64.StdEncoding.EncodeToString([]byte(user+":"+password))),
		)
		return cmp.Or(err, failure)
	case r.OAuth2 != nil:
		token, err := x.accessToken()
		setHeader(header, "Authorization", "Bearer "+x.hide(token))
		return err
	}
	return nil
}
