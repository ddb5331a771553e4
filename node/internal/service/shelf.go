package service

import (
	"context"
	"errors"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func onShelf(kind op.Kind, name string) op.Request {
	return op.Request{Kind: kind, Key: sandbox.Key{Namespace: sandbox.Shelf, Name: name}, Path: "parcel"}
}

// Share puts a seed, an image or a layer there, unless it is. What belongs to a template stays in its jurisdiction.
func (s *Service) Share(ctx context.Context, name string, content io.Reader) error {
	create := onShelf(op.Create, name)
	write := onShelf(op.WriteFile, name)
	ignore := func(op.Event) error { return nil }
	if _, part := sandbox.SplitScope(name); part != "" {
		t := s.Holder(name)
		if t == nil {
			return sandbox.NotFound.Errorf("the template has been deleted")
		}
		create.Patch.Set.Jurisdiction = t.Jurisdiction
	}
	_, err := s.router.Do(ctx, create, nil, ignore)
	write.Existing = true
	write.Put.IfNoneMatch = "*"
	if err == nil {
		_, err = s.router.Do(ctx, write, content, ignore)
	}
	if errors.Is(err, sandbox.PreconditionFailed) {
		return nil
	}
	return err
}

// Holder returns a version of a template that needs what has a name there, or nil.
func (s *Service) Holder(name string) *sandbox.StoredTemplate { return s.Registry.Holder(name) }

// Current reports whether the node's copy of the templates is the cluster's.
func (s *Service) Current() bool { return s.Registry.Valid() && s.Registry.Trusts() }

// Fetch reads one.
func (s *Service) Fetch(ctx context.Context, name string, content io.Writer) error {
	_, err := s.router.Do(ctx, onShelf(op.ReadFile, name), nil, func(e op.Event) (err error) {
		if len(e.Data) > 0 {
			_, err = content.Write(e.Data)
		}
		return err
	})
	return err
}

// Valid reports whether the node holds its lease.
func (s *Service) Valid() bool { return s.Registry.Valid() }

// SetCapabilities tells the cluster what the node can run, beside isolates.
func (s *Service) SetCapabilities(ctx context.Context, capabilities []string) error {
	return s.Registry.SetCapabilities(ctx, append([]string{sandbox.RunsIsolates}, capabilities...))
}

// Lacks reports whether another node that is up and runs guests lacks a capability.
func (s *Service) Lacks(capability string) bool {
	for id, n := range s.Registry.Nodes() {
		if id != s.Registry.Self().ID && n.Serving() && n.Has(sandbox.RunsVMs) && !n.Has(capability) {
			return true
		}
	}
	return false
}

// Rouse has a sandbox's processes go on at its next owner.
func (s *Service) Rouse(ctx context.Context, key sandbox.Key) error {
	_, err := s.router.Do(ctx, op.Request{Kind: op.Wake, Key: key}, nil, func(op.Event) error { return nil })
	return err
}

// Shelve carries out any request on a sandbox there.
func (s *Service) Shelve(ctx context.Context, name string, r op.Request, body io.Reader, emit op.Emit) error {
	r.Key = sandbox.Key{Namespace: sandbox.Shelf, Name: name}
	_, err := s.router.Do(ctx, r, body, emit)
	return err
}
