// Package cluster has the operator's routes for the cluster as a whole: its nodes, its backups and its keys.
package cluster

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/backups"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
	"github.com/sandbar-edge/sandbar/placement"
)

// Routes adds nodes, backups and the rotation of keys to the REST door.
func Routes(a *rest.API, all *backups.Backups) {
	const node = "/v1/cluster/nodes/{node}"
	rest.Register(a, rest.Get("/v1/cluster", "getCluster", "Describe the cluster"), describe)
	rest.Register(
		a,
		rest.Post(node+"/drain", "drainNode", "Start to hand a node's sandboxes, files and vote to other nodes"),
		drain,
	)
	rest.Register(
		a,
		rest.Post(node+"/resume", "resumeNode", "End a drain, so that the node takes sandboxes again"),
		resume,
	)
	rest.Register(
		a,
		rest.Delete(node, "removeNode", "Remove a node that is down or drained. A running node then stops"),
		remove,
	)
	backupRoutes{all}.register(a)
}

// AtNode names a node.
type AtNode struct {
	Node string `path:"node"`
}

// asAdmin refuses every caller but the admin. Otherwise it calls do, and audits the action if that succeeds.
func asAdmin(ctx context.Context, action, target string, do func(*pipeline.Client) error) error {
	c := rest.Client(ctx)
	if err := c.Ledger.RequireAdmin(c.Caller, action); err != nil {
		return err
	}
	err := do(c)
	if err == nil {
		c.Ledger.RecordAdmin(c.Caller, sandbox.DefaultNamespace, action, target)
	}
	return err
}

// describe shows addresses and counts only to the admin.
func describe(ctx context.Context, _ *struct{}) (*rest.JSON[placement.Cluster], error) {
	c := rest.Client(ctx)
	status := c.Registry.Members.Status(ctx)
	if c.May(auth.Admin, "") == nil {
		return rest.Answer(status, nil)
	}
	status.Sandboxes = 0
	status.UnderReplicated = status.UnderReplicated[:0]
	for i := range status.Nodes {
		member := &status.Nodes[i]
		member.Address = ""
		member.Release = ""
		member.Awake = 0
		member.Replicas = 0
	}
	return rest.Answer(status, nil)
}

func drain(ctx context.Context, in *AtNode) (*rest.NoContent, error) {
	return nil, asAdmin(
		ctx,
		"node.drain",
		in.Node,
		func(c *pipeline.Client) error { return c.Registry.Members.Drain(ctx, in.Node, false) },
	)
}

func resume(ctx context.Context, in *AtNode) (*rest.NoContent, error) {
	return nil, asAdmin(
		ctx,
		"node.resume",
		in.Node,
		func(c *pipeline.Client) error { return c.Registry.Members.Drain(ctx, in.Node, true) },
	)
}

func remove(ctx context.Context, in *struct {
	AtNode
	Force bool `query:"force" doc:"Remove the node even if files or logs would be lost"`
}) (*rest.NoContent, error) {
	return nil, asAdmin(ctx, "node.remove", in.Node, func(c *pipeline.Client) error {
		if in.Node == c.Registry.Members.Self().Name {
			return sandbox.NodeBusy.Errorf("node %q cannot remove itself; send this to another node", in.Node)
		}
		return c.Registry.Members.Remove(ctx, in.Node, in.Force, func(id string) error {
			_, err := retireNode.Call(ctx, c.Registry.Members.Mesh(), id, in.Force)
			if err != nil && sandbox.Public(err).Code == sandbox.Internal {
				return sandbox.Unavailable.Errorf(
					"node %q has a lease and does not answer; stop it, and repeat this",
					in.Node,
				)
			}
			return err
		})
	})
}
