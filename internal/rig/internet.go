package rig

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
)

// An Internet is a set of servers on loopback. Its certificate authority signs a certificate for any name that a client
// asks for.
type Internet struct {
	t         testing.TB
	authority *keys.Authority
	// PEM is the authority's certificate, and File is the path of a file that holds it.
	PEM  []byte
	File string
}

// NewInternet returns an Internet without servers.
func NewInternet(t testing.TB) *Internet {
	authority, err := keys.New().Authority("internet")
	if err != nil {
		t.Fatal(err)
	}
	i := &Internet{t, authority, authority.PEM, filepath.Join(t.TempDir(), "ca.pem")}
	if err := os.WriteFile(i.File, i.PEM, 0o644); err != nil {
		t.Fatal(err)
	}
	return i
}

// Roots returns a pool that trusts only the Internet's authority.
func (i *Internet) Roots() *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(i.PEM)
	return roots
}

// Plain serves HTTP, and returns the port.
func (i *Internet) Plain(handler http.Handler) int {
	return i.start(httptest.NewUnstartedServer(handler), (*httptest.Server).Start)
}

// Secure serves HTTPS, over HTTP/1 and HTTP/2, and returns the port.
func (i *Internet) Secure(handler http.Handler) int {
	return i.SecureAt(netip.MustParseAddrPort("127.0.0.1:0"), handler)
}

// SecureAt is Secure at a given address, for a test that has a network of its own.
func (i *Internet) SecureAt(address netip.AddrPort, handler http.Handler) int {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		i.t.Fatal(err)
	}
	s := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	s.EnableHTTP2, s.TLS = true, &tls.Config{
		NextProtos: []string{"h2", "http/1.1"},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return i.authority.Leaf(hello.ServerName)
		},
	}
	return i.start(s, (*httptest.Server).StartTLS)
}

func (i *Internet) start(s *httptest.Server, start func(*httptest.Server)) int {
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	start(s)
	i.t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s.Listener.Addr().(*net.TCPAddr).Port
}

// TCP serves each connection with a function, and returns the port.
func (i *Internet) TCP(serve func(*net.TCPConn)) int {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		i.t.Fatal(err)
	}
	i.t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}
