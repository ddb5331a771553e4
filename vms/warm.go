package vms

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// warmFor is how long guests of a kind are kept ready after one was last asked for. The
// default kind's always are.
const warmFor = 30 * time.Minute

// warm guests have never been a sandbox's.
type warm struct {
	mu     sync.Mutex
	ready  map[kind][]*guest
	wanted map[kind]time.Time
	// restUntil keeps guests from being started.
	restUntil time.Time
}

// take returns a warm guest if there is one.
func (p *Pool) take(ctx context.Context, k kind) (*guest, error) {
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
	return p.startNew(ctx, k)
}

func (w *warm) init() {
	if w.ready == nil {
		w.ready = map[kind][]*guest{}
		w.wanted = map[kind]time.Time{}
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

// keepWarm starts one guest at a time, so that it takes little from those in use.
func (p *Pool) keepWarm() {
	for k, lacking := p.nextToWarm(); lacking; k, lacking = p.nextToWarm() {
		g, err := p.startBlank(p.ctx, k)
		if err != nil && k.scope != "" { // one namespace's image must not keep the others' cold
			p.warm.forget(k.scope)
			continue
		}
		if err != nil {
			p.warm.rest()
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

func (p *Pool) nextToWarm() (next kind, lacking bool) {
	w := &p.warm
	spec := sandbox.DefaultSpec()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.init()
	if p.images()[spec.Template] != "" {
		w.wanted[kind{image: p.images()[spec.Template], size: spec.Size}] = time.Now()
	}
	for k, asked := range w.wanted {
		if time.Since(asked) > warmFor {
			for _, g := range w.ready[k] {
				go g.discard()
			}
			delete(w.wanted, k)
			delete(w.ready, k)
		} else if len(w.ready[k]) < p.cfg.Warm && time.Now().After(w.restUntil) && p.roomy(k.shape().MemoryMB<<20) {
			next, lacking = k, true
		}
	}
	return next, lacking
}

// forget has the guests of a scope go.
func (w *warm) forget(scope string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for k := range w.wanted {
		if k.scope == scope {
			w.wanted[k] = time.Time{}
		}
	}
}

func (w *warm) rest() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.restUntil = time.Now().Add(time.Minute)
}

// Shrink ends a warm guest, and starts no other for a minute. It reports whether there was any.
func (p *Pool) Shrink() bool {
	p.warm.rest()
	return p.dropWarm()
}

// dropWarm ends one, and reports whether there was any.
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
