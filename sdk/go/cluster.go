package sandbar

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// A node that hangs accepts requests and never answers, and a request that was sent may not be safe to repeat. So
// if there is another node to turn to, a node that has been silent for probeAfter gets a health check first.
const (
	probeAfter   = time.Second
	probeTimeout = 2 * time.Second
)

// A cluster sends every request to the same node until that node fails, and then moves on to the next node.
type cluster struct {
	nodes    []httpapi.Node
	retryFor time.Duration

	mu      sync.Mutex
	current int
	// answeredAt is when the current node last answered.
	answeredAt time.Time
}

func (c *cluster) newBackoff() *backoff { return &backoff{nodes: len(c.nodes), retryFor: c.retryFor} }

func (c *cluster) perform(ctx context.Context, r request, attempt attemptFunc) error {
	if r.HasAmbiguousPath() {
		return ErrInvalidRequest.errorf(`a name or an ID cannot be empty, "." or ".."`)
	}
	if !isPrintableASCII(r.idempotencyKey) {
		return ErrInvalidRequest.errorf("an idempotency key must be printable ASCII")
	}
	repeatable := r.repeatable || r.Method == "GET"
	hasKey := r.idempotencyKey != ""
	backoff := c.newBackoff()
	for {
		index, err := c.chooseNode(ctx)
		if err == nil {
			err = translate(attempt(c.nodes[index], r.nextAttempt()))
		}
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		c.recordAttempt(index, isTransient(err) && !errors.Is(err, ErrOverloaded))
		switch {
		case !isTransient(err):
			return err
		case errors.Is(err, ErrOutcomeUnknown) && (!repeatable || hasKey):
			// With a key, the node has recorded this outcome, and a repeat would get the same.
			return err
		case mayHaveBeenSent(err) && !repeatable:
			return asOutcomeUnknown(err)
		case !r.upload.rewind():
			return asUnavailable(err)
		}
		if err := backoff.wait(ctx, err, hasKey); err != nil {
			return err
		}
	}
}

// chooseNode returns the index of the current node. It also returns an error if that node failed a health check.
func (c *cluster) chooseNode(ctx context.Context) (int, error) {
	c.mu.Lock()
	index := c.current
	needsProbe := len(c.nodes) > 1 && time.Since(c.answeredAt) > probeAfter
	c.mu.Unlock()
	if !needsProbe {
		return index, nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := translate(c.nodes[index].Call(ctx, httpapi.Request{Method: "GET", Path: "/healthz"}, nil))
	if isConnectionError(err) {
		return index, connectionError{cause: err, sent: false} // The caller's own request has not been sent.
	}
	return index, nil
}

// recordAttempt moves on from a node that failed, unless another request has already done so.
func (c *cluster) recordAttempt(index int, failed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.current != index:
	case failed:
		c.current = (index + 1) % len(c.nodes)
		c.answeredAt = time.Time{}
	default:
		c.answeredAt = time.Now()
	}
}
