package preview

import (
	"net/http/httptest"
	"testing"

	"github.com/sandbar-edge/sandbar/node/internal/feature/ports"
)

func isGood(token string) bool { return token == "good" }

func TestTheSandboxNeverSeesAToken(t *testing.T) {
	r := httptest.NewRequest("GET", "/?a=%7e&"+ports.TokenName+"=good&b", nil)
	r.Header.Set(tokenHeader, "bad")
	r.Header.Set("Cookie", ports.TokenName+"=old; theme=dark")
	if token, inQuery := takeToken(r, "https", isGood); token != "good" || !inQuery {
		t.Errorf("took %q, in the query: %v", token, inQuery)
	}
	if r.URL.RawQuery != "a=%7e&b" || r.Header.Get("Cookie") != "theme=dark" || r.Header.Get(tokenHeader) != "" {
		t.Errorf("the sandbox gets %q and %v", r.URL.RawQuery, r.Header)
	}
}

func TestACookieDoesNotCountForAnotherPreviewsPage(t *testing.T) {
	for origin, want := range map[string]string{"": "good", "https://80-a.test": "good", "https://80-b.test": ""} {
		r := httptest.NewRequest("GET", "https://80-a.test/", nil)
		r.Header.Set("Origin", origin)
		r.Header.Set("Cookie", ports.TokenName+"=good")
		if token, inQuery := takeToken(r, "https", isGood); token != want || inQuery {
			t.Errorf("from %q: took %q, in the query: %v", origin, token, inQuery)
		}
	}
}

func TestOnlyAFrameGetsAPartitionedCookie(t *testing.T) {
	for destination, want := range map[string]bool{"document": false, "iframe": true} {
		r := httptest.NewRequest("GET", "/", nil)
		r.Header.Set("Sec-Fetch-Dest", destination)
		if c := tokenCookie(r, "http", "good"); c.Partitioned != want || c.Secure != want || !c.HttpOnly {
			t.Errorf("%s gets %v", destination, c)
		}
	}
}
