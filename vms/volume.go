package vms

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// unavailablePause is how long a guest's read or write waits before it tries the cluster again.
const unavailablePause = 250 * time.Millisecond

// A guestVolume forwards a guest's calls to its current volume, which is first that of the base snapshot and then that
// of the sandbox. It makes the guest wait while the cluster is unavailable, and terminates the guest if the volume
// fails.
type guestVolume struct {
	g *guest
	// mu is read-locked during each call, so that locking it holds back all of the guest's calls.
	mu      sync.RWMutex
	current volume.Volume // nil once the guest may no longer use a volume
	// calls counts the calls in progress.
	calls atomic.Int32
	// listedWorkspace says that the guest has listed /workspace, and so has cached that listing.
	listedWorkspace atomic.Bool
}

func (v *guestVolume) use(call func(volume.Volume) error) error {
	v.calls.Add(1)
	defer v.calls.Add(-1)
	try := func() error {
		v.mu.RLock()
		defer v.mu.RUnlock()
		if v.current == nil {
			return errDiscarded
		}
		return call(v.current)
	}
	err := try()
	for errors.Is(err, sandbox.Unavailable) && sandbox.Pause(v.g.ctx, unavailablePause) {
		err = try()
	}
	return err
}

func (v *guestVolume) List(dir, after string) (entries []volume.Entry, more bool, _ error) {
	if dir == volume.Workspace {
		v.listedWorkspace.Store(true)
	}
	err := v.use(func(current volume.Volume) (err error) {
		entries, more, err = current.List(dir, after)
		return err
	})
	return entries, more, err
}

func (v *guestVolume) Read(file volume.File, offset int64, size int) (data []byte, _ error) {
	err := v.use(func(current volume.Volume) (err error) {
		data, err = current.Read(file, offset, size)
		return err
	})
	return data, err
}

func (v *guestVolume) Apply(ops []volume.Op, checked bool) (space volume.Space, _ error) {
	err := v.use(func(current volume.Volume) (err error) {
		space, err = current.Apply(ops, checked)
		return err
	})
	if _, refused := errors.AsType[volume.Refusal](err); err != nil && err != errDiscarded && !(refused && checked) {
		v.g.cancel(stoppedError("its files could not be kept: " + sandbox.Public(err).Detail))
		go v.g.terminate(nil) // terminate waits for this call, so it needs a goroutine
	}
	return space, err
}

// replace switches the guest to the volume next, which may be nil. It waits for the calls in progress, and holds back
// new calls while between runs. If between fails, the guest stays on its volume.
func (v *guestVolume) replace(next volume.Volume, between func() error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if between != nil {
		if err := between(); err != nil {
			return err
		}
	}
	v.current = next
	return nil
}

// flush returns once the guest's volume has every change that it has made.
func (g *guest) flush() error {
	var err error
	if g.server != nil {
		err = g.server.Flush()
	} else {
		_, done := g.expectAnswer(filesHeartbeats)
		defer done()
		session := g.fileSession.Load()
		_, err = channel.FlushVolume.Call(g.ctx, session, channel.Nothing{})
		err = g.explainFailure(session, err)
	}
	if err != nil && g.ctx.Err() != nil {
		return context.Cause(g.ctx)
	}
	return err
}
