package backups

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
)

// A Report is what a check of every copy of every file found.
type Report struct {
	Sandboxes int      `json:"sandboxes"`
	Chunks    int64    `json:"chunks" doc:"How many chunks were checked, counting each copy"`
	Bytes     int64    `json:"bytes"`
	Repaired  int64    `json:"repaired" doc:"How many missing or damaged chunks were repaired from another copy"`
	Damaged   []Damage `json:"damaged" nullable:"false" doc:"Up to 1,000 items of which no intact copy exists"`
	Unchecked []string `json:"unchecked" nullable:"false" doc:"What could not be read, and why"`
}

// Damage is in a sandbox, one of its snapshots, or a node's audit log.
type Damage struct {
	Namespace string   `json:"namespace,omitempty"`
	Sandbox   string   `json:"sandbox,omitempty"`
	Snapshot  string   `json:"snapshot,omitempty"`
	Node      string   `json:"node,omitempty"`
	Paths     []string `json:"paths" nullable:"false" doc:"Up to 20 of the damaged paths"`
}

var (
	checkStore = mesh.Method[storage.Contents, storage.Checked]{Name: "store.check", Lane: mesh.Repair}
	checkLog   = mesh.Method[struct{}, storage.Checked]{Name: "audit.check", Lane: mesh.Repair}
)

func (b *Backups) serveChecks() {
	m := b.Registry.Members.Mesh()
	checkStore.Serve(m, func(ctx context.Context, _ string, c storage.Contents) (storage.Checked, error) {
		return b.Storage.Check(ctx, c)
	})
	checkLog.Serve(m, func(ctx context.Context, _ string, _ struct{}) (storage.Checked, error) {
		return b.Storage.CheckLocal(ctx)
	})
}

// A checkRun is one check in progress. The omissions in its tally are what could not be checked.
type checkRun struct {
	*Backups
	tally
	report Report // guarded by the tally's mutex
}

// Check has every replica read all the chunks that it should have, and repair any bad chunk from another replica.
func (b *Backups) Check(ctx context.Context) (Report, error) {
	c := &checkRun{Backups: b, report: Report{Damaged: []Damage{}}}
	var all errgroup.Group
	all.SetLimit(readers)
	err := b.Registry.Backups.Families(ctx, func(page []placement.Family) error {
		for _, f := range page {
			c.add(f)
			all.Go(func() error { return c.family(ctx, f) })
		}
		return context.Cause(ctx)
	})
	for _, n := range b.Registry.Members.Nodes() {
		if !n.Live {
			c.omit("node %q: it is down", n.Name)
			continue
		}
		for _, paths := range ask(ctx, c, checkLog, n.ID, struct{}{}).Damaged {
			c.damaged(Damage{Node: n.Name, Paths: paths})
		}
	}
	err = cmp.Or(all.Wait(), err, context.Cause(ctx))
	c.report.Sandboxes = c.summary.Sandboxes
	c.report.Unchecked = append([]string{}, c.total().Omissions...)
	return c.report, err
}

// ask runs a check on one node, and adds the node's counts to the report.
func ask[In any](
	ctx context.Context,
	c *checkRun,
	method mesh.Method[In, storage.Checked],
	node string,
	in In,
) storage.Checked {
	ctx, done := sandbox.Within(ctx, c.Registry.Members.LeaseContext(node))
	defer done()
	found, err := method.Call(ctx, c.Registry.Members.Mesh(), node, in)
	if err != nil {
		c.omit("some of node %q: %v", c.Registry.Members.Node(node).Name, sandbox.Public(err))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Chunks += found.Chunks
	c.report.Bytes += found.Bytes
	c.report.Repaired += found.Repaired
	return found
}

func (c *checkRun) family(ctx context.Context, f placement.Family) error {
	contents := contentsOf(f)
	holders := c.Registry.Stores.Readers(f.Replicas)
	damaged := map[sandbox.Hash][]string{}
	if len(contents.Roots) == 0 {
		return nil
	}
	if len(holders) == 0 {
		c.omit("%s: no node that has its files is up", nameOf(f))
	}
	for _, node := range holders {
		maps.Copy(damaged, ask(ctx, c, checkStore, node, contents).Damaged)
	}
	if len(damaged) == 0 {
		return nil
	}
	// Only the roots that are still in use count as damaged. Any other root may simply have been swept.
	now, err := c.Registry.Backups.Family(ctx, f.Store)
	if now == nil {
		return err
	}
	for _, m := range now.Members {
		r := m.Record
		c.damaged(Damage{Namespace: r.Namespace, Sandbox: r.Name, Paths: damaged[r.Head.Root]})
		for _, saved := range r.Snapshots {
			c.damaged(Damage{Namespace: r.Namespace, Sandbox: r.Name, Snapshot: saved.ID, Paths: damaged[saved.Root]})
		}
	}
	isNew := func(root sandbox.Hash) bool { return !slices.Contains(contents.Roots, root) }
	if slices.ContainsFunc(now.Roots(), isNew) {
		c.omit("%s: it changed while it was read; check again", nameOf(f))
	}
	return nil
}

func (c *checkRun) damaged(d Damage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(d.Paths) > 0 && len(c.report.Damaged) < maxOmissions {
		c.report.Damaged = append(c.report.Damaged, d)
	}
}
