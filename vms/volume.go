package vms

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// unavailablePause is how long a guest's read or write waits before it tries the cluster again.
const unavailablePause = 250 * time.Millisecond

// A guestVolume stands between a guest and whichever volume it is on: a seed's at first, and then its
// sandbox's. It makes the guest wait while the cluster cannot serve it, and ends the guest if the volume fails.
type guestVolume struct {
	g *guest
	// mu is shared by each call, so that whoever holds it has the volume to themselves.
	mu      sync.RWMutex
	current volume.Volume // nil once the guest may no longer use any
	// calls counts those in progress, for which the guest is waiting.
	calls atomic.Int32
	// listedWorkspace says that the guest has read that directory, and so has a cache of it.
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
		go v.g.terminate(nil) // which waits for this call
	}
	return space, err
}

// replace waits for the calls in progress, and holds others back while it calls between. If that
// succeeds, the guest is on the next volume, which may be nil.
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

// A sandboxVolume is a machine's, with what the machine must know of its use.
type sandboxVolume struct {
	volume.Volume
	m *Machine
}

// volume opens the sandbox's, for the next guest.
func (m *Machine) volume(diskGB int64) volume.Volume {
	changed := func(change sandbox.Change) {
		if m.Running() { // what a start puts in the workspace was there all along, as far as users know
			m.opts.Changed(change)
		}
	}
	return sandboxVolume{m.tree.Volume(diskGB<<30, changed), m}
}

func (v sandboxVolume) Apply(ops []volume.Op, checked bool) (volume.Space, error) {
	space, err := v.Volume.Apply(ops, checked)
	if refusal, refused := errors.AsType[volume.Refusal](err); refused && refusal.IsOfSpace() {
		v.m.lastRefusal.Store(&refusal)
	}
	if slices.ContainsFunc(ops, func(op volume.Op) bool { return op.Kind == volume.Sync }) {
		v.m.syncs.Add(1)
	}
	return space, err
}

// confirmSynced comes before anything that the guest says is passed on. It waits until all that a program
// has fsynced is confirmed. An fsync itself thus waits for no other node, and yet nobody can be told of
// a write that a crash could still undo.
func (m *Machine) confirmSynced(ctx context.Context) error {
	syncs := m.syncs.Load()
	if syncs <= m.confirmedSyncs.Load() {
		return nil
	}
	if err := m.opts.Confirm(ctx); err != nil {
		return err
	}
	m.confirmedSyncs.Store(syncs) // if this undoes a later count, one more caller confirms
	return nil
}
