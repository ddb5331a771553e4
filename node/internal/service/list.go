package service

import (
	"context"
	"encoding/base64"
	"strings"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/placement"
)

// A Listing is a page of sandboxes, in order of name.
type Listing struct {
	Sandboxes  []*sandbox.Sandbox `json:"sandboxes" nullable:"false"`
	NextCursor string             `json:"nextCursor,omitempty"`
}

// Cursor returns the cursor of a page that ends with name.
func Cursor(name string) string { return base64.RawURLEncoding.EncodeToString([]byte(name)) }

// ParseCursor is the inverse of Cursor.
func ParseCursor(cursor string) (string, error) {
	name, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil {
		return "", sandbox.Invalid.Errorf("cursor %.40q is not a nextCursor from this route", cursor)
	}
	return string(name), nil
}

// List returns the caller's sandboxes that have search in their names, in any case, and every
// label: "key" or "key=value".
func (s *Service) List(
	ctx context.Context,
	c Caller,
	search string,
	labels []string,
	cursor string,
	limit int,
) (Listing, error) {
	after, err := ParseCursor(cursor)
	if err == nil {
		err = c.May(auth.Read, c.Sandbox)
	}
	// No name holds a NUL, so this is the first name after. One more than the limit
	// shows whether there is another page.
	from := &sandbox.Key{Namespace: c.Namespace, Name: max(after+"\x00", c.Sandbox)}
	var records []*placement.Record
	for err == nil && from != nil && len(records) <= limit {
		var page placement.Page
		page, err = s.Registry.Query(
			ctx,
			placement.Query{
				From:   *from,
				Search: strings.ToLower(search),
				Labels: labels,
				Limit:  limit + 1 - len(records),
			},
		)
		for _, record := range page.Records {
			if c.May(auth.Read, record.Name) == nil {
				records = append(records, record)
			}
		}
		from = page.Next
		if c.Sandbox != "" {
			break
		}
	}
	if err != nil {
		return Listing{}, err
	}
	var list Listing
	if len(records) > limit {
		records, list.NextCursor = records[:limit], Cursor(records[limit-1].Name)
	}
	list.Sandboxes = s.describe(ctx, records)
	return list, nil
}

type state struct {
	State  sandbox.State `json:"state"`
	Reason string        `json:"reason"`
}

var getStates = mesh.Method[[]sandbox.Key, []state]{Name: "states", Lane: mesh.Requests}

func (s *Service) serveStates() {
	getStates.Serve(s.Registry.Mesh(), func(_ context.Context, _ string, keys []sandbox.Key) ([]state, error) {
		states := make([]state, len(keys))
		for i, key := range keys {
			states[i].State, states[i].Reason = s.host.State(key)
		}
		return states, nil
	})
}

// describe asks each sandbox's owner for its state. The record's will do for one that
// is slow to answer.
func (s *Service) describe(ctx context.Context, records []*placement.Record) []*sandbox.Sandbox {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	views := make([]*sandbox.Sandbox, len(records))
	keys := map[string][]sandbox.Key{}
	owned := map[string][]*sandbox.Sandbox{}
	for i, record := range records {
		views[i] = s.host.Describe(record)
		if record.Owned() {
			keys[record.Owner] = append(keys[record.Owner], record.Key)
			owned[record.Owner] = append(owned[record.Owner], views[i])
		}
	}
	var all sync.WaitGroup
	for node := range keys {
		all.Go(func() {
			states, _ := getStates.Call(ctx, s.Registry.Mesh(), node, keys[node])
			for i, state := range states {
				owned[node][i].State = state.State
				owned[node][i].AwakeReason = state.Reason
			}
		})
	}
	all.Wait()
	return views
}
