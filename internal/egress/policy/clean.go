package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Identity stands for the sandbox's signed token in a rule.
const Identity = "${identity}"

var (
	// Name matches a valid name of a secret or an endpoint.
	Name = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,63}$`)
	// Placeholder matches Identity and ${secret:NAME}. Its only group is the secret's name.
	Placeholder = regexp.MustCompile(`\$\{(?:identity|secret:([A-Za-z0-9_][A-Za-z0-9._-]{0,63}))\}`)
	nearMiss    = regexp.MustCompile(`(?i)\$[{(]|[${]\s*(secret|identity)`)

	methods = strings.Fields(
		"GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT",
	)
	// A rule may not set gateHeaders, because they frame the request, or let the gate read the response.
	gateHeaders = strings.Fields(
		"Host Connection Content-Length Transfer-Encoding Upgrade Te Trailer Keep-Alive Accept-Encoding " +
			"Sec-Websocket-Extensions Sandbar-Signature Sandbar-Url",
	)
)

// Clean validates a network, and returns a copy with each host, range and method in its canonical spelling.
func Clean(field string, n *sandbox.Network) (*sandbox.Network, error) {
	if n == nil {
		return nil, nil
	}
	if size := len(n.Text()); size > sandbox.MaxNetworkBytes {
		return nil, sandbox.TooLarge.Errorf(
			"%s holds %d bytes, over the limit of %d",
			field,
			size,
			sandbox.MaxNetworkBytes,
		)
	}
	clean := &sandbox.Network{Preset: cmp.Or(n.Preset, sandbox.Locked), Rules: slices.Clone(n.Rules)}
	for i := range clean.Rules {
		if err := cmp.Or(cleanMatch(&clean.Rules[i]), checkChanges(&clean.Rules[i])); err != nil {
			return nil, sandbox.Invalid.Errorf("%s.rules[%d]: %v", field, i, err)
		}
	}
	return clean, nil
}

func cleanMatch(r *sandbox.Rule) (err error) {
	switch {
	case (r.Host == "") == (r.CIDR == ""):
		return errors.New(`give either host or cidr; the host "*" matches everything`)
	case r.Ports != nil && len(r.Ports) == 0 || r.Methods != nil && len(r.Methods) == 0 ||
		r.Paths != nil && len(r.Paths) == 0:
		return errors.New("an empty list of ports, methods or paths would match nothing; leave it out to match all")
	case r.CIDR != "":
		prefix, err := parseRange(r.CIDR)
		r.CIDR = prefix.String()
		if err != nil {
			return err
		}
	default:
		if r.Host, err = CleanPattern(r.Host); err != nil {
			return err
		}
	}
	r.Methods = slices.Clone(r.Methods)
	for i, method := range r.Methods {
		r.Methods[i] = strings.ToUpper(strings.TrimSpace(method))
		if !slices.Contains(methods, r.Methods[i]) {
			return fmt.Errorf("%.20q is not a method; use %s", method, strings.Join(methods, ", "))
		}
	}
	for _, path := range r.Paths {
		if !strings.HasPrefix(path, "/") || strings.ContainsAny(slashes.Replace(path), "?#%") ||
			ambiguous.MatchString(slashes.Replace(path)) {
			return fmt.Errorf(
				"the path %.100q could match nothing; start it with a slash, and give it decoded but for %%2F, "+
					"without a query or dot segments",
				path,
			)
		}
	}
	return nil
}

// checkChanges validates a rule's headers, credentials and webhook. Its errors never quote a value, which may be a
// secret that was put in the wrong place.
func checkChanges(r *sandbox.Rule) error {
	switch {
	case !Changes(r) && (r.Cleartext || r.Audience != ""):
		return errors.New("cleartext and audience are about credentials, and the rule adds none")
	case Changes(r) && r.CIDR != "":
		// A name would match a range only after a lookup, which is too late to decide on interception.
		return errors.New("a rule that adds headers or credentials, or has a webhook, needs host and not cidr")
	case Changes(r) && r.Action == "deny":
		return errors.New("a rule that denies cannot add headers or credentials, or have a webhook")
	case r.Webhook != "" && (len(r.Headers) > 0 || r.BasicAuth != nil || r.OAuth2 != nil):
		return errors.New("a webhook adds credentials of its own, so its rule can add none")
	case r.BasicAuth != nil && r.OAuth2 != nil:
		return errors.New("basicAuth and oauth2 both set Authorization; give one")
	case r.BasicAuth != nil && strings.Contains(Placeholder.ReplaceAllString(r.BasicAuth.User, ""), ":"):
		return errors.New("basicAuth.user cannot hold a colon")
	}
	seen := map[string]bool{"Authorization": r.BasicAuth != nil || r.OAuth2 != nil}
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		switch key := http.CanonicalHeaderKey(name); {
		case !httpguts.ValidHeaderFieldName(name) || slices.Contains(gateHeaders, key):
			return fmt.Errorf("a rule cannot set the header %.64q", name)
		case seen[key]:
			return fmt.Errorf("the header %s is set twice", key)
		default:
			seen[key] = true
		}
	}
	for _, template := range Templates(r) {
		if !httpguts.ValidHeaderFieldValue(template) {
			return errors.New("a header or a credential holds a line break or another control character")
		}
		if nearMiss.MatchString(Placeholder.ReplaceAllString(template, "")) {
			return errors.New(
				"a header or a credential holds a placeholder that is neither ${secret:NAME} nor ${identity}",
			)
		}
	}
	if o := r.OAuth2; o != nil {
		u, err := ParseURL(o.TokenURL)
		switch found := Placeholder.FindStringSubmatch(o.ClientSecret); {
		case err != nil:
			return fmt.Errorf("oauth2.tokenUrl: %w", err)
		case u.Scheme == "http" && !r.Cleartext:
			return errors.New("oauth2.tokenUrl is plain HTTP; use https, or set cleartext")
		case o.ClientID == "" || found == nil || found[0] != o.ClientSecret || found[1] == "":
			return errors.New("oauth2 needs a clientId, and a clientSecret of the form ${secret:NAME}")
		}
	}
	return nil
}

// Templates returns the texts of a rule that may hold placeholders.
func Templates(r *sandbox.Rule) []string {
	all := slices.Sorted(maps.Values(r.Headers))
	if r.BasicAuth != nil {
		all = append(all, r.BasicAuth.User, r.BasicAuth.Password)
	}
	if r.OAuth2 != nil {
		all = append(all, r.OAuth2.ClientSecret)
	}
	return all
}

// ParseURL parses an absolute HTTP or HTTPS URL, which must hold no credentials.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil {
		return nil, errors.New("give a URL that starts with http:// or https://, without a user or a password")
	}
	_, _, err = ParseHost(u.Hostname())
	return u, err
}

// Redacted returns a copy of a network in which only the placeholders remain of each header and password.
func Redacted(n *sandbox.Network) *sandbox.Network {
	if n == nil {
		return nil
	}
	redact := func(template string) string {
		return cmp.Or(strings.Join(Placeholder.FindAllString(template, -1), " "), "***")
	}
	out := &sandbox.Network{Preset: n.Preset, Rules: slices.Clone(n.Rules)}
	for i := range out.Rules {
		r := &out.Rules[i]
		r.Headers = maps.Clone(r.Headers)
		for name, value := range r.Headers {
			r.Headers[name] = redact(value)
		}
		if r.BasicAuth != nil {
			r.BasicAuth = &sandbox.BasicAuth{User: redact(r.BasicAuth.User), Password: redact(r.BasicAuth.Password)}
		}
		if o := r.OAuth2; o != nil {
			address, _, _ := strings.Cut(o.TokenURL, "?")
			r.OAuth2 = &sandbox.OAuth2{
				TokenURL:     address,
				ClientID:     o.ClientID,
				ClientSecret: redact(o.ClientSecret),
				Scopes:       o.Scopes,
			}
		}
	}
	return out
}
