package service

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
)

const (
	// maxRequests bounds the requests in progress on a node, in all namespaces.
	maxRequests = 8192
	// A body that is parsed whole takes a few times its size until it is answered.
	maxBodyBytesInNamespace = 128 << 20
	maxBodyBytesOnNode      = 512 << 20
)

// Holding calls do if there is room for a door to hold a request's body in memory.
func (s *Service) Holding(c Caller, bytes int64, do func()) error {
	inNamespace, onNode := s.bodies.Add(c.Namespace, bytes)
	defer s.bodies.Add(c.Namespace, -bytes)
	if inNamespace > maxBodyBytesInNamespace || !share.Allows(inNamespace, maxBodyBytesOnNode-onNode) {
		return sandbox.Overloaded.Errorf(
			"requests in progress hold their limit of %d MiB in a namespace, or %d MiB on the node; try again",
			maxBodyBytesInNamespace>>20,
			maxBodyBytesOnNode>>20,
		)
	}
	do()
	return nil
}

// Room refuses a request that would not be admitted, so that a door can do so before it reads any body.
func (s *Service) Room(c Caller) error {
	inNamespace, onNode := s.requests.Held(c.Namespace)
	err := s.crowded(c, inNamespace+1, onNode+1)
	if err != nil {
		s.Metrics.Operations.WithLabelValues("unread", string(sandbox.Overloaded)).Inc()
	}
	return err
}

func (s *Service) crowded(c Caller, inNamespace, onNode int64) error {
	if limit := s.Registry.Policy(c.Namespace).MaxRequests; inNamespace > int64(limit) {
		return sandbox.Overloaded.Errorf(
			"namespace %q has its limit of %d requests in progress; try again, or raise maxRequests",
			c.Namespace,
			limit,
		)
	}
	if !share.Allows(inNamespace, maxRequests-onNode) {
		return sandbox.Overloaded.Errorf(
			"the node is near its limit of %d requests in progress, and namespace %q has its share; try again",
			maxRequests,
			c.Namespace,
		)
	}
	return nil
}

// admitted calls do if the namespace and the node have room, for as long as the
// caller's token lasts.
func (s *Service) admitted(ctx context.Context, c Caller, do func(context.Context) error) error {
	inNamespace, onNode := s.requests.Add(c.Namespace, 1)
	defer s.requests.Add(c.Namespace, -1)
	if err := s.crowded(c, inNamespace, onNode); err != nil {
		return err
	}
	ctx, done := s.Tokens.While(ctx, c.Hash, c.ExpiresAt)
	defer done()
	return do(ctx)
}
