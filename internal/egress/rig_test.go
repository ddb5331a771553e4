package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const token = "tok-9f41c07be2d85a63c1e7"

var stars = strings.Repeat("*", len(token))

// zone has the names that do not lead to 93.184.216.34.
var zone = map[string]string{
	"inside.test.":   "10.0.0.5",
	"metadata.test.": "169.254.169.254",
	"mixed.test.":    "127.0.0.1 93.184.216.34",
	"node.test.":     "93.184.216.7",
	"missing.test.":  "",
}

// A world is a gate with one sandbox. Whatever address the gate dials, it reaches one of the test's servers.
type world struct {
	*testing.T
	*rig.Internet
	gate   *Gate
	client *Client
	keys   *keys.Keys
	// guest makes requests as a program in a VM does.
	guest *http.Client

	mu                      sync.Mutex
	network                 *sandbox.Network
	reach                   sandbox.Reach
	secrets                 map[string]sandbox.SealedSecret
	ports                   map[string]int
	lapsed                  error
	dialled, asked, records []string
}

func locked[T any](w *world, value *T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return *value
}

func (w *world) change(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) Reach(string) sandbox.Reach               { return locked(w, &w.reach) }
func (w *world) Keys(context.Context) (*keys.Keys, error) { return w.keys, nil }
func (w *world) Addresses() []netip.AddrPort {
	return []netip.AddrPort{netip.MustParseAddrPort("93.184.216.7:7070")}
}

func (w *world) Secret(_, name string) (s sandbox.SealedSecret, ok bool) {
	w.change(func() { s, ok = w.secrets[name] })
	return s, ok
}

func newWorld(t *testing.T, network string, handler http.HandlerFunc, proxy ...string) *world {
	t.Parallel()
	w := &world{T: t, Internet: rig.NewInternet(t), keys: keys.New(), secrets: map[string]sandbox.SealedSecret{}}
	w.ports = map[string]int{"443": w.Secure(handler), "80": w.Plain(handler)}
	dns := w.TCP(w.serveDNS)
	var err error
	w.gate, err = New(Config{
		Issuer: "https://sandbar.test", Authorities: w.PEM, Proxy: strings.Join(proxy, ""),
		resolver: &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("tcp", fmt.Sprint("127.0.0.1:", dns))
		}},
		dial: func(_ context.Context, _, address string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(address)
			var own int
			w.change(func() {
				w.dialled = append(w.dialled, address)
				own = w.ports[port]
			})
			if own == 0 {
				return nil, errors.New("connection refused")
			}
			return net.Dial("tcp", fmt.Sprint("127.0.0.1:", own))
		},
	}, w)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.gate.Close)
	w.client = w.gate.Client(t.Context(), Subject{
		Key: sandbox.Key{Namespace: "acme", Name: "ana"}, ID: "id1", Family: "id1",
		Network: func() *sandbox.Network { return locked(w, &w.network) },
		Check:   func(context.Context) error { return locked(w, &w.lapsed) },
		Record: func(e Event) {
			w.change(func() {
				w.records = append(w.records, fmt.Sprintln(e.Action, e.Target, e.Secrets, e.Err == nil))
			})
		},
	})
	w.guest = w.program(nil)
	w.setSecret(sandbox.Secret{Name: "api", Hosts: []string{"api.test", "auth.test"}}, token)
	w.set(network)
	return w
}

func (w *world) serveDNS(conn *net.TCPConn) {
	var size [2]byte
	io.ReadFull(conn, size[:])
	packet := make([]byte, int(size[0])<<8|int(size[1]))
	io.ReadFull(conn, packet)
	var m dnsmessage.Message
	if m.Unpack(packet) != nil {
		return
	}
	q := m.Questions[0]
	w.change(func() { w.asked = append(w.asked, q.Name.String()) })
	addresses, special := zone[q.Name.String()]
	m.Response = true
	m.RecursionAvailable = true
	m.Additionals = nil
	if !special {
		addresses = "93.184.216.34"
	} else if addresses == "" {
		m.RCode = dnsmessage.RCodeNameError
	}
	for address := range strings.FieldsSeq(addresses) {
		if header := (dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}); q.Type == dnsmessage.TypeA {
			m.Answers = append(
				m.Answers,
				dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()}},
			)
		} else if q.Type == dnsmessage.TypeTXT {
			m.Answers = append(
				m.Answers,
				dnsmessage.Resource{Header: header, Body: &dnsmessage.TXTResource{TXT: []string{"some text"}}},
			)
		}
	}
	packet, _ = m.Pack()
	conn.Write(append([]byte{byte(len(packet) >> 8), byte(len(packet))}, packet...))
}

func (w *world) try(network string) (*sandbox.Network, error) {
	var n sandbox.Network
	if err := json.Unmarshal([]byte(network), &n); err != nil {
		w.Fatal(err)
	}
	return w.gate.CleanNetwork("network", w.client.Key, &n)
}

func (w *world) set(network string) {
	w.Helper()
	n, err := w.try(network)
	if err != nil {
		w.Fatal(err)
	}
	w.change(func() { w.network = n })
	w.gate.Review()
}

func (w *world) setSecret(s sandbox.Secret, value string) {
	sealed, err := w.gate.Seal(w.Context(), "acme", s, value)
	if err != nil {
		w.Fatal(err)
	}
	w.change(func() { w.secrets[s.Name] = sealed })
	w.gate.Review()
}

// connect opens a connection as a guest's agent does.
func (w *world) connect(address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	return net.Dial("tcp", fmt.Sprint("127.0.0.1:", w.TCP(func(conn *net.TCPConn) {
		w.client.Connect(w.Context(), conn, host, number)
	})))
}

func (w *world) program(adjust func(*http.Transport)) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(w.client.Authorities())
	transport := &http.Transport{
		DialContext:     func(_ context.Context, _, address string) (net.Conn, error) { return w.connect(address) },
		TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true,
	}
	if adjust != nil {
		adjust(transport)
	}
	w.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func request(line string, headers ...string) *http.Request {
	parts := strings.SplitN(line+" ", " ", 3)
	r, _ := http.NewRequest(parts[0], parts[1], strings.NewReader(strings.TrimSpace(parts[2])))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	if host := r.Header.Get("Host"); host != "" {
		r.Host = host
	}
	return r
}

// told returns everything that a sandbox learns from a response.
func told(response *http.Response, err error) string {
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.Status, " ", string(body), " ", response.Header, response.Trailer, err)
}

func (w *world) has(got string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) || strings.Contains(got, token) {
			w.Errorf("%.700q lacks %q, or has the token", got, part)
		}
	}
}

// both makes a request such as "POST URL BODY" from each tier.
func (w *world) both(line string, parts ...string) {
	w.Helper()
	w.has(told(w.client.Fetch(request(line))), parts...)
	w.has(told(w.guest.Do(request(line))), parts...)
}
