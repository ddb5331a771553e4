package service

import (
	"context"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func onShelf(kind op.Kind, name string) op.Request {
	return op.Request{Kind: kind, Key: sandbox.Key{Namespace: sandbox.Shelf, Name: name}, Path: "parcel"}
}

// Share puts a seed or an image there.
func (s *Service) Share(ctx context.Context, name string, content io.Reader) error {
	_, err := s.router.Do(ctx, onShelf(op.WriteFile, name), content, func(op.Event) error { return nil })
	return err
}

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
