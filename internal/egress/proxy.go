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

// throughProxy reaches public addresses by an HTTP proxy's CONNECT, and never without it. It
// names the address that was checked, since the proxy might resolve a name to another.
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
	response, err := http.ReadResponse(bufio.NewReader(bytewise{conn}), request)
	if err != nil {
		return errors.New("the node's proxy gave no answer")
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the node's proxy answered %d", response.StatusCode)
	}
	return nil
}

// bytewise keeps a buffer from taking the first words of a server that speaks first.
type bytewise struct{ net.Conn }

func (b bytewise) Read(p []byte) (int, error) { return b.Conn.Read(p[:min(len(p), 1)]) }
