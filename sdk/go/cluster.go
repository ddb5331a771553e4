package sandbar

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"path"
	"sync"
	"time"
)

// A link carries requests to the cluster, or to one sandbox in it.
type link interface {
	// perform has attempt send the request to one node after another, until one serves it.
	perform(ctx context.Context, r request, attempt func(url string) error) error
	via() *cluster
}

// A node that has not answered for trust is asked whether it is up, if there is another to turn to.
const trust, probeLimit = time.Second, 2 * time.Second

// A cluster's requests go to one node until that fails.
type cluster struct {
	nodes    []string
	token    string
	retryFor time.Duration
	http     *http.Client

	mu      sync.Mutex
	current int
	heardAt time.Time
}

func (c *cluster) via() *cluster { return c }

func (c *cluster) perform(ctx context.Context, r request, attempt func(string) error) error {
	if path.Clean(r.path) != r.path {
		return ErrInvalidRequest.errorf(`a name or an ID cannot be empty, "." or ".."`)
	}
	safe := r.safe || r.method == "GET"
	patience := patience{cluster: c}
	for {
		at, err := c.choose(ctx)
		if err == nil {
			err = attempt(c.nodes[at] + r.target())
		}
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		c.note(at, transient(err) && !errors.Is(err, ErrOverloaded))
		b, _ := isBroken(err)
		switch {
		case !transient(err), errors.Is(err, ErrOutcomeUnknown) && (!safe || r.key != ""):
			return err
		case b.sent && !safe:
			return unknownOutcome(err)
		case !r.body.rewind():
			return unavailable(err)
		}
		if err := patience.pause(ctx, err, r.key != ""); err != nil {
			return err
		}
	}
}

// choose probes a node that has been silent, since one that hangs takes requests without answering.
func (c *cluster) choose(ctx context.Context) (int, error) {
	c.mu.Lock()
	at := c.current
	doubtful := len(c.nodes) > 1 && time.Since(c.heardAt) > trust
	c.mu.Unlock()
	if !doubtful {
		return at, nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	if _, err := c.fetch(ctx, c.nodes[at]+"/healthz", request{method: "GET"}); err != nil {
		if _, is := isBroken(err); is {
			return at, broken{errors.New(err.Error()), false}
		}
	}
	return at, nil
}

func (c *cluster) note(at int, failed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == at && failed {
		c.current = (at + 1) % len(c.nodes)
		c.heardAt = time.Time{}
	} else if c.current == at {
		c.heardAt = time.Now()
	}
}

// patience counts a series of failures.
type patience struct {
	*cluster
	failures       int
	deadline, last time.Time
	sent           bool
}

// pause waits after one, or returns an error if they have gone on for too long.
func (p *patience) pause(ctx context.Context, failure error, hasEffects bool) error {
	if time.Since(p.last) > stall { // it starts a new series
		p.failures, p.deadline = 0, time.Now().Add(p.retryFor)
	}
	b, _ := isBroken(failure)
	p.failures = p.failures + 1
	p.last = time.Now()
	p.sent = p.sent || b.sent
	wait := min(25*time.Millisecond<<min(p.failures, 9), time.Second)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(failure, ErrOverloaded):
		wait = time.Second
	case p.failures < len(p.nodes): // each node is tried once, however little time there is
		return nil
	}
	left := time.Until(p.deadline)
	if left <= 0 && hasEffects && p.sent {
		return unknownOutcome(failure)
	}
	if left <= 0 {
		return unavailable(failure)
	} else {
		wait = min(wait+rand.N(wait/2), left)
	}
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// resuming calls follow again whenever that breaks off. It must go on where it left off.
func resuming(ctx context.Context, l link, follow func(moved func()) error) error {
	p := patience{cluster: l.via()}
	for {
		err := follow(func() { p.last = time.Time{} })
		if !transient(err) {
			return err
		}
		if err := p.pause(ctx, err, false); err != nil {
			return err
		}
	}
}
