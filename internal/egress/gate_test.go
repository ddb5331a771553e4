package egress

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func hello(w http.ResponseWriter, r *http.Request) {
	if to := r.URL.Query().Get("to"); to != "" {
		http.Redirect(w, r, to, http.StatusFound)
	}
	fmt.Fprintf(w, "hello %s [%s]", r.Host, r.Header.Get("Authorization"))
}

func TestADeniedNameIsNeitherLookedUpNorDialled(t *testing.T) {
	w := newWorld(
		t,
		`{"rules": [{"host": "*.data.test", "action": "deny"}, {"host": "*.test", "ports": [443]}]}`,
		hello,
	)
	w.both(
		"GET https://leak.data.test/x",
		"GET leak.data.test:443/x is denied by the sandbox's rules[0]",
		"remove that rule",
	)
	w.both("GET http://leak.example/", "preset locked", `add {"host": "leak.example", "action": "allow"}`)
	w.both("GET http://port.test/", "preset locked")
	for kind := range strings.FieldsSeq("A TXT MX SRV CNAME") {
		if answer := w.client.Lookup(t.Context(), sandbox.Question{Name: "leak.data.test",
			Type: kind}); answer.Refused != (kind != "A") || answer.Records != nil {
			t.Errorf("%s: %+v", kind, answer)
		}
	}
	if asked, dialled := locked(w, &w.asked), locked(w, &w.dialled); asked != nil || dialled != nil {
		t.Errorf("asked for %v, and dialled %v", asked, dialled)
	}
	w.both("GET https://fine.test/?key=own", "200 OK hello fine.test []")
	w.has(
		fmt.Sprintf("%+v", w.client.Lookup(t.Context(), sandbox.Question{Name: "Fine.test.", Type: "TXT"})),
		"some text",
	)
	w.set(`{"preset": "open"}`)
	w.has(
		fmt.Sprintf("%+v", w.client.Lookup(t.Context(), sandbox.Question{Name: "missing.test", Type: "A"})),
		"Missing:true",
	)
	w.has(fmt.Sprint(locked(w, &w.asked)), "fine.test.")
	w.has(
		fmt.Sprint(locked(w, &w.records)),
		"egress.request GET https://leak.data.test/x [] false",
		"egress.lookup TXT leak.data.test [] false",
		"egress.request GET https://fine.test/ [] true",
		"egress.connect fine.test:443 [] true",
	)
}

func TestANameOrARedirectLeadsToNoPrivateAddress(t *testing.T) {
	w := newWorld(t, `{"preset": "open"}`, hello)
	for host := range strings.FieldsSeq("inside.test metadata.test node.test localhost a.localhost 127.1 2130706433 " +
		"[::ffff:10.0.0.5]") {
		w.both("GET http://"+host+"/", "denied by the rule against private addresses", "allowPrivate")
	}
	w.has(
		told(w.guest.Get("https://fine.test/?to=http://metadata.test/")),
		"403",
		"169.254.169.254 is not a public address",
	)
	w.both("GET https://mixed.test/", "hello mixed.test")
	if dialled := slices.Compact(locked(w, &w.dialled)); !slices.Equal(dialled, []string{"93.184.216.34:443"}) {
		t.Errorf("dialled %v", dialled)
	}
	w.change(func() { w.reach.AllowPrivate = []string{"10.0.0.0/24"} })
	w.both("GET http://inside.test/", "hello inside.test")
	w.set(`{"preset": "open", "rules": [{"cidr": "10.0.0.0/8", "action": "deny"}]}`)
	w.both("GET http://inside.test/", "denied by the sandbox's rules[0]")
}

func TestTLSIsInterceptedOnlyWhereARuleNeedsThat(t *testing.T) {
	w := newWorld(t, `{"rules": [{"host": "tunnel.test"}, {"host": "read.test", "methods": ["GET"]}]}`, hello)
	stranger := w.program(func(t *http.Transport) { t.TLSClientConfig.RootCAs = w.Roots() })
	w.has(told(stranger.Get("https://tunnel.test/")), "hello tunnel.test")
	w.has(told(stranger.Get("https://read.test/")), "unknown authority")
	w.both("GET https://read.test/", "hello read.test")
	w.both("POST https://read.test/ data", "POST read.test:443/ is denied")

	other := w.gate.Client(t.Context(), Subject{Family: "id2"})
	neighbour := w.program(func(t *http.Transport) {
		t.TLSClientConfig.RootCAs = w.Roots()
		t.TLSClientConfig.RootCAs.AppendCertsFromPEM(other.Authorities())
	})
	w.has(told(neighbour.Get("https://read.test/")), "unknown authority")
}

func TestAnAllowedConnectionCannotAskForAnotherHost(t *testing.T) {
	w := newWorld(t, `{"rules": [{"host": "fine.test"}]}`, hello)
	w.has(told(w.guest.Do(request("GET http://fine.test/", "Host", "evil.test"))), "403", "asks for another host")
	fronting := w.program(func(t *http.Transport) { t.TLSClientConfig.ServerName = "evil.test" })
	w.has(told(fronting.Get("https://fine.test/")), "403", "asks for another host")
	w.has(told(w.guest.Do(request("CONNECT http://fine.test/"))), "400")
	if dialled := locked(w, &w.dialled); dialled != nil {
		t.Errorf("dialled %v", dialled)
	}
}

func TestAChangeEndsTheConnectionsThatItNoLongerAllows(t *testing.T) {
	w := newWorld(t, `{"preset": "open"}`, func(w http.ResponseWriter, r *http.Request) {
		http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	port := w.TCP(func(conn *net.TCPConn) {
		io.WriteString(conn, "ready\n")
		io.Copy(conn, conn)
	})
	w.change(func() { w.ports["25"] = port })
	talk := func(address string) (net.Conn, *bufio.Reader) {
		conn, _ := w.connect(address)
		t.Cleanup(func() { conn.Close() })
		lines := bufio.NewReader(conn)
		if line, err := lines.ReadString('\n'); line != "ready\n" {
			t.Fatal(line, err)
		}
		return conn, lines
	}
	kept, answers := talk("kept.test:25")
	_, ended := talk("ended.test:25")
	stream, err := w.client.Fetch(request("GET https://ended.test/"))
	if err != nil {
		t.Fatal(err)
	}
	w.change(func() { w.reach.Network = &sandbox.Network{Rules: []sandbox.Rule{{Host: "kept.test"}}} })
	w.gate.Review()
	w.has(told(stream, nil), "denied by the namespace's preset locked")
	if rest, _ := io.ReadAll(ended); len(rest) > 0 {
		t.Errorf("%q", rest)
	}
	io.WriteString(kept, "last words")
	kept.(*net.TCPConn).CloseWrite()
	if rest, err := io.ReadAll(answers); string(rest) != "last words" || err != nil {
		t.Errorf("%q, %v", rest, err)
	}
	rig.Eventually(t, "every flow to end", func() bool {
		w.gate.mu.Lock()
		defer w.gate.mu.Unlock()
		return len(w.gate.flows)+len(w.gate.counts) == 0
	})
	if sent, received := w.client.Traffic(); sent < 10 || received < 22 {
		t.Errorf("metered %d and %d bytes", sent, received)
	}
}

func TestNothingIsSentWhileTheLeaseHasLapsed(t *testing.T) {
	w := newWorld(t, `{"preset": "open"}`, hello)
	heard := make(chan string)
	port := w.TCP(func(conn *net.TCPConn) {
		io.WriteString(conn, "!")
		all, _ := io.ReadAll(conn)
		heard <- string(all)
	})
	w.change(func() { w.ports["25"] = port })
	conn, _ := w.connect("mail.test:25")
	defer conn.Close()
	conn.Read(make([]byte, 1))
	w.change(func() { w.lapsed = errors.New("the lease has lapsed") })
	io.WriteString(conn, "late")
	if <-heard != "" {
		t.Error("an open connection went on")
	}
	w.has(told(w.client.Fetch(request("GET https://fine.test/"))), "the lease has lapsed")
}

func TestASandboxHasALimitOfOpenRequests(t *testing.T) {
	w := newWorld(t, `{"preset": "open"}`, hello)
	var last *flow
	for range maxFlowsOfSandbox {
		last, _ = w.client.begin(t.Context(), "egress.connect", "")
	}
	w.has(told(w.client.Fetch(request("GET https://fine.test/"))), "too many requests and connections")
	last.cancel(nil)
	rig.Eventually(t, "room", func() bool {
		return strings.Contains(told(w.client.Fetch(request("GET https://fine.test/"))), "hello")
	})
}

func TestSettingsAreReadAsPeopleSaveThem(t *testing.T) {
	ca := string(rig.NewInternet(t).PEM)
	saved := "\ufeff" + strings.ReplaceAll(
		ca+"\n-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n",
		"\n",
		"\r\n",
	)
	g, err := New(
		Config{Issuer: "https://a.test/", Authorities: []byte(saved), Resolve: []string{" API.test. = 10.0.0.1", ""}},
		nil,
	)
	if err != nil || string(g.cfg.Authorities) != ca || fmt.Sprint(g.staticAddresses("api.test")) != "[10.0.0.1]" {
		t.Fatal(g, err)
	}
	g.Close()
	for flag, cfg := range map[string]Config{
		"--egress-ca": {Authorities: []byte("none")}, "--egress-resolve": {Resolve: []string{"a.test:10.0.0.1"}},
		"--egress-allow-private": {AllowPrivate: []string{"10.0.0.0/33"}}, "--identity-issuer": {Issuer: "a.test"},
		"--egress-proxy": {Proxy: "socks5://a.test:1080"},
	} {
		if _, err := New(cfg, nil); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

// However sniff classifies a connection's first bytes, the upstream server must get all of them.
func FuzzSniff(f *testing.F) {
	ours, theirs := net.Pipe()
	go tls.Client(theirs, &tls.Config{ServerName: "a.test"}).Handshake()
	handshake := make([]byte, 4096)
	n, _ := ours.Read(handshake)
	ours.Close()
	if sniff(strings.NewReader(string(handshake[:n]))).serverName != "a.test" {
		f.Error("a handshake's name was not found")
	}
	for _, seed := range []string{string(handshake[:n]), string(handshake[:50]), "GET / HTTP/1.1\r\n\r\n",
		"SSH-2.0\r\n", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		o := sniff(strings.NewReader(data))
		if rest, _ := io.ReadAll(o.rest); string(rest) != data || strings.HasPrefix(data, "\x16") && !o.tls &&
			o.err == nil {
			t.Errorf("%q became %q, with %+v", data, rest, o)
		}
	})
}
