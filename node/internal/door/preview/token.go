package preview

import (
	"net/http"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/node/internal/feature/ports"
)

const tokenHeader = "Sandbar-Preview-Token"

// takeToken returns the first valid token in a request's query, header or cookies. It removes every token from the
// request, valid or not, so that the sandbox never sees a token.
func takeToken(r *http.Request, scheme string, isValid func(token string) bool) (token string, inQuery bool) {
	tokens := []string{r.URL.Query().Get(ports.TokenName), r.Header.Get(tokenHeader)}
	// To a browser, all previews are one site. It therefore sends a preview's cookie even with the requests that
	// another preview's page makes, and those must not count.
	if origin := r.Header.Get("Origin"); origin == "" || strings.EqualFold(origin, scheme+"://"+r.Host) {
		for _, cookie := range r.CookiesNamed(ports.TokenName) {
			tokens = append(tokens, cookie.Value)
		}
	}
	removeTokens(r)
	if i := slices.IndexFunc(tokens, isValid); i >= 0 {
		return tokens[i], i == 0
	}
	return "", false
}

func removeTokens(r *http.Request) {
	r.URL.RawQuery = withoutToken(r.URL.RawQuery, "&")
	r.Header.Del(tokenHeader)
	cookies := strings.TrimSpace(withoutToken(strings.Join(r.Header.Values("Cookie"), "; "), ";"))
	r.Header.Del("Cookie")
	if cookies != "" {
		r.Header.Set("Cookie", cookies)
	}
}

// withoutToken removes the token from a list of NAME=VALUE pairs, and leaves the other pairs byte for byte.
func withoutToken(list, separator string) string {
	isToken := func(pair string) bool { return strings.HasPrefix(strings.TrimSpace(pair), ports.TokenName+"=") }
	return strings.Join(slices.DeleteFunc(strings.Split(list, separator), isToken), separator)
}

// tokenCookie returns the cookie in which a browser keeps a token for its later requests.
func tokenCookie(r *http.Request, scheme, token string) *http.Cookie {
	cookie := &http.Cookie{
		Name:     ports.TokenName,
		Value:    token,
		Path:     "/",
		HttpOnly: true,
		Secure:   scheme == "https",
		SameSite: http.SameSiteLaxMode,
	}
	// For a frame inside another site, a browser keeps only a partitioned cookie.
	if r.Header.Get("Sec-Fetch-Dest") == "iframe" {
		cookie.Secure = true
		cookie.SameSite = http.SameSiteNoneMode
		cookie.Partitioned = true
	}
	return cookie
}

// loadsPage reports whether a browser will show the response in a tab or a frame.
func loadsPage(r *http.Request) bool {
	destination := r.Header.Get("Sec-Fetch-Dest")
	return r.Method == http.MethodGet && (destination == "document" || destination == "iframe")
}
