package listener

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyTrustedProxiesCanNameTheClient(t *testing.T) {
	proxies, err := ParseProxies([]string{"127.0.0.1", "10.0.0.0/8"})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ peer, forwarded, want string }{
		{"192.0.2.1:5", "192.0.2.2", "192.0.2.1:5"},
		{"127.0.0.1:5", "", "127.0.0.1:5"},
		{"127.0.0.1:5", "192.0.2.9, 192.0.2.2, 10.1.1.1", "192.0.2.2:0"},
		{"127.0.0.1:5", "192.0.2.2, unknown, 10.1.1.1", "10.1.1.1:0"},
		{"[::ffff:127.0.0.1]:5", "[2001:db8::1]:7", "[2001:db8::1]:7"},
	} {
		r := &http.Request{RemoteAddr: c.peer, Header: http.Header{"X-Forwarded-For": {c.forwarded}}}
		if got := proxies.client(r); got != c.want {
			t.Errorf("%+v gave %s", c, got)
		}
	}
	if _, err := ParseProxies([]string{"proxy.test"}); err == nil {
		t.Error("a host name was accepted as a proxy")
	}
}

func answer(stopping context.Context, id string) http.Header {
	w := httptest.NewRecorder()
	r := &http.Request{Header: http.Header{RequestID: {id}}}
	Proxies{}.Before(Answer(stopping, http.NotFoundHandler())).ServeHTTP(w, r)
	return w.Header()
}

func TestARequestKeepsItsIDOnlyIfThatIsFitForALog(t *testing.T) {
	for id, kept := range map[string]bool{"a-1": true, "": false, "a b": false, strings.Repeat("a", 129): false} {
		if got := answer(t.Context(), id).Get(RequestID); got == "" || (got == id) != kept {
			t.Errorf("%q became %q", id, got)
		}
	}
}

func TestAStoppingNodeClosesConnections(t *testing.T) {
	stopping, stop := context.WithCancel(t.Context())
	before := answer(stopping, "").Get("Connection")
	stop()
	if after := answer(stopping, "").Get("Connection"); before != "" || after != "close" {
		t.Errorf("Connection was %q, and then %q", before, after)
	}
}
