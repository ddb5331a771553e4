package vms

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/fuse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// startTimeout allows for emulation on a host that is very busy.
const startTimeout = 5 * time.Minute

// importTimeout allows for copying the largest disk image of the first format; see upgrade.go.
const importTimeout = 4 * time.Hour

// A guest is one running VM: the VMM process, and the node's session with the agent inside.
type guest struct {
	vmm.Guest
	pool *Pool
	spec vmm.Spec
	base *baseSnapshot
	size string
	// diskGB is set when a sandbox claims the guest. Until then, the guest's files are in baseTree.
	diskGB   int64
	baseTree sandbox.Tree
	volume   guestVolume
	// Under gVisor, server serves the guest's files on the host. A guest with a kernel runs its own FUSE server
	// instead, which calls the node over fileSession.
	server      *fuse.Server
	fileSession atomic.Pointer[channel.Session]
	// ctx ends, with the reason, once the guest can no longer be used.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	session atomic.Pointer[channel.Session]
	// needsLease says that the guest belongs to a sandbox, and so is paused while the node has no lease.
	needsLease atomic.Bool
	// namespace holds a string once a machine has claimed the guest.
	namespace atomic.Value
	// frozen says that the guest's processes have been stopped so that it can be saved.
	frozen atomic.Bool
	// pendingCalls is the set of *pendingCall that the guest has yet to answer.
	pendingCalls sync.Map
	// meteredCPU is the guest's processor time when Meter last counted it. weight is the last weight that Meter set.
	meteredCPU, weight atomic.Int64

	// control is held while the VMM is paused, resumed or saved.
	control sync.Mutex
	paused  atomic.Bool
}

// newDir makes a directory for a guest. The directory's name also names the guest's cgroup and its jail.
func (p *Pool) newDir() (string, error) {
	dir := p.path("guests", sandbox.NewID())
	return dir, os.Mkdir(dir, 0o700)
}

// launch starts a guest in spec.Dir, with files as its volume, and waits for its agent to answer.
func (p *Pool) launch(
	ctx context.Context,
	s *baseSnapshot,
	size string,
	spec vmm.Spec,
	files volume.Volume,
) (*guest, error) {
	limit := startTimeout
	if spec.HasOldDisk {
		limit = importTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the guest did not answer within %v", limit))
	defer cancel()
	spec.Shape = s.Shape
	spec.MilliCPU = sandbox.Sizes[size].MilliCPU
	spec.BaseDir = s.dir
	spec.Root = s.root
	if err := p.reserveMemory(spec.MemoryMB << 20); err != nil {
		return nil, err
	}
	g := &guest{pool: p, spec: spec, base: s, size: size}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	err := g.startVMM(ctx, files)
	p.mu.Lock()
	if err != nil {
		defer p.mu.Unlock()
		g.cancel(err)
		p.reservedMemory -= spec.MemoryMB << 20
		return nil, err
	}
	p.guests[g] = struct{}{}
	p.mu.Unlock()
	go g.watch()

	release := g.KeepRunning()
	defer release()
	defer context.AfterFunc(ctx, func() { g.terminate(context.Cause(ctx)) })()
	if spec.From == "" {
		err = g.connect(ctx)
	} else {
		err = g.unlessStuck(func() error { return g.connect(ctx) })
	}
	if err != nil {
		g.terminate(err)
		return nil, fmt.Errorf("%w: %s", err, g.Output())
	}
	if g.server != nil {
		go g.guardMemory()
	}
	return g, nil
}

// startVMM starts the VMM process. For a driver without a guest kernel, it first mounts the volume on the host.
func (g *guest) startVMM(ctx context.Context, files volume.Volume) (err error) {
	g.volume.g = g
	g.volume.current = files
	g.volume.mu.Lock() // a failing volume terminates the VMM, so calls wait until g.Guest is set
	defer g.volume.mu.Unlock()
	spec := g.spec
	if driver, onHost := g.pool.driver.(vmm.HostMounter); onHost {
		cfg := fuse.Config{Volume: &g.volume}
		if !spec.HasOldDisk {
			if cfg.Image, err = driver.OpenImage(spec.Root); err != nil {
				return err
			}
		}
		if g.server, spec.Volume, err = fuse.New(cfg); err != nil {
			cfg.Image.Close()
			return err
		}
		go g.server.Serve() // returns when the VMM exits and the mount disappears
	}
	if g.Guest, err = g.pool.driver.Start(ctx, spec); err != nil {
		g.volume.current = nil
	}
	return err
}

func stoppedError(why string) error {
	return sandbox.GuestFailed.Errorf("the sandbox's VM stopped: %s", why)
}

// openSession starts a session on a port. If the session ends without having been parked, the guest is terminated.
func (g *guest) openSession(ctx context.Context, port channel.Port) (*channel.Session, error) {
	conn, err := g.Dial(ctx, port)
	if err != nil {
		return nil, err
	}
	session := channel.New(conn, nil)
	go session.Run()
	context.AfterFunc(session.Context(), func() {
		switch err := context.Cause(session.Context()); {
		case errors.Is(err, channel.ErrProtocol):
			g.terminate(stoppedError("it sent " + err.Error()))
		case err != channel.ErrParked:
			select {
			case <-g.Done():
				g.terminate(stoppedError(g.Why()))
			case <-time.After(5 * time.Second):
				g.terminate(stoppedError("its agent closed the channel"))
			}
		}
	})
	return session, nil
}

// serveVolume answers the calls of the guest's own FUSE server, until the session ends.
func (g *guest) serveVolume(ctx context.Context) error {
	session, err := g.openSession(ctx, channel.FilesPort)
	if err != nil {
		return err
	}
	g.fileSession.Store(session)
	stream, err := channel.ServeVolume.Open(g.ctx, session, channel.Nothing{})
	if err == nil {
		go channel.AnswerVolume(stream, &g.volume)
	}
	return err
}

// connect starts the guest's sessions, and gives it the time and fresh random numbers.
func (g *guest) connect(ctx context.Context) error {
	if g.server == nil {
		if err := g.serveVolume(ctx); err != nil {
			return err
		}
	}
	session, err := g.openSession(ctx, channel.AgentPort)
	if err != nil {
		return err
	}
	g.session.Store(session)
	greeting := channel.Greeting{Now: time.Now(), Entropy: make([]byte, 64)}
	rand.Read(greeting.Entropy)
	for range 2 { // the first greeting may have waited for the boot, which makes its time stale
		if version, err := call(ctx, g, channel.Hello, greeting); err != nil {
			return err
		} else if version != channel.Version {
			return fmt.Errorf(
				"sandbar-guest speaks version %d and this node %d; install the two together",
				version,
				channel.Version,
			)
		} else if time.Since(greeting.Now) < 20*time.Millisecond {
			break
		}
		greeting.Now = time.Now()
	}
	return nil
}

// watch terminates the guest when its VMM exits, and counts the heartbeats. At each heartbeat it greets a guest that
// has a kernel, which also corrects that guest's clock. It does not greet gVisor, which could then never be idled.
func (g *guest) watch() {
	var greeting atomic.Bool
	for tick := time.Tick(heartbeatInterval); ; g.countHeartbeat() {
		select {
		case <-g.Done():
			g.terminate(stoppedError(g.Why()))
			return
		case <-tick:
		}
		session := g.session.Load()
		connected := g.server == nil && session != nil && session.Context().Err() == nil
		if connected && !g.paused.Load() && !greeting.Swap(true) {
			go func() {
				callWithin(g, answerHeartbeats, channel.Hello, channel.Greeting{Now: time.Now()})
				greeting.Store(false)
			}()
		}
	}
}

// terminate stops the guest, and leaves its directory in place. After terminate returns, the guest makes no further
// change to its volume. If it is called several times, the first reason counts.
func (g *guest) terminate(why error) {
	g.cancel(why)
	g.Stop()
	if g.server != nil {
		g.server.Flush()
	}
	g.volume.replace(nil, nil)
	p := g.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, live := p.guests[g]; live {
		delete(p.guests, g)
		p.reservedMemory -= g.spec.MemoryMB << 20
	}
}

var errDiscarded = sandbox.Interrupted.Errorf("the sandbox's VM was stopped")

// discard terminates the guest and removes its directory.
func (g *guest) discard() {
	g.terminate(errDiscarded)
	g.closeBaseTree()
	os.RemoveAll(g.spec.Dir)
}

// closeBaseTree may be called more than once.
func (g *guest) closeBaseTree() {
	if g.baseTree != nil {
		g.baseTree.Close()
	}
}

func (g *guest) file(name string) string { return filepath.Join(g.spec.Dir, name) }

// explainFailure replaces the error of a broken session with the reason why the guest ended.
func (g *guest) explainFailure(session *channel.Session, err error) error {
	broken := context.Cause(session.Context())
	if err == nil || broken == nil || broken == channel.ErrParked {
		return err
	}
	if errors.Is(err, broken) || g.ctx.Err() != nil {
		<-g.ctx.Done()
		return context.Cause(g.ctx)
	}
	return err
}

func call[In, Out any](ctx context.Context, g *guest, method channel.Method[In, Out], in In) (Out, error) {
	session := g.session.Load()
	out, err := method.Call(ctx, session, in)
	return out, g.explainFailure(session, err)
}

// callWithin is like call, but the guest is terminated unless it answers within the given number of heartbeats.
func callWithin[In, Out any](g *guest, heartbeats int32, method channel.Method[In, Out], in In) (Out, error) {
	_, done := g.expectAnswer(heartbeats)
	defer done()
	return call(g.ctx, g, method, in)
}

// callNoResult calls a method that has no result, with the generous time limit for work on files.
func callNoResult[In any](g *guest, method channel.Method[In, channel.Nothing], in In) error {
	_, err := callWithin(g, filesHeartbeats, method, in)
	return err
}

// save ends the guest, and leaves vmm.State and vmm.Memory in its directory. If the save fails and the guest survives,
// the guest has a new session.
func (g *guest) save() error {
	g.control.Lock()
	defer g.control.Unlock()
	ctx, cancel := context.WithTimeoutCause(g.ctx, startTimeout, fmt.Errorf("it took more than %v", startTimeout))
	defer cancel()
	if g.paused.Load() {
		return sandbox.Unavailable.Errorf(
			"the node has lost touch with its cluster, so the sandbox is paused; try again",
		)
	}
	if err := g.copyBaseMemory(); err != nil {
		return err
	}
	if err := g.park(ctx); err != nil {
		g.terminate(stoppedError("its agent did not get ready for a snapshot"))
		return context.Cause(g.ctx)
	}
	err := g.Save(ctx)
	if err == nil && g.server != nil {
		err = g.server.Flush() // gVisor writes its mapped files during a save
	}
	if err == nil {
		g.terminate(errDiscarded)
	} else if failure := g.connect(ctx); failure != nil {
		g.terminate(stoppedError("its memory could not be saved"))
	}
	return err
}

// park ends the guest's sessions, with nothing in flight.
func (g *guest) park(ctx context.Context) error {
	if err := g.session.Load().Park(ctx); err != nil || g.server != nil {
		return err
	}
	files := g.fileSession.Load()
	if _, err := channel.HoldVolume.Call(ctx, files, channel.Nothing{}); err != nil {
		return err
	}
	return files.Park(ctx)
}
