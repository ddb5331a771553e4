// Package idempotency runs code at most once for each idempotency key, and keeps the answer
// for a retry.
//
// The key is committed to Raft before the code runs, with the node that runs it. The
// answer stays in that node's memory, since output never enters the log.
package idempotency

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

const (
	keepFor = 10 * time.Minute
	// Past these limits, the oldest answers of a namespace or of the node are dropped early.
	maxBytesInNamespace = 64 << 20
	maxBytes            = 256 << 20
	answerOverhead      = 512
)

var fetchAnswer = mesh.Method[string, answer]{Name: "answer", Lane: mesh.Requests}

// An answer holds all the output in its Result or its Exited, whether or not that was streamed.
type answer struct {
	Result *sandbox.Result     `json:"result,omitempty"`
	Exited *sandbox.ExecResult `json:"exited,omitempty"`
	Err    *sandbox.Error      `json:"err,omitempty"`
	// Unstarted says that the key is free again.
	Unstarted bool `json:"unstarted,omitempty"`
}

func (a answer) clone() answer {
	if a.Result != nil {
		a.Result = new(*a.Result)
	} else {
		a.Exited = new(*a.Exited)
	}
	return a
}

func (a answer) output() (stdout, stderr *string, truncated *bool) {
	if a.Result != nil {
		return &a.Result.Stdout, &a.Result.Stderr, &a.Result.Truncated
	}
	return &a.Exited.Stdout, &a.Exited.Stderr, &a.Exited.Truncated
}

type entry struct {
	answer
	nonce string
	done  chan struct{} // closed once the answer is set
	at    time.Time
	size  int
}

// namespaceAnswers are one namespace's answers.
type namespaceAnswers struct {
	kept           []*entry // oldest first
	bytes, running int
}

// Answers are those that this node keeps for repeated requests.
type Answers struct {
	registry *placement.Registry

	mu         sync.Mutex
	entries    map[string]*entry // by nonce
	namespaces map[string]*namespaceAnswers
	bytes      int
}

// New serves the answers to every node.
func New(registry *placement.Registry) *Answers {
	a := &Answers{registry: registry, entries: map[string]*entry{}, namespaces: map[string]*namespaceAnswers{}}
	fetchAnswer.Serve(registry.Members.Mesh(), a.await)
	return a
}

var errLost = sandbox.OutcomeUnknown.Errorf(
	"a request with this Idempotency-Key was taken up, and its answer is lost or no longer kept; " +
		"check its effect before repeating it under a new key",
)

// Do calls run unless the request's key has been used, and otherwise emits the answer
// that was kept. Run must go on if its caller leaves, and its emit never fails.
func (a *Answers) Do(ctx context.Context, r op.Request, emit op.Emit, run func(op.Emit) error) error {
	for {
		key := *r.Keyed()
		key.Node, key.Nonce = a.registry.Members.Self().ID, rand.Text()
		e, err := a.begin(key) // This comes first, so that a retry that finds the key also finds the entry.
		if err != nil {
			return err
		}
		held, err := a.registry.IdempotencyKeys.Take(key)
		if err == nil && held.Nonce == key.Nonce {
			return a.execute(key, e, emit, run)
		}
		a.finish(key, e, answer{Unstarted: true})
		if err != nil {
			return err
		}
		if r.Stream { // The stream sends heartbeats while the first request goes on.
			if err := emit(op.Event{Started: true}); err != nil {
				return err
			}
		}
		kept, err := a.fetch(ctx, held)
		if err != nil {
			return err
		}
		if !kept.Unstarted {
			return kept.replay(r.Stream, emit)
		}
		time.Sleep(10 * time.Millisecond) // the key may not be free just yet
	}
}

func (a *Answers) execute(key placement.IdempotencyKey, e *entry, emit op.Emit, run func(op.Emit) error) error {
	var kept answer
	var printed sandbox.Capture
	var gone error
	err := run(func(event op.Event) error {
		if o := event.Output; o != nil {
			printed.Add(*o)
		} else if finished, ok := event.Answer.(op.Finished); ok {
			kept = answer{Result: finished.Result, Exited: finished.Exited}.clone()
			stdout, stderr, cut := kept.output()
			*stdout += printed.Stdout.String()
			*stderr += printed.Stderr.String()
			*cut = *cut || printed.Truncated
		}
		if gone == nil {
			gone = emit(event)
		}
		return nil
	})
	if err != nil {
		kept.Err = sandbox.Public(err)
		// These codes come only from a run that never started.
		switch kept.Err.Code {
		case sandbox.StaleOwner, sandbox.Overloaded, sandbox.Unavailable, sandbox.Interrupted, sandbox.Unplaceable:
			a.registry.IdempotencyKeys.Free(key)
			kept.Unstarted = true
		}
	}
	a.finish(key, e, kept)
	return err
}

func (a *Answers) begin(key placement.IdempotencyKey) (*entry, error) {
	limit := a.registry.Policies.Get(key.Namespace).MaxRequests
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.namespaces[key.Namespace] == nil {
		a.namespaces[key.Namespace] = &namespaceAnswers{}
	}
	// The callers of these runs may have left, so the pipeline no longer counts them.
	if s := a.namespaces[key.Namespace]; s.running >= limit {
		return nil, sandbox.Overloaded.Errorf(
			"namespace %q has its limit of %d requests in progress; try again, or raise maxRequests",
			key.Namespace,
			limit,
		)
	}
	a.namespaces[key.Namespace].running++
	e := &entry{nonce: key.Nonce, done: make(chan struct{})}
	a.entries[e.nonce] = e
	return e, nil
}

func (a *Answers) finish(key placement.IdempotencyKey, e *entry, kept answer) {
	e.answer = kept
	e.at = time.Now()
	e.size = answerOverhead
	if r := kept.Exited; r != nil {
		e.size += len(r.Stdout) + len(r.Stderr) + len(r.Reason)
	} else if r := kept.Result; r != nil {
		e.size += len(r.Result) + len(r.Stdout) + len(r.Stderr) + len(r.Text)
		if r.Error != nil {
			e.size += len(r.Error.Message) + len(r.Error.Stack)
		}
		if r.Compile != nil {
			e.size += len(r.Compile.Stdout) + len(r.Compile.Stderr)
		}
		for _, output := range r.Outputs {
			e.size += answerOverhead + len(output.MimeType) + len(output.Data) + len(output.Text)
		}
	}
	close(e.done)
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.namespaces[key.Namespace]
	s.kept = append(s.kept, e)
	s.running--
	s.bytes += e.size
	a.bytes += e.size
	for s.bytes > maxBytesInNamespace {
		a.dropOldest(s)
	}
	for a.bytes > maxBytes {
		for _, other := range a.namespaces {
			if other.bytes > s.bytes {
				s = other
			}
		}
		a.dropOldest(s)
	}
}

func (a *Answers) dropOldest(s *namespaceAnswers) {
	e := s.kept[0]
	s.kept[0] = nil
	s.kept = s.kept[1:]
	s.bytes -= e.size
	a.bytes -= e.size
	delete(a.entries, e.nonce)
}

// Expire drops the answers that have been kept long enough.
func (a *Answers) Expire(now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for namespace, s := range a.namespaces {
		for len(s.kept) > 0 && now.Sub(s.kept[0].at) > keepFor {
			a.dropOldest(s)
		}
		if len(s.kept) == 0 && s.running == 0 {
			delete(a.namespaces, namespace)
		}
	}
}

func (a *Answers) await(ctx context.Context, _, nonce string) (answer, error) {
	a.mu.Lock()
	e := a.entries[nonce]
	a.mu.Unlock()
	if e == nil {
		return answer{}, errLost
	}
	select {
	case <-e.done:
		return e.answer, nil
	case <-ctx.Done():
		return answer{}, context.Cause(ctx)
	}
}

func (a *Answers) fetch(ctx context.Context, held placement.IdempotencyKey) (answer, error) {
	call, done := sandbox.Within(ctx, a.registry.Members.LeaseContext(held.Node))
	defer done()
	if !a.registry.Members.Node(held.Node).Live {
		return answer{}, errLost
	}
	kept, err := fetchAnswer.Call(call, a.registry.Members.Mesh(), held.Node, held.Nonce)
	switch _, answered := errors.AsType[*sandbox.Error](err); {
	case ctx.Err() != nil:
		return kept, context.Cause(ctx)
	case err != nil && !answered:
		return kept, errLost
	}
	return kept, err
}

func (kept answer) replay(stream bool, emit op.Emit) error {
	if kept.Err != nil {
		return kept.Err
	}
	kept = kept.clone()
	events := []op.Event{}
	if stdout, stderr, _ := kept.output(); stream {
		for i, text := range []string{*stdout, *stderr} {
			if text != "" {
				events = append(events, op.Event{Output: &sandbox.Output{Stderr: i == 1, Data: []byte(text)}})
			}
		}
		*stdout, *stderr = "", ""
	}
	for _, e := range append(events, op.Event{Answer: op.Finished{Result: kept.Result, Exited: kept.Exited}}) {
		if err := emit(e); err != nil {
			return err
		}
	}
	return nil
}
