package placement

import (
	"context"
	"errors"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// cachedRoutes take about 250 bytes each.
const cachedRoutes = 100_000

var findRecords = mesh.Method[Query, Page]{Name: "query", Lane: mesh.Control}

// A Route leads to a sandbox's owner. It may be stale, and the owner then says so.
type Route struct {
	// Node is the owner's ID.
	Node  string
	since uint64
	id    string
}

// RouteOf returns the route to the owner of a record that has one.
func RouteOf(record *Record) Route { return Route{record.Owner, record.Since, record.ID} }

type routes struct {
	cache *lru.Cache[sandbox.Key, Route]

	mu      sync.Mutex
	tenures map[string]*tenure // by node
	placed  map[string]*placed // likewise
}

// A tenure is one lease of another node, as far as this one has heard.
type tenure struct {
	session uint64
	ctx     context.Context
	end     context.CancelCauseFunc
}

// placed counts what this node has sent to another lately, of which gossip may not
// have told yet.
type placed struct {
	count float64
	at    time.Time
}

func (p *placed) decay() *placed {
	const halfLife = 10 * time.Second
	for ; p.count > 0.5 && time.Since(p.at) > halfLife; p.at = p.at.Add(halfLife) {
		p.count /= 2
	}
	if p.count <= 0.5 {
		p.count, p.at = 0, time.Now()
	}
	return p
}

func (rs *routes) init() {
	rs.cache, _ = lru.New[sandbox.Key, Route](cachedRoutes)
	rs.tenures, rs.placed = map[string]*tenure{}, map[string]*placed{}
}

var errOwnerLost = errors.New("its lease was revoked")

func (rs *routes) endTenures(nodes map[string]Node) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for id, t := range rs.tenures {
		// One that left of its own accord has answered all that it took up.
		if n := nodes[id]; !n.Live && !n.Leaving || n.Session != t.session {
			t.end(errOwnerLost)
			delete(rs.tenures, id)
			delete(rs.placed, id)
		}
	}
	for id, n := range nodes {
		if n.Live && rs.tenures[id] == nil {
			ctx, end := context.WithCancelCause(context.Background())
			rs.tenures[id], rs.placed[id] = &tenure{n.Session, ctx, end}, &placed{}
		}
	}
}

// Tenure returns a context that ends when a node is known to have lost the lease
// that it has now.
func (r *Registry) Tenure(node string) context.Context {
	r.routes.mu.Lock()
	defer r.routes.mu.Unlock()
	if t := r.routes.tenures[node]; t != nil {
		return t.ctx
	}
	return context.Background() // the news of its lease is on its way
}

// Route returns what this node knows of a sandbox's owner, without asking.
func (r *Registry) Route(key sandbox.Key) (Route, bool) {
	if o := r.held(key); o != nil {
		return RouteOf(o.Record()), true
	}
	route, _ := r.routes.cache.Get(key)
	return route, route.since != 0 && r.Node(route.Node).Holds(route.since, true)
}

// LastID returns the ID that a name had when this node last heard of it, if any.
func (r *Registry) LastID(key sandbox.Key) string {
	route, _ := r.Route(key)
	return route.id
}

func (r *Registry) noteRoute(record *Record) *Record {
	if record != nil {
		r.routes.cache.Add(record.Key, RouteOf(record))
	}
	return record
}

// Find returns a sandbox's record as it is now, or nil.
func (r *Registry) Find(ctx context.Context, key sandbox.Key) (*Record, error) {
	outcome, err := r.request(ctx, state.Command{Find: &key})
	if err == nil && outcome.Record == nil {
		r.routes.cache.Remove(key)
	}
	return r.noteRoute(outcome.Record), err
}

// Create returns a sandbox, and places it first if it is new. It fails if one that
// exists disagrees with spec.
func (r *Registry) Create(ctx context.Context, key sandbox.Key, spec sandbox.Spec, keyed *Keyed) (_ *Record, created bool, _ error) {
	if err := r.Trusted(ctx); err != nil {
		return nil, false, err
	}
	for c := (state.Create{Key: key, Nonce: nonce(), Spec: spec, Keyed: keyed}); ; {
		changed, nodes, full := r.Changed(), plan.Nodes(r.Nodes()), r.Policy(key.Namespace).DefaultSpec.Merge(spec)
		owner, unplaced := nodes.Owner(plan.Want{Spec: full, Near: r.cfg.Node.Region}, r.hint)
		c.Owner, c.Replicas = owner.ID, sandbox.Replicas{Jurisdiction: full.Jurisdiction, Bucket: owner.Bucket}
		if unplaced == nil && owner.Bucket == "" {
			c.Replicas.Nodes = []string{owner.ID}
			c.Replicas, _ = nodes.Replicas(c.Replicas, time.Time{}, false)
		}
		outcome, err := r.request(ctx, state.Command{Create: new(c)})
		if outcome.Created {
			r.notePlaced(outcome.Record.Owner)
		}
		if !errors.Is(err, state.Misplaced) {
			return r.noteRoute(outcome.Record), outcome.Created, err
		}
		if again, err := r.awaitNews(ctx, changed, outcome.Version, unplaced); !again {
			return nil, false, err
		}
	}
}

// awaitNews is for a choice of node that came to nothing. It says to choose again
// if this node's copy of the nodes was older than a version, or has changed.
func (r *Registry) awaitNews(ctx context.Context, changed <-chan struct{}, version uint64, unplaced error) (again bool, _ error) {
	r.shared.mu.RLock()
	current := r.shared.Version >= version
	r.shared.mu.RUnlock()
	select {
	case <-changed:
		return true, nil
	default:
	}
	// A node that has lost its lease and is asking for another will be serving in a moment.
	if current && unplaced != nil && (r.Valid() || r.leaving.Load() || errors.Is(unplaced, sandbox.Unplaceable)) {
		return false, unplaced
	}
	ctx, done := r.patient(ctx)
	defer done()
	select {
	case <-changed:
	case <-time.After(renewEvery):
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	return true, nil
}

// Claim finds an owner for a sandbox that has none, and returns its record as it
// then is, or nil.
func (r *Registry) Claim(ctx context.Context, record *Record) (*Record, error) {
	for record != nil && !record.Owned() {
		changed := r.Changed()
		owner, unplaced := plan.Nodes(r.Nodes()).Owner(plan.Want{Spec: record.Spec, Replicas: record.Replicas, Near: r.cfg.Node.Region}, r.hint)
		outcome, err := r.request(ctx, state.Command{Claim: &state.Claim{Key: record.Key, Owner: owner.ID}})
		if err != nil {
			return nil, err
		}
		if record = r.noteRoute(outcome.Record); record == nil || record.Owned() {
			r.notePlaced(owner.ID)
		} else if again, err := r.awaitNews(ctx, changed, outcome.Version, unplaced); !again {
			return nil, err
		}
	}
	return record, nil
}

// Discard deletes a sandbox that no node can be found for.
func (r *Registry) Discard(ctx context.Context, record *Record) error {
	_, err := r.request(ctx, state.Command{Discard: new(record.Fence())})
	if errors.Is(err, errUnsure) && !errors.Is(err, sandbox.StaleOwner) {
		return sandbox.OutcomeUnknown.Errorf("the cluster lost its quorum, and sandbox %q may or may not have been deleted; check once it is back", record.Name)
	}
	return err
}

func (r *Registry) notePlaced(node string) {
	r.routes.mu.Lock()
	defer r.routes.mu.Unlock()
	if p := r.routes.placed[node]; p != nil {
		p.decay().count++
	}
}

func (r *Registry) hint(id string) plan.Hint {
	member, answers := r.gossip.Member(id)
	awake := float64(member.Load.Awake + 1)
	r.routes.mu.Lock()
	defer r.routes.mu.Unlock()
	if p := r.routes.placed[id]; p != nil {
		awake += p.decay().count
	}
	return plan.Hint{Answers: answers, Full: member.Load.Full, RoundTrip: member.RoundTrip, Load: awake / float64(max(member.Load.CapacityMB, 1))}
}

// SetLoad tells the other nodes how busy this one is.
func (r *Registry) SetLoad(load Load) { r.gossip.SetLoad(load) }

// Query returns records as they are now.
func (r *Registry) Query(ctx context.Context, q Query) (Page, error) {
	ctx, done := r.patient(ctx)
	defer done()
	return ask(ctx, r, findRecords, q, callTimeout)
}

func (r *Registry) serveQuery(_ context.Context, _ string, q Query) (page Page, err error) {
	if _, err = r.group.Submit(); err == nil {
		r.group.Read(func(s *state.State) { page = s.Find(q) })
	}
	return page, err
}

// Expired returns, from a key on, sleeping sandboxes that seem to be past their
// deleteAfter. On any node but the leader it finds none.
func (r *Registry) Expired(from sandbox.Key) (page Page) {
	if r.group.Leads() {
		r.group.Read(func(s *state.State) { page = s.Find(Query{From: from, Expired: time.Now(), Limit: 1024}) })
	}
	return page
}
