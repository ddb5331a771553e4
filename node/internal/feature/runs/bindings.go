package runs

import (
	"context"
	"encoding/json"
	"io"
	"strings"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
)

// A binding is a function of the application's that code calls as env.NAME.METHOD(). Either the namespace has
// registered a URL for it, or the run's own caller answers over a WebSocket.

// checkBindingsAreAnswered refuses a run that has a binding which nobody would answer.
func checkBindingsAreAnswered(names []string, registered map[string]string, callerAnswers bool) error {
	for _, name := range names {
		binding, _, _ := strings.Cut(name, ".")
		if !callerAnswers && registered[binding] == "" {
			return sandbox.Invalid.Errorf("the namespace has no binding %q; have the operator register its URL, "+
				"or open the run as a WebSocket and answer its calls", binding)
		}
	}
	return nil
}

// callBinding answers one call from the code, and audits it.
func (e *execution) callBinding(ctx context.Context, call sandbox.Call) (json.RawMessage, error) {
	client := e.egress()
	if err := client.Pace(ctx); err != nil {
		return nil, host.ErrRunEnded
	}
	value, err := e.answerCall(ctx, client, call)
	if err != nil {
		err = sandbox.BindingFailed.Errorf("env.%s failed: %.2000v", call.Name(), err)
	}
	e.host.Ledger.RecordCode(client.Key, client.ID, audit.Event{Action: "binding.call", Target: call.Name()}, err)
	return value, err
}

func (e *execution) answerCall(ctx context.Context, client *egress.Client, call sandbox.Call) (json.RawMessage, error) {
	policy := e.host.Registry.Policies.Get(e.request.Key.Namespace)
	if policy.AllowBindings != nil && !sandbox.Grants(*policy.AllowBindings, call.Name()) {
		return nil, sandbox.PolicyDenied.Errorf("it is not in the namespace's allowBindings")
	}
	if endpoint := policy.Bindings[call.Binding]; endpoint != "" {
		return client.Call(ctx, endpoint, call)
	}
	if err := client.Check(ctx); err != nil {
		return nil, err
	}
	return e.caller.call(ctx, call)
}

var errCallerLeft = sandbox.Interrupted.Errorf("its caller has left")

// A caller is whoever asked for a run, as the run's bindings see them.
type caller struct {
	sendCall func(sandbox.Call) error
	// returns has a sandbox.Return, as JSON, for each call. It is nil if the caller cannot answer calls.
	returns   io.Reader
	listening sync.Once

	// sending lets calls come between the run's own events, and keeps any call from coming after the last event.
	sending sync.Mutex
	hungUp  bool

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan sandbox.Return
}

// send calls a function that sends one event.
func (c *caller) send(event func() error) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.hungUp {
		return errCallerLeft
	}
	return event()
}

func (c *caller) hangUp() {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.hungUp = true
}

func (c *caller) call(ctx context.Context, call sandbox.Call) (json.RawMessage, error) {
	if c.returns == nil {
		return nil, errCallerLeft
	}
	// The body is not read any sooner, since a request whose body has been read cannot be sent to another node.
	c.listening.Do(func() {
		c.waiting = map[uint64]chan sandbox.Return{}
		go c.listen()
	})
	answered := make(chan sandbox.Return, 1)
	call.ID = c.addWaiter(answered)
	defer c.takeWaiter(call.ID)
	if err := c.send(func() error { return c.sendCall(call) }); err != nil {
		return nil, errCallerLeft
	}
	select {
	case <-ctx.Done():
		return nil, host.ErrRunEnded
	case answer := <-answered:
		if answer.Error != nil {
			return nil, sandbox.BindingFailed.Errorf("%s", *answer.Error)
		}
		return answer.Result, nil
	}
}

func (c *caller) addWaiter(answered chan sandbox.Return) (id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	c.waiting[c.lastID] = answered
	return c.lastID
}

func (c *caller) takeWaiter(id uint64) chan<- sandbox.Return {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.waiting, id)
	return c.waiting[id]
}

// listen ends with the request's body.
func (c *caller) listen() {
	answers := json.NewDecoder(c.returns)
	for {
		var answer sandbox.Return
		if answers.Decode(&answer) != nil {
			return
		}
		if waiter := c.takeWaiter(answer.ID); waiter != nil {
			waiter <- answer
		}
	}
}
