package service

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
)

var (
	queryEvents = mesh.Method[audit.Query, audit.Part]{Name: "audit", Lane: mesh.Requests}
	readEvents  = mesh.Method[audit.Reading, []audit.Stretch]{Name: "audit.read", Lane: mesh.Requests}
)

func (s *Service) serveEvents() {
	queryEvents.Serve(s.Registry.Mesh(), func(_ context.Context, _ string, q audit.Query) (audit.Part, error) {
		return s.Audit.Query(q)
	})
	readEvents.Serve(s.Registry.Mesh(), func(_ context.Context, _ string, r audit.Reading) ([]audit.Stretch, error) {
		return s.Audit.Read(r)
	})
}

// mayLook fails unless the caller has a scope for a sandbox or all of a namespace, or is the admin.
func mayLook(c Caller, scope, namespace, name string) error {
	if namespace != c.Namespace {
		return cmp.Or(c.May(auth.Admin, ""), sandbox.CheckNamespace(namespace))
	}
	return c.May(scope, name)
}

// Events returns a page of every node's audit log: the caller's namespace's, or for the
// admin, any namespace's.
func (s *Service) Events(ctx context.Context, c Caller, namespace, name, cursor string, limit int) (audit.Page, error) {
	name = cmp.Or(name, c.Sandbox)
	namespace = cmp.Or(namespace, c.Namespace)
	q, badCursor := audit.NewQuery(namespace, name, cursor, limit)
	if err := cmp.Or(mayLook(c, auth.Audit, namespace, name), badCursor, s.Registry.Trusted(ctx)); err != nil {
		return audit.Page{}, err
	}
	parts, missing := askAll(ctx, s, queryEvents, q)
	page := audit.Merge(parts, limit).Page()
	page.MissingNodes = missing
	return page, nil
}

// followEvery is how often every node is asked for news.
const followEvery = 500 * time.Millisecond

// An Extract says which events to export.
type Extract struct {
	Namespace, Sandbox string
	Since              time.Time
	Follow             bool
}

// Export gives write whole lines, or none, after each round of the nodes.
func (s *Service) Export(ctx context.Context, c Caller, e Extract, write func(lines []byte) error) error {
	x := audit.NewExport(
		audit.Reading{Namespace: cmp.Or(e.Namespace, c.Namespace), Sandbox: cmp.Or(e.Sandbox, c.Sandbox)},
	)
	if err := cmp.Or(mayLook(c, auth.Audit, x.Namespace, x.Sandbox), s.Registry.Trusted(ctx)); err != nil {
		return err
	}
	if e.Since.Year() > 1970 {
		x.Since = e.Since.UnixNano()
	} else if e.Follow {
		x.Since = time.Now().UnixNano()
	}
	return s.admitted(ctx, c, func(ctx context.Context) error {
		for {
			var lines bytes.Buffer
			answers, missing := askAll(ctx, s, readEvents, x.Reading)
			more, _ := x.Write(&lines, slices.Concat(answers...))
			if !more && !e.Follow {
				x.End(&lines, missing)
			}
			if err := cmp.Or(context.Cause(ctx), write(lines.Bytes())); err != nil || !more && !e.Follow {
				return err
			}
			if !more && !sandbox.Pause(ctx, followEvery) {
				return context.Cause(ctx)
			}
		}
	})
}
