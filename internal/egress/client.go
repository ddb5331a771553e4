package egress

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// These bound the requests and tunnels in progress, and with them the node's descriptors.
	maxFlowsOfSandbox, maxFlowsInNamespace, maxFlows = 1024, 4096, 16384
	// Every verdict is audited, so a sandbox or a namespace that asks for more than this waits.
	verdictsPerSecond, verdictsPerSecondInNamespace, verdictBurst = 1000, 4000, 50_000
)

// A Subject is the sandbox for which a Client acts. For a run without a sandbox, the Key has only a Namespace.
type Subject struct {
	sandbox.Key
	ID string
	// Family selects the subject's certificate authority. A fork has its parent's Family, because the processes that
	// the fork inherits trust the parent's authority.
	Family  string
	Network func() *sandbox.Network
	// Check is called before each write to the network. It waits or fails while the node may not act for the subject.
	Check  func(context.Context) error
	Record func(Event)
}

// An Event is the audit record of one verdict.
type Event struct {
	// Action is egress.request, egress.connect or egress.lookup. It is egress.close for a flow that a change of policy
	// has ended.
	Action, Target string
	// By names the rule or the preset that decided. Secrets names the secrets that were added.
	By      string
	Secrets []string
	// Err is nil if the request was allowed.
	Err error
}

// A Client is one subject's access to the network. Clients never share a connection to an upstream server.
type Client struct {
	gate *Gate
	Subject
	ctx            context.Context
	verdicts       *rate.Limiter
	sent, received atomic.Int64
	flows          int // guarded by the gate's mutex

	mu        sync.Mutex
	transport *http.Transport
	authority *keys.Authority
}

// Client returns a client for a subject. The client's connections close when ctx ends.
func (g *Gate) Client(ctx context.Context, s Subject) *Client {
	return &Client{gate: g, Subject: s, ctx: ctx, verdicts: rate.NewLimiter(verdictsPerSecond, verdictBurst)}
}

// namespaceLimits are shared by all clients of a namespace, since a namespace can have any number of clients.
type namespaceLimits struct {
	verdicts *rate.Limiter
	signing  chan struct{}
}

func (c *Client) namespaceLimits() *namespaceLimits {
	a, ok := c.gate.namespaceLimits.Get(c.Namespace)
	if !ok {
		a = &namespaceLimits{
			rate.NewLimiter(verdictsPerSecondInNamespace, verdictBurst),
			make(chan struct{}, maxSigningInNamespace),
		}
		earlier, _, _ := c.gate.namespaceLimits.PeekOrAdd(c.Namespace, a)
		a = cmp.Or(earlier, a)
	}
	return a
}

// Pace waits until the subject may add another event to the audit log.
func (c *Client) Pace(ctx context.Context) error {
	return cmp.Or(c.verdicts.Wait(ctx), c.namespaceLimits().verdicts.Wait(ctx))
}

// Traffic returns the bytes that have passed since it was last called.
func (c *Client) Traffic() (sent, received int64) { return c.sent.Swap(0), c.received.Swap(0) }

func (c *Client) policy() policy.Policy { return c.gate.policy(c.Namespace, c.Network()) }

func (c *Client) ownAuthority(ctx context.Context) (*keys.Authority, error) {
	k, err := c.gate.cluster.Keys(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.authority == nil {
		authority, err := k.Authority(c.Family)
		if err != nil {
			return nil, err
		}
		c.authority = authority
	}
	return c.authority, nil
}

// Authorities returns the certificates that the subject's guest should trust, as PEM. They are the subject's own
// authority, for the connections that the gate intercepts, and the operator's authorities, for the others.
func (c *Client) Authorities() []byte {
	authority, err := c.ownAuthority(c.ctx)
	if err != nil {
		// The node has already logged the cause.
		return nil
	}
	return slices.Concat(authority.PEM, c.gate.cfg.Authorities)
}

// A flow is a request or a tunnel in progress.
type flow struct {
	client *Client
	ctx    context.Context
	cancel context.CancelCauseFunc
	event  Event
	// allowed is set once the flow has had its verdict. Calling it repeats the verdict under the current policy.
	allowed atomic.Pointer[func() error]
}

// begin starts a flow. The flow counts against the limits until it is cancelled or ctx ends.
func (c *Client) begin(ctx context.Context, action, target string) (*flow, error) {
	if err := errors.Join(c.Pace(ctx), c.Check(ctx), context.Cause(c.ctx)); err != nil {
		return nil, sandbox.Interrupted.Errorf("the sandbox has no network now: %v", err)
	}
	g := c.gate
	f := &flow{client: c, event: Event{Action: action, Target: target}}
	g.mu.Lock()
	full := c.flows >= maxFlowsOfSandbox || g.counts[c.Namespace] >= maxFlowsInNamespace || len(g.flows) >= maxFlows
	if !full {
		f.ctx, f.cancel = context.WithCancelCause(ctx)
		g.flows[f], g.counts[c.Namespace], c.flows = struct{}{}, g.counts[c.Namespace]+1, c.flows+1
	}
	g.mu.Unlock()
	if full {
		return nil, f.record(
			sandbox.Overloaded.Errorf(
				"too many requests and connections are open: the limit is %d for a sandbox, "+
					"%d for a namespace and %d for the node",
				maxFlowsOfSandbox,
				maxFlowsInNamespace,
				maxFlows,
			),
		)
	}
	unhook := context.AfterFunc(c.ctx, func() { f.cancel(context.Cause(c.ctx)) })
	context.AfterFunc(f.ctx, func() {
		unhook()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.flows, f)
		c.flows = c.flows - 1
		g.counts[c.Namespace] = g.counts[c.Namespace] - 1
		if g.counts[c.Namespace] == 0 {
			delete(g.counts, c.Namespace)
		}
	})
	return f, nil
}

// record audits the flow's verdict, and returns it.
func (f *flow) record(err error) error {
	e := f.event
	e.Err = err
	if err != nil {
		e.Secrets = nil
	}
	f.client.Record(e)
	return err
}

// checkAndWatch registers allowed for Review, and then calls it. In this order, no change of policy can be missed.
func (f *flow) checkAndWatch(allowed func() error) error {
	f.allowed.Store(&allowed)
	return allowed()
}

// Review ends the requests and the tunnels that are no longer allowed.
func (g *Gate) Review() { g.review(nil) }

// Review ends the client's requests and tunnels that are no longer allowed.
func (c *Client) Review() { c.gate.review(c) }

func (g *Gate) review(only *Client) {
	g.mu.Lock()
	flows := slices.Collect(maps.Keys(g.flows))
	g.mu.Unlock()
	for _, f := range flows {
		if allowed := f.allowed.Load(); allowed != nil && (only == nil || only == f.client) && f.ctx.Err() == nil {
			if err := (*allowed)(); err != nil {
				f.cancel(err)
				f.client.Record(Event{Action: "egress.close", Target: f.event.Target, Err: err})
			}
		}
	}
}
