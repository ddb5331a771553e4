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

// A Subject is a sandbox that is awake, or a run without one, which has only a Namespace.
type Subject struct {
	sandbox.Key
	ID string
	// Family names its authority. A fork has its parent's, which the processes that it starts with trust.
	Family  string
	Network func() *sandbox.Network
	// Check comes before each write to the network. It waits or fails while the node may not act for the subject.
	Check  func(context.Context) error
	Record func(Event)
}

// An Event is a verdict.
type Event struct {
	// Action is egress.request, egress.connect, egress.lookup, or egress.close for one that a change has ended.
	Action, Target string
	// By names the rule or the preset, and Secrets are the names of those that were added.
	By      string
	Secrets []string
	// Err is nil if it went out.
	Err error
}

// A Client is one subject's way out. It shares no connection with another.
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

// Client returns one, whose connections end with ctx.
func (g *Gate) Client(ctx context.Context, s Subject) *Client {
	return &Client{gate: g, Subject: s, ctx: ctx, verdicts: rate.NewLimiter(verdictsPerSecond, verdictBurst)}
}

// An allowance is what a namespace's clients share, since it can have any number of those.
type allowance struct {
	verdicts *rate.Limiter
	signing  chan struct{}
}

func (c *Client) allowance() *allowance {
	a, ok := c.gate.allowances.Get(c.Namespace)
	if !ok {
		a = &allowance{
			rate.NewLimiter(verdictsPerSecondInNamespace, verdictBurst),
			make(chan struct{}, maxSigningInNamespace),
		}
		earlier, _, _ := c.gate.allowances.PeekOrAdd(c.Namespace, a)
		a = cmp.Or(earlier, a)
	}
	return a
}

// Pace waits until the subject may add another event to the audit log.
func (c *Client) Pace(ctx context.Context) error {
	return cmp.Or(c.verdicts.Wait(ctx), c.allowance().verdicts.Wait(ctx))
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

// Authorities returns the certificates that the subject's guest should trust, as PEM: its own
// authority's, and the operator's, which it needs where the gate does not intercept.
func (c *Client) Authorities() []byte {
	authority, err := c.ownAuthority(c.ctx)
	if err != nil { // the node's log has said why
		return nil
	}
	return slices.Concat(authority.PEM, c.gate.cfg.Authorities)
}

// A flow is a request or a tunnel in progress.
type flow struct {
	client *Client
	ctx    context.Context
	cancel context.CancelCauseFunc
	what   Event
	// allowed is set once it has had its verdict, and gives that again.
	allowed atomic.Pointer[func() error]
}

// begin counts a flow until it is cancelled, or ctx ends.
func (c *Client) begin(ctx context.Context, action, target string) (*flow, error) {
	if err := errors.Join(c.Pace(ctx), c.Check(ctx), context.Cause(c.ctx)); err != nil {
		return nil, sandbox.Interrupted.Errorf("the sandbox has no network now: %v", err)
	}
	g := c.gate
	f := &flow{client: c, what: Event{Action: action, Target: target}}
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
	e := f.what
	e.Err = err
	if err != nil {
		e.Secrets = nil
	}
	f.client.Record(e)
	return err
}

// hold gives a verdict, and has Review give it again. No change can fall between the two.
func (f *flow) hold(allowed func() error) error {
	f.allowed.Store(&allowed)
	return allowed()
}

// Review ends the requests and the tunnels that are no longer allowed.
func (g *Gate) Review() { g.review(nil) }

// Review does so for one subject's.
func (c *Client) Review() { c.gate.review(c) }

func (g *Gate) review(only *Client) {
	g.mu.Lock()
	flows := slices.Collect(maps.Keys(g.flows))
	g.mu.Unlock()
	for _, f := range flows {
		if allowed := f.allowed.Load(); allowed != nil && (only == nil || only == f.client) && f.ctx.Err() == nil {
			if err := (*allowed)(); err != nil {
				f.cancel(err)
				f.client.Record(Event{Action: "egress.close", Target: f.what.Target, Err: err})
			}
		}
	}
}
