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
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// startTimeout allows for emulation on a host that is very busy.
const startTimeout = 5 * time.Minute

// A guest is a VMM and the session with its agent.
type guest struct {
	vmm.Guest
	pool *Pool
	spec vmm.Spec
	seed *seed
	size string
	// ctx ends, with the reason, once it can no longer be used.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	session atomic.Pointer[channel.Session]
	// claimed says that it is a sandbox's, and no longer the pool's.
	claimed atomic.Bool
	// frozen says that its processes have been stopped, for it to be saved.
	frozen atomic.Bool
	// waits has each that is in progress as a key.
	waits sync.Map
	// metered is its processor time when that was last counted, and weight the part that it was last given.
	metered, weight atomic.Int64
	// diskUsed belongs to guardDisk.
	diskUsed int64

	// control is held while the VMM is paused, resumed or saved.
	control sync.Mutex
	paused  atomic.Bool
}

// newDir makes a directory for a guest, whose name also names its cgroup and its jail.
func (p *Pool) newDir() (string, error) {
	dir := p.path("guests", sandbox.NewID())
	return dir, os.Mkdir(dir, 0o700)
}

// launch starts a guest in spec.Dir, and waits for its agent.
func (p *Pool) launch(ctx context.Context, s *seed, size string, spec vmm.Spec) (*guest, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("the guest did not answer within %v", startTimeout))
	defer cancel()
	spec.Shape, spec.MilliCPU, spec.Seed, spec.Root = s.Shape, sandbox.Sizes[size].MilliCPU, s.dir, s.root
	if err := p.admit(spec.MemoryMB << 20); err != nil {
		return nil, err
	}
	running, err := p.driver.Start(ctx, spec)
	p.mu.Lock()
	if err != nil {
		defer p.mu.Unlock()
		p.promised -= spec.MemoryMB << 20
		return nil, err
	}
	g := &guest{Guest: running, pool: p, spec: spec, seed: s, size: size}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	p.guests[g] = struct{}{}
	p.mu.Unlock()
	go g.watch()
	if err := g.connect(ctx); err != nil {
		g.end(err)
		return nil, fmt.Errorf("%w: %s", err, g.Output())
	}
	return g, nil
}

func stopped(why string) error {
	return sandbox.GuestFailed.Errorf("the sandbox's VM stopped: %s", why)
}

// connect starts a session, and gives the guest the time and fresh random numbers.
func (g *guest) connect(ctx context.Context) error {
	conn, err := g.Dial(ctx)
	if err != nil {
		return err
	}
	session := channel.New(conn, nil)
	g.session.Store(session)
	go session.Run()
	context.AfterFunc(session.Context(), func() {
		switch err := context.Cause(session.Context()); {
		case errors.Is(err, channel.ErrGarbage):
			g.end(stopped("it sent " + err.Error()))
		case err != channel.ErrParked:
			select {
			case <-g.Done():
				g.end(stopped(g.Why()))
			case <-time.After(5 * time.Second):
				g.end(stopped("its agent closed the channel"))
			}
		}
	})
	greeting := channel.Greeting{Now: time.Now(), Entropy: make([]byte, 64)}
	rand.Read(greeting.Entropy)
	for range 2 { // the first may have waited for a boot, so its time is old
		if version, err := call(ctx, g, channel.Hello, greeting); err != nil {
			return err
		} else if version != channel.Version {
			return fmt.Errorf("sandbar-guest speaks version %d and this node %d; install the two together", version, channel.Version)
		} else if time.Since(greeting.Now) < 20*time.Millisecond {
			break
		}
		greeting.Now = time.Now()
	}
	return nil
}

// watch greets a guest at each pulse, and ends it when its VMM has.
func (g *guest) watch() {
	var greeting atomic.Bool
	for tick := time.Tick(pulse); ; g.countPulse() {
		select {
		case <-g.Done():
			g.end(stopped(g.Why()))
			return
		case <-tick:
		}
		if session := g.session.Load(); session != nil && session.Context().Err() == nil && !g.paused.Load() && !greeting.Swap(true) {
			go func() {
				promptly(g, answerPulses, channel.Hello, channel.Greeting{Now: time.Now()})
				greeting.Store(false)
			}()
		}
	}
}

// end stops the guest, and leaves its files. The first reason is the one that counts.
func (g *guest) end(why error) {
	g.cancel(why)
	g.Stop()
	p := g.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, live := p.guests[g]; live {
		delete(p.guests, g)
		p.promised -= g.spec.MemoryMB << 20
	}
}

var errDiscarded = sandbox.Interrupted.Errorf("the sandbox's VM was stopped")

func (g *guest) discard() {
	g.end(errDiscarded)
	os.RemoveAll(g.spec.Dir)
}

func (g *guest) file(name string) string { return filepath.Join(g.spec.Dir, name) }

// explain replaces the error of a session that has broken with the reason for that.
func (g *guest) explain(session *channel.Session, err error) error {
	if broken := context.Cause(session.Context()); err != nil && broken != nil && broken != channel.ErrParked && (errors.Is(err, broken) || g.ctx.Err() != nil) {
		<-g.ctx.Done()
		return context.Cause(g.ctx)
	}
	return err
}

func call[In, Out any](ctx context.Context, g *guest, method channel.Method[In, Out], in In) (Out, error) {
	session := g.session.Load()
	out, err := method.Call(ctx, session, in)
	return out, g.explain(session, err)
}

// promptly is call for a guest that must answer within some pulses.
func promptly[In, Out any](g *guest, pulses int32, method channel.Method[In, Out], in In) (Out, error) {
	_, done := g.await(pulses)
	defer done()
	return call(g.ctx, g, method, in)
}

// tell is for a method with nothing to answer.
func tell[In any](g *guest, method channel.Method[In, channel.Nothing], in In) error {
	_, err := promptly(g, filesPulses, method, in)
	return err
}

// save ends the guest, and leaves its State and Memory beside its disk. If it fails and the
// guest still runs, that has a new session.
func (g *guest) save() error {
	g.control.Lock()
	defer g.control.Unlock()
	ctx, cancel := context.WithTimeoutCause(g.ctx, startTimeout, fmt.Errorf("it took more than %v", startTimeout))
	defer cancel()
	if g.paused.Load() {
		return sandbox.Unavailable.Errorf("the node has lost touch with its cluster, so the sandbox is paused; try again")
	} else if err := g.ownMemory(); err != nil {
		return err
	}
	if err := g.session.Load().Park(ctx); err != nil {
		g.end(stopped("its agent did not get ready for a snapshot"))
		return context.Cause(g.ctx)
	}
	err := g.Save(ctx)
	if err == nil {
		g.end(errDiscarded)
	} else if failure := g.connect(ctx); failure != nil {
		g.end(stopped("its memory could not be saved"))
	}
	return err
}
