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
	"github.com/sandbar-edge/sandbar/node/internal/api"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/feature/reports"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/systemfiles"
	"github.com/sandbar-edge/sandbar/node/internal/upkeep"
)

const (
	// shutdownGrace lets requests in progress finish before they are cancelled.
	shutdownGrace = 5 * time.Second
	// shutdownLimit is when a shutdown stops waiting for other nodes.
	shutdownLimit = 25 * time.Second
	// saveLimit is when a shutdown stops saving VMs.
	saveLimit = 10 * time.Minute
)

// serve joins the cluster, and starts to answer on the API's socket. It also says how the node shuts down.
func (n *Node) serve(cfg Config, p parts, socket net.Listener, s *services) {
	stopping, startStopping := context.WithCancel(context.Background())
	closing, startClosing := context.WithCancelCause(context.Background())
	deletedMeters := &reports.DeletedMeters{}
	n.registry.Start(deletedMeters.Add)
	n.vms.Start(systemfiles.ForVMs{Pipeline: s.Pipeline})

	links, _ := cfg.links(p.api) // Config.read has checked the domain.
	doors := api.Handler(api.Config{
		Config:  rest.Config{Pipeline: s.Pipeline, Origins: p.origins, Stopping: stopping, Closing: closing},
		Links:   links,
		Viewers: s.viewers,
		Backups: s.backups,
	})
	server := &http.Server{
		Handler:           p.proxies.Before(doors),
		BaseContext:       func(net.Listener) context.Context { return s.requests },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	var tasks sync.WaitGroup
	if p.certs != nil {
		socket = p.certs.Listen(socket)
		server.ErrorLog = log.New(quietHandshakes{server.ErrorLog.Writer()}, "", 0)
		shared := systemfiles.ForCertificates{Pipeline: s.Pipeline}
		tasks.Go(func() { p.certs.Keep(closing, p.api, shared, s.Gate.Keys, filepath.Join(cfg.DataDir, "acme")) })
	}
	go server.Serve(socket)
	s.resuming.Go(func() { sandboxes.ResumeElsewhere(s.Pipeline) })
	tasks.Go(func() {
		upkeep.Run(closing, upkeep.Config{Pipeline: s.Pipeline, Logs: s.logs, DeletedMeters: deletedMeters})
	})

	n.onClose(func() error {
		startStopping()
		if cfg.ShutdownDelay > 0 && n.registry.Lease.Serving() {
			sandbox.Pause(n.ended, cfg.ShutdownDelay)
		}
		startClosing(sandbox.ErrShuttingDown)
		n.shutDown(server, s, &tasks)
		return nil
	})
}

// shutDown ends the requests, hands the sandboxes over, and leaves the cluster.
func (n *Node) shutDown(server *http.Server, s *services, tasks *sync.WaitGroup) {
	cancelRequests := func() { s.cancelRequests(sandbox.ErrShuttingDown) }
	defer cancelRequests()
	defer time.AfterFunc(shutdownGrace, cancelRequests).Stop()
	defer n.limitShutdown()()
	// The server stays open a little longer than the grace, so that cancelled runs can still send their answers.
	answering, cancel := context.WithTimeout(context.Background(), shutdownGrace+2*time.Second)
	defer cancel()
	tasks.Go(func() { server.Shutdown(answering) })
	n.registry.Members.StartLeaving(context.Background())
	s.Host.Close(shutdownGrace)
	s.resuming.Wait() // The next owners may still need base snapshots from the VM pool.
	n.vms.Close()
	tasks.Wait()
	if n.registry.Members.Node(n.registry.Members.Self().ID).Draining {
		s.logs.HandOver(n.registry.Context()) // A draining node may never start again.
	}
	n.registry.Members.FinishLeaving(context.Background())
	n.registry.Members.Mesh().Drain(answering)
	server.Close()
}

// quietHandshakes keeps every scanner on the internet out of the log.
type quietHandshakes struct{ io.Writer }

func (q quietHandshakes) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("http: TLS handshake error")) {
		return len(line), nil
	}
	return q.Writer.Write(line)
}

// limitShutdown abandons the cluster after shutdownLimit, or later while there are guests that
// can still be saved.
func (n *Node) limitShutdown() (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	started := time.Now()
	go sandbox.Every(ctx, time.Second, func() {
		took := time.Since(started)
		savingVMs := n.registry.Lease.Valid() && n.vms.Saving()
		if took > saveLimit || took > shutdownLimit && !savingVMs {
			n.registry.Abandon()
		}
	})
	return stop
}
