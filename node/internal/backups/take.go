package backups

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/backup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/httplimit"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
	"github.com/sandbar-edge/sandbar/placement"
)

const (
	// readers wait for other nodes at once. Each holds up to smallPart before it takes its turn at the file.
	readers   = 16
	smallPart = 1 << 20
	// A part is tried for long enough that a node which has died loses its lease, and another is asked.
	maxTries, tryPause = 12, 500 * time.Millisecond
)

// A taking is one backup in progress.
type taking struct {
	*Backups
	tally
	covers  func(jurisdiction string) bool
	partial bool

	turn sync.Mutex // at out
	out  *backup.Writer
}

// Take writes a backup of all that is bound to a jurisdiction that covers holds for. What is bound to none has "".
// With partial it leaves out the sandboxes whose files no node can give.
func (b *Backups) Take(
	ctx context.Context,
	covers func(jurisdiction string) bool,
	partial bool,
	to io.Writer,
) (backup.Summary, error) {
	t := &taking{Backups: b, covers: covers, partial: partial}
	t.summary.Cluster, t.summary.StartedAt = b.Registry.Members.Mesh().Self().Cluster, time.Now().UTC().Truncate(
		time.Millisecond,
	)
	before, err := b.Registry.Backups.Settings(ctx)
	if err != nil {
		return backup.Summary{}, err
	}
	first := start{Cluster: t.summary.Cluster, Release: sandbox.Release(), StartedAt: t.summary.StartedAt}
	for _, n := range before.Nodes {
		if covers(n.Jurisdiction) && !slices.Contains(first.Jurisdictions, n.Jurisdiction) {
			first.Jurisdictions = append(first.Jurisdictions, n.Jurisdiction)
		}
	}
	for _, n := range before.Nodes {
		if n.Bucket != "" && !slices.Contains(first.Buckets, n.Bucket) {
			first.Buckets = append(first.Buckets, n.Bucket)
		}
	}
	if len(before.Secrets) > 0 {
		first.Keyring = &before.Keyring
	}
	t.out = backup.NewWriter(to)
	t.out.Put(backup.Start, first)
	_, stop := httplimit.WithHeartbeats(ctx, func(struct{}) error { return t.out.Put(backup.Beat, nil) }, struct{}{})
	err = t.all(ctx)
	stop()
	if err != nil {
		t.out.Put(backup.Failure, sandbox.Public(err))
		return backup.Summary{}, err
	}
	summary := t.total()
	err = t.out.Put(backup.Finish, summary)
	if err == nil && !partial {
		b.last.Store(time.Now().Unix())
	}
	return summary, err
}

// put writes a frame between parts.
func (t *taking) put(kind backup.Kind, value any) error {
	t.turn.Lock()
	defer t.turn.Unlock()
	return t.out.Put(kind, value)
}

// all takes the shelf after the sandboxes, so that it has all that they were made from.
func (t *taking) all(ctx context.Context) error {
	if err := t.families(ctx, false); err != nil {
		return err
	}
	before, err := t.Registry.Backups.Settings(ctx)
	for _, n := range before.Nodes {
		if err == nil {
			err = t.node(ctx, n)
		}
	}
	if err == nil {
		err = t.families(ctx, true)
	}
	if err != nil {
		return err
	}
	settings, err := t.Registry.Backups.Settings(ctx)
	if err != nil {
		return err
	}
	for namespace, versions := range settings.Templates {
		settings.Templates[namespace] = slices.DeleteFunc(slices.Clone(versions), func(v *sandbox.StoredTemplate) bool {
			return !t.covers(v.Jurisdiction) || before.FindTemplate(namespace, func(was *sandbox.StoredTemplate) bool {
				return was.ID == v.ID && was.State == sandbox.Built
			}) == nil
		})
	}
	return t.put(backup.Settings, settings)
}

func (t *taking) families(ctx context.Context, onShelf bool) error {
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(readers)
	err := t.Registry.Backups.Families(ctx, func(page []placement.Family) error {
		for _, f := range page {
			if f.IsSharedImage() == onShelf && t.covers(f.Replicas.Jurisdiction) {
				all.Go(func() error { return t.family(ctx, family{Family: f}) })
			}
		}
		return context.Cause(ctx)
	})
	return cmp.Or(all.Wait(), err)
}

func (t *taking) family(ctx context.Context, f family) error {
	for tries := 1; ; tries++ {
		contents := contentsOf(f.Family)
		err := t.part(backup.Family, f, f.Holed, func(to io.Writer) error {
			keepers := t.Registry.Stores.Readers(f.Replicas)
			if len(contents.Roots) == 0 {
				return nil
			}
			if len(keepers) > 0 {
				ctx, done := sandbox.Within(ctx, t.Registry.Members.LeaseContext(keepers[0]))
				defer done()
				return exportStore.Call(ctx, t.Registry.Members.Mesh(), keepers[0], contents, nil, to)
			}
			return sandbox.Unavailable.Errorf("no node that has them is up")
		})
		holed := errors.Is(err, sandbox.Corrupt)
		if err == nil || holed && f.Holed {
			t.add(f.Family)
			if holed {
				t.omit("some files of %s, which the cluster has lost; \"sandbar fsck\" names them", nameOf(f.Family))
			}
			return nil
		}
		if ctx.Err() != nil || t.out.Err() != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if t.partial && (tries == maxTries || len(t.Registry.Stores.Readers(f.Replicas)) == 0) {
			t.omit("%s: its files cannot be read: %v", nameOf(f.Family), sandbox.Public(err))
			return nil
		}
		if tries == maxTries {
			t.Log.Error("a backup cannot read a store", "store", f.Store, "error", err)
			return sandbox.Unavailable.Errorf(
				`the files of %s cannot be read: %v; see "sandbar cluster", and try again, `+
					`or leave it out with --partial`,
				nameOf(f.Family),
				sandbox.Public(err),
			)
		}
		if !holed {
			sandbox.Pause(ctx, tryPause)
		}
		now, failure := t.Registry.Backups.Family(ctx, f.Store)
		if now == nil { // it has been deleted
			return failure
		}
		// Chunks are missing because they were swept only if the roots have changed.
		f = family{
			*now,
			errors.Is(err, sandbox.Corrupt) && (slices.Equal(now.Roots(), contents.Roots) || tries > maxTries/2),
		}
	}
}

// node takes its logs, and has it share what its VMs need. One that is down does not hold a backup up.
func (t *taking) node(ctx context.Context, n placement.Node) error {
	within, done := sandbox.Within(ctx, t.Registry.Members.LeaseContext(n.ID))
	defer done()
	err := error(sandbox.Unavailable.Errorf("it is down"))
	if n.Live {
		_, err = shareSeeds.Call(within, t.Registry.Members.Mesh(), n.ID, struct{}{})
	}
	if err != nil && n.Has(sandbox.RunsVMs) {
		t.omit("any image or seed of a VM that only node %q has: %v", n.Name, sandbox.Public(err))
	}
	if t.covers(n.Jurisdiction) && n.Live {
		err = t.logs(within, n)
	}
	if t.covers(n.Jurisdiction) && err != nil {
		t.omit("the audit log and usage of node %q: %v", n.Name, sandbox.Public(err))
	}
	return cmp.Or(context.Cause(ctx), t.out.Err())
}

func (t *taking) logs(ctx context.Context, n placement.Node) error {
	t.addLogs(n.Jurisdiction)
	chains, err := t.Logs.Chains(ctx, n.ID)
	for _, chain := range chains {
		if chain == n.ID || !t.Registry.Members.Node(chain).Live { // or else this is an older copy, from a drain
			err = cmp.Or(
				err,
				t.part(
					backup.Events,
					logged{Jurisdiction: n.Jurisdiction, Chain: chain},
					false,
					func(to io.Writer) error {
						return t.Logs.Events(ctx, n.ID, chain, to)
					},
				),
			)
		}
	}
	return cmp.Or(t.Logs.Usage(ctx, n.ID, func(readings usage.Readings) error {
		return t.put(backup.Usage, logged{Jurisdiction: n.Jurisdiction, Readings: readings})
	}), err)
}

// part writes a frame and its Data. That is void if write fails, unless with Corrupt where holes are expected.
func (t *taking) part(kind backup.Kind, value any, holed bool, write func(io.Writer) error) error {
	p := &partWriter{taking: t, kind: kind, value: value}
	err := write(p)
	end := backup.Void
	if err == nil || holed && errors.Is(err, sandbox.Corrupt) {
		p.flush()
		end = backup.Whole
	} else if !p.begun {
		return err
	}
	defer t.turn.Unlock()
	return cmp.Or(t.out.Put(end, nil), err)
}

// A partWriter takes its turn at the file only once it has much to write, or all.
type partWriter struct {
	*taking
	kind  backup.Kind
	value any
	held  []byte
	begun bool
}

func (p *partWriter) Write(data []byte) (int, error) {
	p.held = append(p.held, data...)
	if len(p.held) >= smallPart {
		p.flush()
	}
	return len(data), p.out.Err()
}

func (p *partWriter) flush() {
	if !p.begun {
		p.turn.Lock()
		p.out.Put(p.kind, p.value)
	}
	p.out.Write(p.held)
	p.held = p.held[:0]
	p.begun = true
}
