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
	// After serverFirstAfter of silence, a program is taken to be waiting for its server, as with
	// SMTP. Where only HTTP will do, it gets requestWithin.
	serverFirstAfter, requestWithin = 50 * time.Millisecond, 10 * time.Second
	// halfOpenFor is how long a tunnel that its program has ended may stay silent.
	halfOpenFor = 2 * time.Minute
)

// An opening is how a program began.
type opening struct {
	// rest reads all that it sends, from the start.
	rest       io.Reader
	tls, http  bool
	serverName string
	err        error
}

var requestLine = regexp.MustCompile(`^[A-Z]+ \S+ HTTP/1\.[01]\r?\n`)

func sniff(conn io.Reader) (o opening) {
	first := make([]byte, 4096)
	n, err := conn.Read(first)
	o.rest, o.http = io.MultiReader(bytes.NewReader(first[:n]), conn), requestLine.Match(first[:n])
	if err != nil || n == 0 || first[0] != 22 { // a handshake record
		return o
	}
	var seen bytes.Buffer
	rest := o.rest
	o.err = sandbox.PolicyDenied.Errorf("the connection starts like TLS, and its handshake is malformed")
	tls.Server(
		listenOnly{Reader: io.TeeReader(io.LimitReader(rest, 128<<10), &seen)},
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

// listenOnly lets package tls read a handshake's first message, and answer nothing.
type listenOnly struct {
	net.Conn
	io.Reader
}

func (l listenOnly) Read(p []byte) (int, error) { return l.Reader.Read(p) }
func (listenOnly) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }

// Connect serves a guest's connection until it ends. It is a tunnel if the rules need not look
// inside. Otherwise the gate takes its requests, and also to tell a program why it is denied.
// The caller must then close conn, or with an error reset it.
func (c *Client) Connect(ctx context.Context, conn sandbox.Duplex, host string, port int) error {
	name, _, err := policy.ParseHost(host)
	if err != nil || port < 1 || port > 65535 {
		return errors.New("the guest named no host and port")
	}
	t := policy.Target{Host: name, Port: uint16(port)}
	opened := make(chan opening, 1)
	f, err := c.begin(ctx, "egress.connect", t.String())
	if err != nil {
		return err
	}
	defer f.cancel(nil)
	go func() { opened <- sniff(conn) }()
	r, err := c.gate.route(f.ctx, c.policy(), t)
	patience := requestWithin
	blind := err == nil && !r.Inspect && port != 80
	f.what.By = r.By
	if blind && port != 443 {
		patience = serverFirstAfter
	}
	var o opening
	select {
	case o = <-opened:
		opened <- o
	case <-time.After(patience):
	case <-f.ctx.Done():
		return context.Cause(f.ctx)
	}

	l := &link{client: c, target: t, serverName: o.serverName}
	switch {
	case blind && !o.http:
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

func (c *Client) checkTunnel(r route, o opening) error {
	p := c.policy()
	now := c.gate.again(p, r)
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

func (c *Client) openTunnel(f *flow, r route, o opening) (*upstream, error) {
	if err := f.record(f.hold(func() error { return c.checkTunnel(r, o) })); err != nil {
		return nil, err
	}
	up, err := c.dial(f.ctx, r)
	if err != nil {
		return nil, unreachable(r.target, err)
	}
	return up, nil
}

// splice copies both ways, until both have ended or one fails.
func splice(f *flow, r route, conn sandbox.Duplex, up *upstream, opened <-chan opening) error {
	defer up.Close()
	done := make(chan error, 2)
	var halfOpen atomic.Bool
	go func() {
		o := <-opened // which may have come after the tunnel did
		err := f.hold(func() error { return f.client.checkTunnel(r, o) })
		if err != nil {
			done <- f.record(err)
			return
		}
		_, err = io.Copy(struct{ io.Writer }{up}, o.rest)
		if tcp, ok := up.Conn.(interface{ CloseWrite() error }); ok && err == nil {
			halfOpen.Store(true)
			up.SetReadDeadline(time.Now().Add(halfOpenFor))
			tcp.CloseWrite()
		} else if _, upstreams := errors.AsType[*net.OpError](err); upstreams { // which may have answered first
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
