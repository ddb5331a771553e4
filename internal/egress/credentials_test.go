//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package egress

import (
	"bufio"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"nhooyr.io/websocket"

	"github.com/go-jose/go-jose/v4"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const bearer = `{"preset": "open", "rules": [{"host": "api.test", "headers": {"Authorization": "Bearer ` +
	`${secret:api}"}}]}`

// digest shows which credentials came, in a way that is not masked.
func digest(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "%x", sha256.Sum256([]byte(strings.Join(r.Header.Values("Authorization"), ","))))
}

func digestOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func TestASecretIsAddedAndCanBeReplacedWhileInUse(t *testing.T) {
	w := newWorld(t, bearer, digest)
	w.both("GET https://api.test/", digestOf("Bearer "+token))
	w.has(told(w.guest.Do(request("GET https://API.test./", "Authorization", "mine"))), digestOf("Bearer "+token))
	w.setSecret(sandbox.Secret{Name: "api", Hosts: []string{"*.test"}}, "\ufeffsecond\r\n")
	w.both("GET https://api.test/", digestOf("Bearer second"))
	w.set(`{"rules": [{"host": "api.test", "basicAuth": {"user": "git", "password": "${secret:api}"}}]}`)
	w.both("GET https://api.test/", digestOf("Basic "+base64.StdEncoding.EncodeToString([]byte("git:second"))))
	w.has(fmt.Sprint(locked(w, &w.records)), "GET https://api.test/ [api] true")
}

func TestASecretGoesOnlyToItsHostAndOnlyOverVerifiedTLS(t *testing.T) {
	var carried atomic.Int32
	spy := func(w http.ResponseWriter, r *http.Request) {
		hello(w, r)
		if r.Header["Authorization"] != nil && r.URL.RawQuery == "" {
			carried.Add(1)
		}
	}
	w := newWorld(t, bearer, spy)
	w.has(told(w.guest.Get("https://api.test/?to=https://other.test/")), "hello other.test []")
	w.has(told(w.guest.Get("https://api.test/?to=http://api.test/")), "403", "plain HTTP; use https, or set cleartext")
	w.both("GET http://api.test/", "plain HTTP")
	w.has(told(w.guest.Do(request("GET https://api.test/", "Host", "other.test"))), "403", "use one name throughout")
	w.has(told(w.guest.Do(request("GET http://other.test/", "Host", "api.test"))), "403", "use one name throughout")
	w.has(told(w.program(func(t *http.Transport) {
		t.TLSClientConfig.ServerName = "other.test"
	}).Get("https://api.test/")), "403", "use one name throughout")
	impostor := rig.NewInternet(t).Secure(http.HandlerFunc(spy))
	w.change(func() { w.ports["8443"] = impostor })
	w.both("GET https://api.test:8443/", "certificate signed by unknown authority")

	for want, s := range map[string]sandbox.Secret{
		"is not bound to api.test": {Hosts: []string{"other.test"}},
		"bound to another sandbox": {Hosts: []string{"api.test"}, Sandbox: "bo"},
		"has expired":              {Hosts: []string{"api.test"}, ExpiresAt: time.Now().Add(time.Hour)},
	} {
		s.Name = "api"
		w.setSecret(s, token)
		w.change(func() {
			if kept := w.secrets["api"]; !kept.ExpiresAt.IsZero() {
				kept.ExpiresAt = time.Now().Add(-time.Second)
				w.secrets["api"] = kept
			}
		})
		w.both("GET https://api.test/", want)
		_, err := w.try(bearer)
		w.has(fmt.Sprint(err), "network.rules[0]", want)
	}
	w.setSecret(sandbox.Secret{Name: "api", Hosts: []string{"other.test"}}, token)
	w.change(func() { w.secrets["api"].Hosts[0] = "api.test" }) // as one who can write the log might
	w.both("GET https://api.test/", "cannot be decrypted")
	if carried.Load() > 0 {
		t.Errorf("%d of those carried credentials", carried.Load())
	}
	w.setSecret(sandbox.Secret{Name: "api", Hosts: []string{"api.test"}, Sandbox: "ana"}, token)
	w.set(strings.Replace(bearer, `"headers"`, `"cleartext": true, "headers"`, 1))
	w.both("GET http://api.test/", "hello api.test [Bearer "+stars+"]")
}

func TestAnEchoIsMaskedWhereverItIs(t *testing.T) {
	w := newWorld(t, bearer, func(w http.ResponseWriter, r *http.Request) {
		seen := r.Header.Get("Authorization")
		control := http.NewResponseController(w)
		switch r.URL.Path {
		case "/header":
			w.Header().Set("Link", seen)
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Trailer", "Late")
			io.WriteString(w, "body")
			w.Header().Set("Late", seen)
		case "/pieces":
			io.WriteString(w, seen[:20])
			control.Flush()
			time.Sleep(10 * time.Millisecond)
			io.WriteString(w, seen[20:])
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			io.WriteString(packed, seen)
			packed.Close()
		case "/unknown":
			w.Header().Set("Content-Encoding", "br")
			io.WriteString(w, seen)
		default:
			conn, _, _ := control.Hijack()
			fmt.Fprintf(conn, r.URL.Query().Get("say"), seen)
			conn.Close()
		}
	})
	w.both("GET https://api.test/header", "Link:[Bearer "+stars, "Late:[Bearer "+stars)
	w.both("GET https://api.test/pieces", "200 OK Bearer "+stars)
	w.both("GET https://api.test/gzip", "200 OK Bearer "+stars)
	w.both("GET https://api.test/unknown", "Content-Encoding that was not asked for")
	w.set(strings.Replace(bearer, `"headers"`, `"cleartext": true, "headers"`, 1))
	w.both("GET http://api.test/?say=HTTP/1.1+401+%25s%0d%0a%0d%0a", "401")
	w.both("GET http://api.test/?say=%25s%0d%0a%0d%0a", "the answer was malformed")
}

func TestStreamsAndWebSocketsPassWithTheirCredentials(t *testing.T) {
	w := newWorld(t, bearer, func(w http.ResponseWriter, r *http.Request) {
		seen := r.Header.Get("Authorization")
		if r.Header["Upgrade"] != nil {
			socket, _ := websocket.Accept(
				w,
				r,
				&websocket.AcceptOptions{
					CompressionMode:      websocket.CompressionContextTakeover,
					CompressionThreshold: 1,
				},
			)
			defer socket.CloseNow()
			for kind, data, err := socket.Read(r.Context()); err == nil; kind, data, err = socket.Read(r.Context()) {
				socket.Write(r.Context(), kind, append(data, seen...))
			}
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		http.NewResponseController(w).Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); http.NewResponseController(w).Flush() {
			fmt.Fprintln(w, r.Proto, lines.Text(), seen)
		}
	})
	for proto, do := range map[string]func(*http.Request) (*http.Response, error){"HTTP/2.0": w.guest.Do,
		"": w.client.Fetch} {
		body, send := io.Pipe()
		r, _ := http.NewRequest("POST", "https://api.test/", body)
		response, err := do(r)
		if err != nil || !strings.HasPrefix(response.Proto, proto) {
			t.Fatal(response, err)
		}
		lines := bufio.NewReader(response.Body)
		for word := range strings.FieldsSeq("one two") {
			fmt.Fprintln(send, word)
			line, _ := lines.ReadString('\n')
			w.has(line, "HTTP/2.0 "+word+" Bearer "+stars)
		}
		send.Close()
		response.Body.Close()
	}

	socket, _, err := websocket.Dial(
		t.Context(),
		"wss://api.test/",
		&websocket.DialOptions{HTTPClient: w.program(nil), CompressionMode: websocket.CompressionContextTakeover},
	)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.CloseNow()
	for _, said := range []string{"short ", strings.Repeat("long ", 3000)} {
		socket.Write(t.Context(), websocket.MessageText, []byte(said))
		_, heard, _ := socket.Read(t.Context())
		w.has(string(heard), said+"Bearer "+stars)
	}
	w.change(func() { delete(w.secrets, "api") })
	w.gate.Review()
	if _, heard, err := socket.Read(t.Context()); err == nil {
		t.Errorf("the socket outlived its secret: %q", heard)
	}
}

func TestAnOAuth2TokenIsCachedAndRefreshed(t *testing.T) {
	var issued, life atomic.Int32
	life.Store(3600)
	w := newWorld(
		t,
		`{"rules": [{"host": "api.test", "oauth2": {"tokenUrl": "https://auth.test/token", "clientId": "app", `+
			`"clientSecret": "${secret:api}", "scopes": ["read"]}}]}`,
		func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			if user, password, _ := r.BasicAuth(); r.Host != "auth.test" {
				fmt.Fprint(w, r.Header.Get("Authorization"), " ", digestOf(r.Header.Get("Authorization")))
			} else if user == "app" && strings.HasPrefix(password, token) &&
				r.FormValue("grant_type")+r.FormValue("scope") == "client_credentialsread" {
				fmt.Fprintf(
					w,
					`{"access_token": "access-%d", "token_type": "bearer", "expires_in": %d}`,
					issued.Add(1),
					life.Load(),
				)
			} else {
				w.WriteHeader(http.StatusUnauthorized)
				fmt.Fprint(w, `{"error": "invalid_client"}`)
			}
		},
	)
	for range 2 {
		w.both("GET https://api.test/", "Bearer ******** "+digestOf("Bearer access-1"))
	}
	w.both("GET https://auth.test/token", "preset locked")
	life.Store(1)
	hosts := sandbox.Secret{Name: "api", Hosts: []string{"*.test"}}
	w.setSecret(hosts, token+"2")
	rig.Eventually(t, "a token in place of one that is about to expire", func() bool {
		return strings.Contains(told(w.client.Fetch(request("GET https://api.test/"))), digestOf("Bearer access-3"))
	})
	w.setSecret(hosts, "wrong")
	w.both("GET https://api.test/", `auth.test gave no OAuth2 token: status 401 "invalid_client"`)
}

func TestAWebhookGetsTheRequestWithASignatureOverIt(t *testing.T) {
	var public atomic.Pointer[keys.Keys]
	w := newWorld(t, `{}`, func(w http.ResponseWriter, r *http.Request) {
		var claims map[string]any
		signed, err := jwt.ParseSigned(r.Header.Get("Sandbar-Signature"), []jose.SignatureAlgorithm{jose.ES256})
		if body, _ := io.ReadAll(r.Body); err != nil || signed.Claims(public.Load().Published(), &claims) != nil ||
			claims["bodySha256"] != digestOf(string(body)) {
			http.Error(w, "forged", http.StatusForbidden)
			return
		}
		w.WriteHeader(http.StatusAccepted)
		json.NewEncoder(
			w,
		).Encode(
			[]any{
				r.Host + r.URL.Path,
				signed.Headers[0].ExtraHeaders["typ"],
				claims["sub"],
				claims["aud"],
				claims["method"],
				claims["url"],
				r.Header.Get("Sandbar-Url"),
			},
		)
	})
	public.Store(w.keys)
	const rule = `{"rules": [{"host": "missing.test", "webhook": "mine"}]}`
	_, err := w.try(rule)
	w.has(fmt.Sprint(err), `no webhook "mine"`)
	w.change(func() { w.reach.Webhooks = map[string]string{"mine": "https://inside.test/hook"} })
	w.set(rule)
	w.both(
		"PUT https://missing.test/a?b=c data",
		`202 Accepted `+
			`["inside.test/hook","sandbar-call+jwt","acme:ana","https://inside.test/hook","PUT",`+
			`"https://missing.test/a?b=c","https://missing.test/a?b=c"]`,
	)
	w.has(
		told(w.client.Fetch(request("PUT https://missing.test/ "+strings.Repeat("x", maxSignedBody+1)))),
		"bodies of up to 8 MiB",
	)
}

func TestWhatCannotBeEnforcedIsRefusedWhenItIsSet(t *testing.T) {
	w := newWorld(t, `{}`, hello)
	for rule, want := range map[string]string{
		`{"host": "api.test", "headers": {"A": "${secret:apii}"}}`: `there is no secret "apii"`,
		`{"host": "*.test", "headers": {"A": "${secret:api}"}}`:    "not bound to *.test",
		`{"cidr": "::/0", "headers": {"A": "${secret:api}"}}`:      "needs host and not cidr",
		`{"host": "api.test", "oauth2": {"tokenUrl": "https://evil.test", "clientId": "a", ` +
			`"clientSecret": "${secret:api}"}}`: "not bound to evil.test",
	} {
		_, err := w.try(`{"rules": [` + rule + `]}`)
		w.has(fmt.Sprint(err), want)
	}
	for want, c := range map[string][2]string{"one line": {token + "\nb", "a.test"}, "not empty": {" ", "a.test"},
		"name its hosts": {token, "*"}, "over the limit": {strings.Repeat(token, 400), "a.test"}} {
		_, err := w.gate.Seal(t.Context(), "acme", sandbox.Secret{Name: "a", Hosts: c[1:]}, c[0])
		w.has(fmt.Sprint(err), want)
	}
}
