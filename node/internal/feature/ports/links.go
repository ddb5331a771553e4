package ports

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// TokenName names a preview's token, as a query parameter and as a cookie.
const TokenName = "sandbar_preview_token"

// Links make and read the URLs of previews.
type Links struct {
	// base is the scheme and the domain, with a port unless that is the scheme's own.
	base url.URL
	key  []byte
}

var domainPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]*[a-z])?$`)

// NewLinks takes a domain, perhaps with a scheme and a port. Tokens are good on the nodes that have the same secret.
func NewLinks(domain, secret string) (*Links, error) {
	full := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(domain)), "/")
	if !strings.Contains(full, "://") {
		full = "https://" + full
	}
	base, err := url.Parse(strings.Replace(full, "://*.", "://", 1))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.String() != base.Scheme+"://"+base.Host ||
		!domainPattern.MatchString(base.Hostname()) {
		return nil, fmt.Errorf(
			"--preview-domain is %.80q; give one such as previews.example.com, or http://previews.test:7070",
			domain,
		)
	}
	return &Links{*base, []byte(secret)}, nil
}

// A Port is an exposed port, as clients see it.
type Port struct {
	Port   int    `json:"port"`
	Public bool   `json:"public"`
	URL    string `json:"url" doc:"The preview's URL. Unless the preview is public, the URL contains the token, which a browser then keeps in a cookie"`
	Token  string `json:"token,omitempty" doc:"The token to send in the header Sandbar-Preview-Token"`
}

// describe returns an exposed port of the sandbox with an ID, as clients see it.
func (l *Links) describe(id string, exposed sandbox.Exposed) Port {
	label := fmt.Sprint(exposed.Port, "-", id)
	p := Port{
		Port:   exposed.Port,
		Public: exposed.Public,
		URL:    fmt.Sprint(l.base.Scheme, "://", label, ".", l.base.Host, "/"),
	}
	if !p.Public {
		p.Token = l.token(label, exposed.Nonce)
		p.URL += "?" + TokenName + "=" + p.Token
	}
	return p
}

func (l *Links) token(label, nonce string) string {
	mac := hmac.New(sha256.New, l.key)
	fmt.Fprintln(mac, "preview", label, nonce)
	return nonce + "-" + hex.EncodeToString(mac.Sum(nil)[:16])
}

// Nonce returns a token's nonce, if the token is genuine and was made for a label PORT-ID. Otherwise it returns "".
func (l *Links) Nonce(label, token string) string {
	if nonce, _, _ := strings.Cut(token, "-"); hmac.Equal([]byte(token), []byte(l.token(label, nonce))) {
		return nonce
	}
	return ""
}

// Scheme is http or https.
func (l *Links) Scheme() string { return l.base.Scheme }

// Domain includes the port, unless that is the scheme's default.
func (l *Links) Domain() string { return l.base.Host }

// Match returns the port and the sandbox's ID in a host name, if the name is a preview's.
func (l *Links) Match(host string) (port int, id string, is bool) {
	if host == "" || host[0] < '1' || host[0] > '9' || !strings.Contains(host, "-") { // most requests, cheaply
		return 0, "", false
	}
	parts := hostPattern.FindStringSubmatch(strings.ToLower(host))
	if parts == nil || parts[3] != l.base.Hostname() {
		return 0, "", false
	}
	port, _ = strconv.Atoi(parts[1])
	return port, parts[2], true
}

var hostPattern = regexp.MustCompile(`^([1-9][0-9]{0,4})-([a-z0-9]{1,40})\.([a-z0-9.-]+?)\.?(:[0-9]+)?$`)
