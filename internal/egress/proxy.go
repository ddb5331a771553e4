package egress

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
)

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// throughProxy returns a dialer that reaches public addresses only through an HTTP proxy's CONNECT. It gives the proxy
// the address that the gate has checked, because the proxy might resolve the name to another address.
func throughProxy(text string, dial dialer) (dialer, error) {
	proxy, err := url.Parse(strings.TrimSpace(text))
	if err != nil || proxy.Scheme != "http" || proxy.Port() == "" {
		return nil, errors.New("give an HTTP proxy with its port, such as http://proxy.example.com:3128")
	}
	header := http.Header{}
	if password, _ := proxy.User.Password(); proxy.User != nil {
		header.Set(
			"Proxy-Authorization",
			"Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)),
		)
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if to, _ := netip.ParseAddrPort(address); !policy.Public(to.Addr()) {
			return dial(ctx, network, address)
		}
		conn, err := dial(ctx, network, proxy.Host)
		if err != nil {
			return nil, errors.New("the node's proxy cannot be reached")
		}
		unhook := context.AfterFunc(ctx, func() { conn.Close() })
		err = connect(
			conn,
			&http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: header},
		)
		if !unhook() || err != nil {
			conn.Close()
			return nil, errors.Join(ctx.Err(), err)
		}
		return conn, nil
	}, nil
}

func connect(conn net.Conn, request *http.Request) error {
	if request.Write(conn) != nil {
		return errors.New("the node's proxy took no request")
	}
	response, err := http.ReadResponse(bufio.NewReader(oneByteReader{conn}), request)
	if err != nil {
		return errors.New("the node's proxy gave no answer")
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the node's proxy answered %d", response.StatusCode)
	}
	return nil
}

// A oneByteReader keeps a bufio.Reader from reading past the proxy's response, into the greeting of a server that
// speaks first.
type oneByteReader struct{ net.Conn }

func (b oneByteReader) Read(p []byte) (int, error) { return b.Conn.Read(p[:min(len(p), 1)]) }
