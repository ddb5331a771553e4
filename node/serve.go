package node

import (
	"bytes"
	"context"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/e2b"
	"github.com/sandbar-edge/sandbar/node/internal/front"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/mcp"
	"github.com/sandbar-edge/sandbar/node/internal/preview"
	"github.com/sandbar-edge/sandbar/node/internal/rest"
	"github.com/sandbar-edge/sandbar/node/internal/service"
)

const (
	// shutdownGrace lets requests in progress finish before they are cancelled.
	shutdownGrace = 5 * time.Second
	// shutdownLimit is when a shutdown stops waiting for other nodes.
	shutdownLimit = 25 * time.Second
	// saveLimit is when it stops saving VMs.
	saveLimit = 10 * time.Minute
)

func (n *Node) serve(cfg Config, p parts, listener net.Listener, s *service.Service, sandboxes *host.Host) {
	links, _ := cfg.links(p.api) // which read has found right
	stopping, startStopping := context.WithCancel(context.Background())
	closing, startClosing := context.WithCancelCause(context.Background())
	requests, cancelRequests := context.WithCancelCause(context.Background())
	s.Start(requests, sandboxes, func() { n.end(ErrRetired) })
	n.registry.Start(s.Deleted)
	n.vms.Start(s)
	server := &http.Server{
		Handler:           p.proxies.Before(doors(stopping, closing, s, links, p.origins)),
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	var tasks sync.WaitGroup
	if p.certs != nil {
		listener = p.certs.Listen(listener)
		server.ErrorLog = log.New(quietHandshakes{server.ErrorLog.Writer()}, "", 0)
		tasks.Go(func() { p.certs.Keep(closing, p.api, s.Shelve, s.Gate.Keys, filepath.Join(cfg.DataDir, "acme")) })
	}
	go server.Serve(listener)
	tasks.Go(func() { s.Upkeep(closing) })

	n.onClose(func() error {
		startStopping()
		if cfg.ShutdownDelay > 0 && n.registry.Serving() {
			sandbox.Pause(n.ended, cfg.ShutdownDelay)
		}
		startClosing(sandbox.ErrShuttingDown)
		defer cancelRequests(sandbox.ErrShuttingDown)
		defer time.AfterFunc(shutdownGrace, func() { cancelRequests(sandbox.ErrShuttingDown) }).Stop()
		defer n.limitShutdown()()
		// Cancelled runs get time to answer.
		answering, cancel := context.WithTimeout(context.Background(), shutdownGrace+2*time.Second)
		defer cancel()
		tasks.Go(func() { server.Shutdown(answering) })
		n.registry.StartLeaving(context.Background())
		sandboxes.Close(shutdownGrace)
		n.vms.Close()
		tasks.Wait()
		if n.registry.Node(n.registry.Self().ID).Draining {
			s.Logs.Bequeath(n.registry.Context()) // it may never start again
		}
		n.registry.FinishLeaving(context.Background())
		n.registry.Mesh().Drain(answering)
		server.Close()
		return nil
	})
}

// quietHandshakes keeps every scanner on the internet out of the log.
type quietHandshakes struct{ io.Writer }

func (q quietHandshakes) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("http: TLS handshake error")) {
		return len(line), nil
	}
	return q.Writer.Write(line)
}

// doors lets previews come first, since every path of theirs is a sandbox's own.
func doors(
	stopping, closing context.Context,
	s *service.Service,
	links *preview.Links,
	origins rest.Origins,
) http.Handler {
	theirs := e2b.New(closing, s, links)
	api := front.Answer(
		stopping,
		origins.Share(theirs.Before(mcp.Door(s, rest.WriteProblem, rest.New(stopping, closing, s, links, origins)))),
	)
	return theirs.Previews(links.Door(s, rest.WriteProblem, api))
}

// limitShutdown abandons the cluster after shutdownLimit, or later while there are guests that
// can still be saved.
func (n *Node) limitShutdown() (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	started := time.Now()
	go sandbox.Every(ctx, time.Second, func() {
		if took := time.Since(
			started,
		); took > saveLimit ||
			took > shutdownLimit && !(n.registry.Valid() && n.vms.Saving()) {
			n.registry.Abandon()
		}
	})
	return stop
}
