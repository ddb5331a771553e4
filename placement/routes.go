package placement

import (
	"cmp"
	"context"
	"errors"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// cachedRoutes take about 250 bytes each.
const cachedRoutes = 100_000

// A Route leads to a sandbox's owner. It may be stale, and the owner then says so.
type Route struct {
	// Node is the owner's ID.
	Node  string
	since uint64
	id    string
}

// routeOf returns the route to the owner of a record that has one.
func routeOf(record *Record) Route { return Route{record.Owner, record.Since, record.ID} }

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

func (rs *routes) init() {
	rs.cache, _ = lru.New[sandbox.Key, Route](cachedRoutes)
	rs.tenures = map[string]*tenure{}
	rs.placed = map[string]*placed{}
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
			rs.tenures[id] = &tenure{n.Session, ctx, end}
			rs.placed[id] = &placed{}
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
		return routeOf(o.Record()), true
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
		r.routes.cache.Add(record.Key, routeOf(record))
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

// Previewed returns the name of the sandbox with an ID, if that has an exposed port.
func (r *Registry) Previewed(ctx context.Context, id string) (sandbox.Key, error) {
	outcome, err := r.request(ctx, state.Command{Preview: id})
	if err != nil || outcome.Record == nil {
		return sandbox.Key{}, cmp.Or(err, sandbox.ErrNoPreview)
	}
	return r.noteRoute(outcome.Record).Key, nil
}
