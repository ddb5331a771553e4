package rest

import (
	"context"

	"github.com/sandbar-edge/sandbar/placement"
)

// AtNode is the part of a request that names a node.
type AtNode struct {
	Node string `path:"node"`
}

func (d *door) clusterRoutes() {
	register(d, route{"GET", "/v1/cluster", "getCluster", "Describe the cluster"},
		func(ctx context.Context, _ *struct{}) (*answer[placement.Cluster], error) {
			return answering(d.Cluster(ctx, caller(ctx)), nil)
		})

	const node = "/v1/cluster/nodes/{node}"
	register(
		d,
		route{"POST", node + "/drain", "drainNode", "Start to hand a node's sandboxes, files and vote to other nodes"},
		func(ctx context.Context, in *AtNode) (*struct{}, error) {
			return nil, d.Drain(ctx, caller(ctx), in.Node, false)
		},
	)
	register(d, route{"POST", node + "/resume", "resumeNode", "End a drain, so that the node takes sandboxes again"},
		func(ctx context.Context, in *AtNode) (*struct{}, error) {
			return nil, d.Drain(ctx, caller(ctx), in.Node, true)
		})
	register(
		d,
		route{"DELETE", node, "removeNode", "Forget a node that is down or drained. If it is running, it stops"},
		func(ctx context.Context, in *struct {
			AtNode
			Force bool `query:"force" doc:"Even if files or logs would be lost"`
		}) (*struct{}, error) {
			return nil, d.Remove(ctx, caller(ctx), in.Node, in.Force)
		},
	)
}
