package service

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/placement"
)

// Cluster describes the cluster. Addresses and counts are for the admin alone.
func (s *Service) Cluster(ctx context.Context, c Caller) placement.Cluster {
	cluster := s.Registry.Cluster(ctx)
	if c.May(auth.Admin, "") != nil {
		cluster.Sandboxes = 0
		cluster.UnderReplicated = cluster.UnderReplicated[:0]
		for i := range cluster.Nodes {
			m := &cluster.Nodes[i]
			m.Address = ""
			m.Release = ""
			m.Awake = 0
			m.Replicas = 0
		}
	}
	return cluster
}

// Drain starts a node's drain, or cancels it.
func (s *Service) Drain(ctx context.Context, c Caller, node string, cancel bool) error {
	action := "node.drain"
	if cancel {
		action = "node.resume"
	}
	if err := s.admin(c, action); err != nil {
		return err
	}
	return s.administered(c, sandbox.DefaultNamespace, action, node, s.Registry.Drain(ctx, node, cancel))
}

// Remove forgets a node that is down or drained.
func (s *Service) Remove(ctx context.Context, c Caller, node string, force bool) error {
	if err := s.admin(c, "node.remove"); err != nil {
		return err
	}
	if node == s.Registry.Self().Name {
		return sandbox.NodeBusy.Errorf("node %q cannot remove itself; send this to another node", node)
	}
	err := s.Registry.Remove(ctx, node, force, func(id string) error {
		_, err := retireNode.Call(ctx, s.Registry.Mesh(), id, force)
		if err != nil && sandbox.Public(err).Code == sandbox.Internal {
			return sandbox.Unavailable.Errorf("node %q has a lease and does not answer; stop it, and repeat this", node)
		}
		return err
	})
	return s.administered(c, sandbox.DefaultNamespace, "node.remove", node, err)
}

// askAll calls a method on every node, and names those that do not answer.
func askAll[In, Out any](
	ctx context.Context,
	s *Service,
	method mesh.Method[In, Out],
	in In,
) (answers []Out, missing []string) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var mu sync.Mutex
	var all sync.WaitGroup
	ask := func(n placement.Node) {
		ctx, done := sandbox.Within(ctx, s.Registry.Tenure(n.ID))
		defer done()
		var out Out
		err := mesh.ErrUnsent
		if n.Live || n.ID == s.Registry.Self().ID {
			out, err = method.Call(ctx, s.Registry.Mesh(), n.ID, in)
		}
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			answers = append(answers, out)
		} else {
			missing = append(missing, n.Name)
			if n.ID == s.Registry.Self().ID {
				s.Log.Error("this node cannot answer a query", "query", method.Name, "error", err)
			}
		}
	}
	for id, n := range s.Registry.Nodes() {
		if id != s.Registry.Self().ID {
			all.Go(func() { ask(n) })
		}
	}
	ask(s.Registry.Self())
	all.Wait()
	slices.Sort(missing)
	return answers, missing
}
