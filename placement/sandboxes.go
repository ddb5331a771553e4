package placement

import (
	"cmp"
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Sandboxes creates, finds and lists the records of sandboxes, wherever their owners are. It also caches the routes to
// those owners.
type Sandboxes struct {
	*process
	client    *leaderClient
	local     *LocalCopy
	lease     *Lease
	leader    *leaderRole
	members   *Members
	templates *Templates

	routes   *lru.Cache[sandbox.Key, Route]
	awake    *awakeSet
	onDelete func(id string)
}

func newRouteCache() *lru.Cache[sandbox.Key, Route] {
	// A route takes about 250 bytes. lru.New fails only for a size below 1.
	cache, _ := lru.New[sandbox.Key, Route](100_000)
	return cache
}

// A Route leads to a sandbox's owner. It may be stale, and the owner then says so.
type Route struct {
	// Node is the owner's ID.
	Node  string
	since uint64
	id    string
}

// routeOf returns the route to a record's owner.
func routeOf(record *Record) Route { return Route{record.Owner, record.Since, record.ID} }

// Route returns the cached route to a sandbox's owner, and whether the route is still plausible. It makes no call.
func (sb *Sandboxes) Route(key sandbox.Key) (Route, bool) {
	if o := sb.awake.get(key); o != nil {
		return routeOf(o.Record()), true
	}
	route, _ := sb.routes.Get(key)
	return route, route.since != 0 && sb.local.node(route.Node).Holds(route.since, true)
}

// LastID returns the ID that the named sandbox had when this node last heard of it, or "".
func (sb *Sandboxes) LastID(key sandbox.Key) string {
	route, _ := sb.Route(key)
	return route.id
}

// noteRoute caches the route of a record, which may be nil, and returns the record.
func (sb *Sandboxes) noteRoute(record *Record) *Record {
	if record != nil {
		sb.routes.Add(record.Key, routeOf(record))
	}
	return record
}

// Find returns a sandbox's record as it is now, or nil.
func (sb *Sandboxes) Find(ctx context.Context, key sandbox.Key) (*Record, error) {
	outcome, err := sb.client.request(ctx, state.Command{Find: &key})
	if err == nil && outcome.Record == nil {
		sb.routes.Remove(key)
	}
	return sb.noteRoute(outcome.Record), err
}

// FindByPreview returns the key of the sandbox with the given ID, if that sandbox has an exposed port.
func (sb *Sandboxes) FindByPreview(ctx context.Context, id string) (sandbox.Key, error) {
	outcome, err := sb.client.request(ctx, state.Command{Preview: id})
	if err != nil || outcome.Record == nil {
		return sandbox.Key{}, cmp.Or(err, sandbox.ErrNoPreview)
	}
	return sb.noteRoute(outcome.Record).Key, nil
}

var findRecords = mesh.Method[Query, Page]{Name: "query", Lane: mesh.Control}

// Query returns a page of up-to-date records.
func (sb *Sandboxes) Query(ctx context.Context, q Query) (Page, error) {
	ctx, done := sb.client.whileQuorum(ctx)
	defer done()
	return ask(ctx, sb.client, findRecords, q, callTimeout)
}

// Namespaces returns the namespaces that have sandboxes.
func (sb *Sandboxes) Namespaces(ctx context.Context) ([]string, error) {
	return askWhileQuorum(ctx, sb.client, getNamespaces, struct{}{})
}

// Expired returns a page of sleeping sandboxes that seem to be past their deleteAfter or deleteAt, starting at a key.
// It returns an empty page unless this node leads.
func (sb *Sandboxes) Expired(from sandbox.Key) (page Page) {
	if group := sb.leader.group; group.Leads() {
		group.Read(func(s *state.State) { page = s.Find(Query{From: from, Expired: time.Now(), Limit: 1024}) })
	}
	return page
}
