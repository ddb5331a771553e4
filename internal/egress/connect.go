package egress

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// If a program sends nothing for serverFirstAfter, it is assumed to wait for its server to speak first, as in SMTP.
	// If the gate needs to see a request or a TLS handshake, it waits for requestWithin instead.
	serverFirstAfter, requestWithin = 50 * time.Millisecond, 10 * time.Second
	// halfOpenFor is how long a tunnel may stay silent after the program has closed its sending side.
	halfOpenFor = 2 * time.Minute
)

// A connPrefix describes the first bytes that a program sent on a connection.
type connPrefix struct {
	// rest reads everything that the program sends, including those first bytes.
	rest       io.Reader
	tls, http  bool
	serverName string
	err        error
}

var requestLine = regexp.MustCompile(`^[A-Z]+ \S+ HTTP/1\.[01]\r?\n`)

func sniff(conn io.Reader) (o connPrefix) {
	first := make([]byte, 4096)
	n, err := conn.Read(first)
	o.rest, o.http = io.MultiReader(bytes.NewReader(first[:n]), conn), requestLine.Match(first[:n])
	if err != nil || n == 0 || first[0] != 22 {
		// 22 is the type of a TLS handshake record.
		return o
	}
	var seen bytes.Buffer
	rest := o.rest
	o.err = sandbox.PolicyDenied.Errorf("the connection starts like TLS, and its handshake is malformed")
	tls.Server(
		readOnlyConn{Reader: io.TeeReader(io.LimitReader(rest, 128<<10), &seen)},
		&tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			o.tls = true
			o.serverName = hello.ServerName
			o.err = nil
			return nil, io.EOF
		}},
	).Handshake()
	o.rest = io.MultiReader(&seen, rest)
	return o
}

// A readOnlyConn lets package tls parse a ClientHello without sending anything back.
type readOnlyConn struct {
	net.Conn
	io.Reader
}

func (l readOnlyConn) Read(p []byte) (int, error) { return l.Reader.Read(p) }
func (readOnlyConn) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }

// Connect serves a guest's connection until it ends. If no rule needs to see the requests, Connect tunnels the bytes.
// Otherwise it hands the connection to the interceptor. A denied connection goes to the interceptor too, so that the
// program gets the reason. Afterwards the caller must close conn, or reset it if there is an error.
func (c *Client) Connect(ctx context.Context, conn sandbox.Duplex, host string, port int) error {
	name, _, err := policy.ParseHost(host)
	if err != nil || port < 1 || port > 65535 {
		return errors.New("the guest named no host and port")
	}
	t := policy.Target{Host: name, Port: uint16(port)}
	opened := make(chan connPrefix, 1)
	f, err := c.begin(ctx, "egress.connect", t.String())
	if err != nil {
		return err
	}
	defer f.cancel(nil)
	go func() { opened <- sniff(conn) }()
	r, err := c.gate.route(f.ctx, c.policy(), t)
	sniffTimeout := requestWithin
	tunnel := err == nil && !r.Inspect && port != 80
	f.event.By = r.By
	if tunnel && port != 443 {
		sniffTimeout = serverFirstAfter
	}
	var o connPrefix
	select {
	case o = <-opened:
		opened <- o
	case <-time.After(sniffTimeout):
	case <-f.ctx.Done():
		return context.Cause(f.ctx)
	}

	l := &interceptedConn{client: c, target: t, serverName: o.serverName}
	switch {
	case tunnel && !o.http:
		up, err := c.openTunnel(f, r, o)
		if err == nil {
			return splice(f, r, conn, up, opened)
		}
		l.refusal = err
		if !o.tls {
			return err
		}
	case o.rest == nil || o.err != nil:
		return f.record(cmp.Or(err, o.err, onlyHTTP(r)))
	}
	// Each request is a flow of its own.
	f.cancel(nil)
	if !l.serve(ctx, conn, o, err != nil) && l.refusal == nil {
		return f.record(cmp.Or(err, onlyHTTP(r)))
	}
	return nil
}

func onlyHTTP(r route) error {
	return sandbox.PolicyDenied.Errorf(
		"%v made no request that the gate could read; under %s that port takes only HTTP, "+
			"from a program that trusts the sandbox's authority",
		r.target,
		r.By,
	)
}

func (c *Client) checkTunnel(r route, o connPrefix) error {
	p := c.policy()
	now := c.gate.recheck(p, r)
	if !now.Allowed {
		return denied(now)
	}
	if now.Inspect {
		return sandbox.PolicyDenied.Errorf(
			"%v was ended, since a rule now looks inside its requests; connect again",
			r.target,
		)
	}
	return cmp.Or(o.err, c.gate.checkAliases(p, r, o.serverName))
}

func (c *Client) openTunnel(f *flow, r route, o connPrefix) (*upstream, error) {
	if err := f.record(f.checkAndWatch(func() error { return c.checkTunnel(r, o) })); err != nil {
		return nil, err
	}
	up, err := c.dial(f.ctx, r)
	if err != nil {
		return nil, unreachable(r.target, err)
	}
	return up, nil
}

// splice copies both ways, until both have ended or one fails.
func splice(f *flow, r route, conn sandbox.Duplex, up *upstream, opened <-chan connPrefix) error {
	defer up.Close()
	done := make(chan error, 2)
	var halfOpen atomic.Bool
	go func() {
		// The program's first bytes may arrive after the tunnel was opened, so they are checked here.
		o := <-opened
		err := f.checkAndWatch(func() error { return f.client.checkTunnel(r, o) })
		if err != nil {
			done <- f.record(err)
			return
		}
		_, err = io.Copy(struct{ io.Writer }{up}, o.rest)
		if tcp, ok := up.Conn.(interface{ CloseWrite() error }); ok && err == nil {
			halfOpen.Store(true)
			up.SetReadDeadline(time.Now().Add(halfOpenFor))
			tcp.CloseWrite()
		} else if _, upstreams := errors.AsType[*net.OpError](err); upstreams {
			// The upstream server may have answered and closed before it read everything.
			err = nil
		}
		done <- err
	}()
	go func() {
		_, err := io.CopyBuffer(writerFunc(func(p []byte) (int, error) {
			n, err := conn.Write(p)
			if halfOpen.Load() {
				up.SetReadDeadline(time.Now().Add(halfOpenFor))
			}
			return n, err
		}), up, make([]byte, 64<<10))
		if err == nil {
			err = conn.CloseWrite()
		}
		done <- err
	}()
	for range 2 {
		select {
		case err := <-done:
			if err != nil {
				return err
			}
		case <-f.ctx.Done():
			return context.Cause(f.ctx)
		}
	}
	return nil
}

type writerFunc func([]byte) (int, error)

func (write writerFunc) Write(p []byte) (int, error) { return write(p) }
