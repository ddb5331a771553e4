package vms

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

const (
	// These leave time for the commit itself, within the 5 and 30 seconds that are promised.
	quietAfter = 2 * time.Second
	atLatest   = 20 * time.Second
	// maxWritten paths are pulled one by one. With more, all is.
	maxWritten = 8
)

// A mirror is what a machine needs to keep its tree in step with its guest.
type mirror struct {
	// turn is held for each pull and push.
	turn sync.Mutex
	// flushing is held while written paths are pulled, so that nobody takes them for pulled.
	flushing sync.Mutex

	mu sync.Mutex
	// written are the paths that callers have changed in the guest, and that the tree lacks.
	written map[string]struct{}
	// spoiled says that the guest that had them stopped before they were pulled.
	spoiled bool
	writes  uint64
	// loss is why written paths last failed to reach the tree. Each time it is a new one.
	loss *error
	// unsaved is why what processes have written cannot, for now.
	unsaved string
	timer   *time.Timer
	since   time.Time // of the oldest change that the timer is for
}

func (mi *mirror) reset() {
	mi.mu.Lock()
	defer mi.mu.Unlock()
	if mi.unsaved = ""; mi.timer != nil {
		mi.timer.Stop()
		mi.timer = nil
	}
}

func (mi *mirror) setUnsaved(why string) {
	mi.mu.Lock()
	defer mi.mu.Unlock()
	mi.unsaved = why
}

func (mi *mirror) lastLoss() *error {
	mi.mu.Lock()
	defer mi.mu.Unlock()
	return mi.loss
}

func (mi *mirror) spoil() {
	mi.mu.Lock()
	defer mi.mu.Unlock()
	mi.spoiled = len(mi.written) > 0
}

// inside returns a resolved path as one from the top of the workspace, if it is there.
func inside(path string) (string, bool) {
	rest, ok := strings.CutPrefix(path+"/", sandbox.Root+"/")
	return strings.TrimSuffix(rest, "/"), ok
}

func (mi *mirror) wrote(paths ...string) {
	mi.mu.Lock()
	defer mi.mu.Unlock()
	if mi.writes++; mi.written == nil {
		mi.written = map[string]struct{}{}
	}
	for _, path := range paths {
		if relative, ok := inside(path); ok && len(mi.written) <= maxWritten {
			mi.written[relative] = struct{}{}
		}
	}
}

func (g *guest) pull(scope channel.Scope, into sandbox.Tree) error {
	session := g.session.Load()
	stream, err := channel.Pull.Open(g.ctx, session, scope)
	if err != nil {
		return err
	}
	w, done := g.await(filesPulses)
	defer done()
	if err = into.Absorb(w.taking(channel.ReceivePieces(stream), true)); err == nil {
		stream.Send(channel.Nothing{}) // if there was nothing, it has not waited for this
	}
	stream.Close(err)
	return g.explain(session, err)
}

func (g *guest) push(scope channel.Scope, pieces sandbox.Pieces) error {
	session := g.session.Load()
	stream, err := channel.Push.Open(g.ctx, session, scope)
	if err != nil {
		return err
	}
	w, done := g.await(filesPulses)
	defer done()
	if err = channel.SendPieces(stream, w.taking(pieces, false)); err == nil || err == io.EOF {
		err = channel.Early(stream.Receive(&channel.Nothing{}))
	}
	stream.Close(err)
	return g.explain(session, err)
}

// pull brings what has changed in a guest's workspace to the tree.
func (m *Machine) pull(g *guest, scope channel.Scope) error {
	m.mirror.turn.Lock()
	defer m.mirror.turn.Unlock()
	err := g.pull(scope, m.tree)
	if err == nil && scope.Path == "" {
		m.mirror.setUnsaved("")
	}
	return err
}

// Relay has a guest get each upload, on top of what it has changed there.
func (m *Machine) Relay(path string, change func(func(sandbox.Pieces) error) error) error {
	m.rlock()
	defer m.mu.RUnlock()
	g := m.guest
	if g == nil {
		return change(nil)
	}
	m.mirror.turn.Lock()
	defer m.mirror.turn.Unlock()
	relative, _ := inside(sandbox.Absolute(path))
	if err := g.pull(channel.Scope{Path: relative}, m.tree); err != nil {
		return err
	}
	delivered := false
	err := change(func(pieces sandbox.Pieces) error {
		err := g.push(channel.Scope{}, pieces)
		delivered = err == nil
		return err
	})
	if delivered && err != nil { // it takes the tree to have what that lacks, so no pull would mend this
		g.end(stopped("its node could not keep a file that was given to it"))
	}
	return err
}

// rlock takes m.mu to read, once any guest that has died is buried.
func (m *Machine) rlock() {
	for m.mu.RLock(); m.guest != nil && m.guest.ctx.Err() != nil; m.mu.RLock() {
		m.mu.RUnlock()
		m.mu.Lock()
		m.buryIfDead()
		m.mu.Unlock()
	}
}

// Sync brings all that the guest has written to the tree. With scan it does not rely on inotify.
func (m *Machine) Sync(scan bool) error {
	m.rlock()
	defer m.mu.RUnlock()
	if m.guest == nil {
		return nil
	}
	return m.pull(m.guest, channel.Scope{Scan: scan})
}

// flush brings what callers have written there to the tree, and not what else may be large.
// It takes every caller's writes, so its failure is recorded for all of them to find.
func (m *Machine) flush() {
	mi := &m.mirror
	mi.flushing.Lock()
	defer mi.flushing.Unlock()
	mi.mu.Lock()
	pending := len(mi.written) > 0
	if mi.mu.Unlock(); !pending {
		return
	}
	m.rlock()
	defer m.mu.RUnlock()
	mi.mu.Lock()
	written, spoiled := mi.written, mi.spoiled
	mi.written, mi.spoiled = nil, false
	var err error
	if mi.mu.Unlock(); spoiled {
		written, err = nil, stopped("what was written to it is lost")
	} else if len(written) > maxWritten {
		written = map[string]struct{}{"": {}}
	}
	for path := range written {
		if m.guest != nil {
			err = errors.Join(err, m.pull(m.guest, channel.Scope{Path: path}))
		}
	}
	if err != nil {
		mi.mu.Lock()
		defer mi.mu.Unlock()
		mi.loss = &err
	}
}

// saveSoon has what background processes write committed once they have gone quiet.
func (m *Machine) saveSoon() {
	mi := &m.mirror
	mi.mu.Lock()
	defer mi.mu.Unlock()
	if mi.timer != nil {
		if mi.timer.Stop() {
			mi.timer.Reset(min(quietAfter, time.Until(mi.since.Add(atLatest))))
		}
		return
	}
	mi.since, mi.timer = time.Now(), time.AfterFunc(quietAfter, func() {
		mi.reset()
		err := m.Sync(false)
		if err == nil {
			m.tree.Commit(context.Background()) // whose failure ends the sandbox's session
		} else if m.Running() {
			mi.setUnsaved("the workspace is not saved: " + sandbox.Public(err).Detail)
		}
	})
}
