package vms

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// warmFor is how long guests of a kind are kept ready after the last request for that kind. Guests of the default kind
// are always kept ready.
const warmFor = 30 * time.Minute

// warmGuests holds the guests that were started in advance. None of them has ever belonged to a sandbox.
type warmGuests struct {
	mu     sync.Mutex
	ready  map[guestKind][]*guest
	wanted map[guestKind]time.Time
	// No warm guest is started before backOffUntil.
	backOffUntil time.Time
}

// takeGuest returns a warm guest of a kind if there is one, and otherwise starts a guest.
func (p *Pool) takeGuest(ctx context.Context, k guestKind) (*guest, error) {
	w := &p.warm
	w.mu.Lock()
	w.init()
	w.wanted[k] = time.Now()
	for len(w.ready[k]) > 0 {
		g := w.ready[k][0]
		w.ready[k] = slices.Delete(w.ready[k], 0, 1)
		if g.ctx.Err() == nil {
			w.mu.Unlock()
			return g, nil
		}
		go g.discard()
	}
	w.mu.Unlock()
	return p.startFromBase(ctx, k)
}

func (w *warmGuests) init() {
	if w.ready == nil {
		w.ready = map[guestKind][]*guest{}
		w.wanted = map[guestKind]time.Time{}
	}
}

// Warm counts the guests that are ready.
func (p *Pool) Warm() (count int) {
	p.warm.mu.Lock()
	defer p.warm.mu.Unlock()
	for _, ready := range p.warm.ready {
		count += len(ready)
	}
	return count
}

// keepWarm starts the missing warm guests, one at a time so that it takes little from the guests in use.
func (p *Pool) keepWarm() {
	for k, lacking := p.nextToWarm(); lacking; k, lacking = p.nextToWarm() {
		g, err := p.startWarm(p.ctx, k)
		if err != nil && k.scope != "" { // one namespace's broken image must not stop the warming for others
			p.warm.expire(k.scope)
			continue
		}
		if err != nil {
			p.warm.backOff()
			if p.ctx.Err() == nil {
				p.cfg.Log.Warn("cannot start a warm guest", "size", k.size, "error", err)
			}
			return
		}
		p.warm.mu.Lock()
		p.warm.ready[k] = append(p.warm.ready[k], g)
		p.warm.mu.Unlock()
	}
}

func (p *Pool) nextToWarm() (next guestKind, lacking bool) {
	w := &p.warm
	spec := sandbox.DefaultSpec()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.init()
	if p.images()[spec.Template] != "" {
		w.wanted[guestKind{image: p.images()[spec.Template], size: spec.Size}] = time.Now()
	}
	for k, asked := range w.wanted {
		if time.Since(asked) > warmFor {
			for _, g := range w.ready[k] {
				go g.discard()
			}
			delete(w.wanted, k)
			delete(w.ready, k)
			continue
		}
		tooFew := len(w.ready[k]) < p.cfg.Warm
		if tooFew && time.Now().After(w.backOffUntil) && p.hasRoomForWarm(k.shape().MemoryMB<<20) {
			next = k
			lacking = true
		}
	}
	return next, lacking
}

// expire marks a scope's warm guests to be discarded by the next keepWarm.
func (w *warmGuests) expire(scope string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for k := range w.wanted {
		if k.scope == scope {
			w.wanted[k] = time.Time{}
		}
	}
}

func (w *warmGuests) backOff() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backOffUntil = time.Now().Add(time.Minute)
}

// Shrink frees memory by discarding one warm guest, and starts no other for a minute. It reports whether there was one.
func (p *Pool) Shrink() bool {
	p.warm.backOff()
	return p.dropWarm()
}

// dropWarm discards one warm guest, and reports whether there was one.
func (p *Pool) dropWarm() bool {
	p.warm.mu.Lock()
	for k, ready := range p.warm.ready {
		if last := len(ready) - 1; last >= 0 {
			p.warm.ready[k] = ready[:last:last]
			p.warm.mu.Unlock()
			ready[last].discard()
			return true
		}
	}
	p.warm.mu.Unlock()
	return false
}
