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
	"github.com/sandbar-edge/sandbar/storage"
)

const (
	// readers is how many families are read at once. Each buffers up to smallPart before it locks the file.
	readers   = 16
	smallPart = 1 << 20
	// A family is retried for long enough that a dead node loses its lease, and another replica is asked.
	maxTries = 12
	tryPause = 500 * time.Millisecond
)

// A backupRun is one backup in progress.
type backupRun struct {
	*Backups
	tally
	covers  func(jurisdiction string) bool
	partial bool

	// writing is held for the whole of a part, so that the frames of two parts never mix.
	writing sync.Mutex
	out     *backup.Writer
}

// Take writes a backup of the data in each jurisdiction that covers accepts. Data that is bound to no jurisdiction
// has the jurisdiction "". With partial, Take leaves out the sandboxes whose files no node can read.
func (b *Backups) Take(
	ctx context.Context,
	covers func(jurisdiction string) bool,
	partial bool,
	to io.Writer,
) (backup.Summary, error) {
	t := &backupRun{Backups: b, covers: covers, partial: partial}
	t.summary.Cluster = b.Registry.Members.Mesh().Self().Cluster
	t.summary.StartedAt = time.Now().UTC().Truncate(time.Millisecond)
	settings, err := b.Registry.Backups.Settings(ctx)
	if err != nil {
		return backup.Summary{}, err
	}
	t.out = backup.NewWriter(to)
	t.out.Put(backup.Start, t.startFrame(settings))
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

func (t *backupRun) startFrame(settings placement.Settings) start {
	frame := start{Cluster: t.summary.Cluster, Release: sandbox.Release(), StartedAt: t.summary.StartedAt}
	for _, n := range settings.Nodes {
		if t.covers(n.Jurisdiction) && !slices.Contains(frame.Jurisdictions, n.Jurisdiction) {
			frame.Jurisdictions = append(frame.Jurisdictions, n.Jurisdiction)
		}
		if n.Bucket != "" && !slices.Contains(frame.Buckets, n.Bucket) {
			frame.Buckets = append(frame.Buckets, n.Bucket)
		}
	}
	if len(settings.Secrets) > 0 {
		frame.Keyring = &settings.Keyring
	}
	return frame
}

// put writes a frame between parts.
func (t *backupRun) put(kind backup.Kind, value any) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	return t.out.Put(kind, value)
}

// all writes everything between Start and Finish. The shared images come after the sandboxes, so that the backup has
// every image that its sandboxes were made from.
func (t *backupRun) all(ctx context.Context) error {
	if err := t.families(ctx, false); err != nil {
		return err
	}
	before, err := t.Registry.Backups.Settings(ctx)
	if err != nil {
		return err
	}
	for _, n := range before.Nodes {
		if err := t.node(ctx, n); err != nil {
			return err
		}
	}
	if err := t.families(ctx, true); err != nil {
		return err
	}
	settings, err := t.Registry.Backups.Settings(ctx)
	if err != nil {
		return err
	}
	// The backup is sure to have a template's image only if the template was built before the images were copied.
	for namespace, versions := range settings.Templates {
		settings.Templates[namespace] = slices.DeleteFunc(slices.Clone(versions), func(v *sandbox.StoredTemplate) bool {
			wasBuilt := func(was *sandbox.StoredTemplate) bool { return was.ID == v.ID && was.State == sandbox.Built }
			return !t.covers(v.Jurisdiction) || before.FindTemplate(namespace, wasBuilt) == nil
		})
	}
	return t.put(backup.Settings, settings)
}

// families writes either the shared images or all other families.
func (t *backupRun) families(ctx context.Context, sharedImages bool) error {
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(readers)
	err := t.Registry.Backups.Families(ctx, func(page []placement.Family) error {
		for _, f := range page {
			if f.IsSharedImage() == sharedImages && t.covers(f.Replicas.Jurisdiction) {
				all.Go(func() error { return t.family(ctx, family{Family: f}) })
			}
		}
		return context.Cause(ctx)
	})
	return cmp.Or(all.Wait(), err)
}

// family writes one family, and retries with the family's latest records if its chunks cannot be read.
func (t *backupRun) family(ctx context.Context, f family) error {
	for tries := 1; ; tries++ {
		contents := contentsOf(f.Family)
		err := t.part(backup.Family, f, f.Holed, func(to io.Writer) error { return t.export(ctx, contents, to) })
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
				nameOf(f.Family), sandbox.Public(err))
		}
		if !holed {
			sandbox.Pause(ctx, tryPause)
		}
		latest, err := t.Registry.Backups.Family(ctx, f.Store)
		if latest == nil { // Unless err is set, the family has been deleted.
			return err
		}
		// If the roots have changed, a sweep may explain the missing chunks. Otherwise the chunks are lost, and the
		// next try keeps whatever is left.
		lost := holed && (slices.Equal(latest.Roots(), contents.Roots) || tries > maxTries/2)
		f = family{Family: *latest, Holed: lost}
	}
}

// export copies a store's chunks from the first node that has them.
func (t *backupRun) export(ctx context.Context, contents storage.Contents, to io.Writer) error {
	if len(contents.Roots) == 0 {
		return nil
	}
	holders := t.Registry.Stores.Readers(contents.Replicas)
	if len(holders) == 0 {
		return sandbox.Unavailable.Errorf("no node that has them is up")
	}
	ctx, done := sandbox.Within(ctx, t.Registry.Members.LeaseContext(holders[0]))
	defer done()
	return exportStore.Call(ctx, t.Registry.Members.Mesh(), holders[0], contents, nil, to)
}

// node writes a node's logs, and has the node share the images that its VMs need. A node that is down does not fail
// the backup: the summary lists what is missing.
func (t *backupRun) node(ctx context.Context, n placement.Node) error {
	within, done := sandbox.Within(ctx, t.Registry.Members.LeaseContext(n.ID))
	defer done()
	err := error(sandbox.Unavailable.Errorf("it is down"))
	if n.Live {
		_, err = shareImages.Call(within, t.Registry.Members.Mesh(), n.ID, struct{}{})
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

func (t *backupRun) logs(ctx context.Context, n placement.Node) error {
	t.addLogs(n.Jurisdiction)
	chains, eventsErr := t.Logs.Chains(ctx, n.ID)
	for _, chain := range chains {
		// A copy of another live node's chain is left from a drain, and that node has the newer copy.
		if chain != n.ID && t.Registry.Members.Node(chain).Live {
			continue
		}
		header := logsHeader{Jurisdiction: n.Jurisdiction, Chain: chain}
		err := t.part(backup.Events, header, false, func(to io.Writer) error {
			return t.Logs.Events(ctx, n.ID, chain, to)
		})
		eventsErr = cmp.Or(eventsErr, err)
	}
	usageErr := t.Logs.Usage(ctx, n.ID, func(readings usage.Readings) error {
		return t.put(backup.Usage, logsHeader{Jurisdiction: n.Jurisdiction, Readings: readings})
	})
	return cmp.Or(usageErr, eventsErr)
}

// part writes a header frame, and the Data that write produces. If write fails, the part is void, unless holed is set
// and the failure is sandbox.Corrupt.
func (t *backupRun) part(kind backup.Kind, value any, holed bool, write func(io.Writer) error) error {
	p := &partWriter{backupRun: t, kind: kind, value: value}
	err := write(p)
	end := backup.Void
	if err == nil || holed && errors.Is(err, sandbox.Corrupt) {
		p.flush()
		end = backup.Whole
	} else if !p.begun {
		return err
	}
	defer t.writing.Unlock()
	return cmp.Or(t.out.Put(end, nil), err)
}

// A partWriter buffers a part, and locks the file only when the part is large or complete. A slow node therefore does
// not hold up the small parts of other nodes. Once begun is set, the writer holds the lock.
type partWriter struct {
	*backupRun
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
		p.writing.Lock()
		p.out.Put(p.kind, p.value)
	}
	p.out.Write(p.held)
	p.held = p.held[:0]
	p.begun = true
}
