package pipeline

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
)

const (
	// maxRequests bounds the requests in progress on a node, in all namespaces together.
	maxRequests = 8192
	// These bound the bodies that are read whole. Such a body takes a few times its size until it is answered.
	maxBodyBytesInNamespace = 128 << 20
	maxBodyBytesOnNode      = 512 << 20
)

// HoldBody calls use if the node has room to hold a request's body in memory until use returns.
func (c *Client) HoldBody(bytes int64, use func() error) error {
	inNamespace, onNode := c.bodies.Add(c.Namespace, bytes)
	defer c.bodies.Add(c.Namespace, -bytes)
	if inNamespace > maxBodyBytesInNamespace || !share.Allows(inNamespace, maxBodyBytesOnNode-onNode) {
		return sandbox.Overloaded.Errorf(
			"requests in progress hold their limit of %d MiB in a namespace, or %d MiB on the node; try again",
			maxBodyBytesInNamespace>>20, maxBodyBytesOnNode>>20)
	}
	return use()
}

// CheckRoom fails if Admit would refuse a request now. A door can thus refuse a request without reading its body.
func (c *Client) CheckRoom() error {
	inNamespace, onNode := c.requests.Held(c.Namespace)
	err := c.checkRequestCounts(inNamespace+1, onNode+1)
	if err != nil {
		c.Ledger.Metrics.Operations.WithLabelValues("unread", string(sandbox.Overloaded)).Inc()
	}
	return err
}

// Admit calls do if the namespace and the node have room for another request. The context that do gets also ends when
// the caller's token expires or is revoked.
func (c *Client) Admit(ctx context.Context, do func(context.Context) error) error {
	inNamespace, onNode := c.requests.Add(c.Namespace, 1)
	defer c.requests.Add(c.Namespace, -1)
	if err := c.checkRequestCounts(inNamespace, onNode); err != nil {
		return err
	}
	ctx, done := c.Tokens.While(ctx, c.Hash, c.ExpiresAt)
	defer done()
	return do(ctx)
}

func (c *Client) checkRequestCounts(inNamespace, onNode int64) error {
	if limit := c.Registry.Policies.Get(c.Namespace).MaxRequests; inNamespace > int64(limit) {
		return sandbox.Overloaded.Errorf(
			"namespace %q has its limit of %d requests in progress; try again, or raise maxRequests",
			c.Namespace,
			limit,
		)
	}
	if !share.Allows(inNamespace, maxRequests-onNode) {
		return sandbox.Overloaded.Errorf(
			"the node is near its limit of %d requests in progress, and namespace %q has its share; try again",
			maxRequests, c.Namespace)
	}
	return nil
}
