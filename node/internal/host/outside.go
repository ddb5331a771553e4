package host

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// client returns a way out, whose verdicts are audited.
func (h *Host) client(ctx context.Context, subject egress.Subject) *egress.Client {
	subject.Record = func(e egress.Event) {
		h.Record(subject.Key, subject.ID, audit.Event{Action: e.Action, Target: e.Target, Rule: e.By, Secrets: e.Secrets}, e.Err)
	}
	return h.Gate.Client(ctx, subject)
}

// checkBindings refuses a run with one that nobody would answer.
func (h *Host) checkBindings(r op.Request) error {
	for _, name := range r.Run.Bindings {
		if binding, _, _ := strings.Cut(name, "."); !r.Duplex && h.Registry.Policy(r.Key.Namespace).Bindings[binding] == "" {
			return sandbox.Invalid.Errorf("the namespace has no binding %q; have the operator register its URL, or open the run as a WebSocket and answer its calls", binding)
		}
	}
	return nil
}

// equip gives a job its way out, and its bindings.
func (h *Host) equip(job *isolates.Job, namespace string, client func() *egress.Client, caller *caller) {
	job.Imports = h.Registry.Policy(namespace).AllowImports
	job.Fetch = func(r *http.Request) (*http.Response, error) { return client().Fetch(r) }
	job.Call = func(ctx context.Context, call sandbox.Call) (value json.RawMessage, err error) {
		c, policy := client(), h.Registry.Policy(namespace)
		if err := c.Pace(ctx); err != nil {
			return nil, errRunEnded
		}
		switch endpoint := policy.Bindings[call.Binding]; {
		case policy.AllowBindings != nil && !sandbox.Grants(*policy.AllowBindings, call.Name()):
			err = sandbox.PolicyDenied.Errorf("it is not in the namespace's allowBindings")
		case endpoint != "":
			value, err = c.Call(ctx, endpoint, call)
		default:
			if err = c.Check(ctx); err == nil {
				value, err = caller.call(ctx, call)
			}
		}
		if err != nil {
			err = sandbox.BindingFailed.Errorf("env.%s failed: %.2000v", call.Name(), err)
		}
		h.Record(c.Key, c.ID, audit.Event{Action: "binding.call", Target: call.Name()}, err)
		return value, err
	}
}

// A caller is a run's, which answers calls with a sandbox.Return each in its body.
type caller struct {
	body      io.Reader
	listening sync.Once

	// emitting lets calls come between the run's own events, and none after its last.
	emitting sync.Mutex
	emit     op.Emit

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan sandbox.Return
}

var errNoCaller = sandbox.Interrupted.Errorf("its caller has left")

func (c *caller) send(e op.Event) error {
	c.emitting.Lock()
	defer c.emitting.Unlock()
	if c.emit == nil {
		return errNoCaller
	}
	err := c.emit(e)
	if e.Result != nil {
		c.emit = nil
	}
	return err
}

func (c *caller) hangUp() {
	c.emitting.Lock()
	defer c.emitting.Unlock()
	c.emit = nil
}

func (c *caller) call(ctx context.Context, call sandbox.Call) (json.RawMessage, error) {
	if c.body == nil {
		return nil, errNoCaller
	}
	// Not sooner, since a request whose body has been read from cannot go to another node.
	c.listening.Do(func() {
		c.waiting = map[uint64]chan sandbox.Return{}
		go c.listen()
	})
	answered := make(chan sandbox.Return, 1)
	c.mu.Lock()
	c.last++
	call.ID, c.waiting[c.last] = c.last, answered
	c.mu.Unlock()
	defer c.take(call.ID)
	if err := c.send(op.Event{Call: &call}); err != nil {
		return nil, errNoCaller
	}
	select {
	case <-ctx.Done():
		return nil, errRunEnded
	case answer := <-answered:
		if answer.Error != nil {
			return nil, sandbox.BindingFailed.Errorf("%s", *answer.Error)
		}
		return answer.Result, nil
	}
}

func (c *caller) take(id uint64) chan<- sandbox.Return {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.waiting, id)
	return c.waiting[id]
}

func (c *caller) listen() {
	for answers := json.NewDecoder(c.body); ; {
		var answer sandbox.Return
		if answers.Decode(&answer) != nil {
			return
		} else if waiter := c.take(answer.ID); waiter != nil {
			waiter <- answer
		}
	}
}
