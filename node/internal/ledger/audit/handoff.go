package audit

import (
	"context"
	"io"
	"path"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Holders returns the IDs of the nodes whose chains this node holds.
func (l *Log) Holders() ([]string, error) { return names(l.current(), root) }

// Export writes one node's chains, as tar.
func (l *Log) Export(node string, to io.Writer) error {
	return l.current().Export(root+node, to, func() error { return nil })
}

// Adopt takes over what Export wrote on another node, durably.
func (l *Log) Adopt(ctx context.Context, node string, from io.Reader) error {
	if node == l.ID || path.Base(root+node) != node {
		return sandbox.Invalid.Errorf("cannot take over the audit log of node %q", node)
	}
	files := l.current()
	if err := files.Import(ctx, root+node, from); err != nil {
		return err
	}
	return files.Commit(ctx)
}
