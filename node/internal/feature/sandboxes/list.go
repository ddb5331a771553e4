package sandboxes

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
	"github.com/sandbar-edge/sandbar/placement"
)

// A Listing is a page of sandboxes, in order of name.
type Listing struct {
	Sandboxes  []*sandbox.Sandbox `json:"sandboxes" nullable:"false"`
	NextCursor string             `json:"nextCursor,omitempty"`
}

// A Filter selects a page of sandboxes.
type Filter struct {
	// Search is a part of the name, in any letter case.
	Search string
	// Labels are each "key" or "key=value". A sandbox must have all of them.
	Labels []string
	Cursor string
	Limit  int
}

// List returns the caller's sandboxes that pass a filter.
func List(ctx context.Context, c *pipeline.Client, f Filter) (list Listing, _ error) {
	after, err := rest.ParseCursor(f.Cursor)
	if err := cmp.Or(err, c.May(auth.Read, c.Sandbox)); err != nil {
		return list, err
	}
	// No name holds a NUL, so this is the first possible name after the cursor.
	from := &sandbox.Key{Namespace: c.Namespace, Name: max(after+"\x00", c.Sandbox)}
	query := placement.Query{Search: strings.ToLower(f.Search), Labels: f.Labels}
	var records []*placement.Record
	for from != nil && len(records) <= f.Limit {
		query.From = *from
		query.Limit = f.Limit + 1 - len(records) // One record beyond the limit shows whether there is another page.
		page, err := c.Registry.Sandboxes.Query(ctx, query)
		if err != nil {
			return list, err
		}
		for _, record := range page.Records {
			if c.May(auth.Read, record.Name) == nil {
				records = append(records, record)
			}
		}
		from = page.Next
		if c.Sandbox != "" { // The one sandbox that this token reaches can only be on the first page.
			break
		}
	}
	if len(records) > f.Limit {
		records = records[:f.Limit]
		list.NextCursor = rest.Cursor(records[f.Limit-1].Name)
	}
	list.Sandboxes = describeAll(ctx, c.Host, records)
	return list, nil
}

type state struct {
	State  sandbox.State `json:"state"`
	Reason string        `json:"reason"`
}

var getStates = mesh.Method[[]sandbox.Key, []state]{Name: "states", Lane: mesh.Requests}

// Serve tells other nodes the states of this node's sandboxes, for their lists.
func Serve(h *host.Host) {
	getStates.Serve(h.Registry.Members.Mesh(), func(_ context.Context, _ string, keys []sandbox.Key) ([]state, error) {
		states := make([]state, len(keys))
		for i, key := range keys {
			states[i].State, states[i].Reason = h.State(key)
		}
		return states, nil
	})
}

// describeAll asks each sandbox's owner for its state. If an owner is slow to answer, the record's state is shown.
func describeAll(ctx context.Context, h *host.Host, records []*placement.Record) []*sandbox.Sandbox {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	views := make([]*sandbox.Sandbox, len(records))
	keysByOwner := map[string][]sandbox.Key{}
	viewsByOwner := map[string][]*sandbox.Sandbox{}
	for i, record := range records {
		views[i] = h.Describe(record)
		if record.Owned() {
			keysByOwner[record.Owner] = append(keysByOwner[record.Owner], record.Key)
			viewsByOwner[record.Owner] = append(viewsByOwner[record.Owner], views[i])
		}
	}
	var all sync.WaitGroup
	for owner, keys := range keysByOwner {
		all.Go(func() {
			states, _ := getStates.Call(ctx, h.Registry.Members.Mesh(), owner, keys)
			for i, state := range states {
				viewsByOwner[owner][i].State = state.State
				viewsByOwner[owner][i].AwakeReason = state.Reason
			}
		})
	}
	all.Wait()
	return views
}
