package backups

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/backup"
	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// loaders wait for replicas and for Raft at once, each with a small part.
const loaders = 64

// A restoring is one restore in progress.
type restoring struct {
	*Backups
	tally
	in      *backup.Reader
	partial bool
	loads   *errgroup.Group

	// settings are those of the latest backup so far, but for the templates, which are of all.
	settings        placement.Settings
	started, newest time.Time
}

// Restore fills an empty cluster from one backup, or from several of one cluster that follow each other. If it
// fails it may be repeated, and goes on. With partial it leaves out what this cluster cannot hold or open.
func (b *Backups) Restore(ctx context.Context, from io.Reader, partial bool) (backup.Summary, error) {
	if !b.restoring.TryLock() {
		return backup.Summary{}, sandbox.NodeBusy.Errorf("a restore is in progress through this node; wait for that")
	}
	defer b.restoring.Unlock()
	r := &restoring{Backups: b, in: backup.NewReader(from), partial: partial}
	var within context.Context
	r.loads, within = errgroup.WithContext(ctx)
	r.loads.SetLimit(loaders)
	var err error
	for err == nil {
		err = r.next(within)
	}
	err = cmp.Or(r.loads.Wait(), err)
	if err == io.EOF {
		err = r.finish(ctx)
	}
	summary := r.total()
	if err == nil { // a name may have come twice
		summary.Sandboxes = r.Registry.Members.Status(ctx).Sandboxes
	}
	return summary, err
}

var errMalformed = sandbox.InvalidArchive.Errorf(
	`the backup has a part that this build cannot read; use one that "sandbar backup" wrote`,
)

func (r *restoring) next(ctx context.Context) error {
	kind, data, err := r.in.Next()
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	switch kind {
	case backup.Start:
		return decoded(data, func(s start) error { return r.start(ctx, s) })
	case backup.Family:
		return decoded(data, func(f family) error { return r.family(ctx, f) })
	case backup.Events:
		return decoded(data, func(l logged) error {
			node, err := r.within(l.Jurisdiction)
			r.addLogs(l.Jurisdiction)
			if err != nil {
				return err
			}
			return r.part(node, func(tar io.Reader) error { return r.Logs.AdoptEvents(ctx, node, l.Chain, tar) })
		})
	case backup.Usage:
		return decoded(data, func(l logged) error {
			node, err := r.within(l.Jurisdiction)
			if node == "" {
				return err
			}
			return r.Logs.AdoptUsage(ctx, node, l.Readings)
		})
	case backup.Settings:
		return decoded(data, r.keep)
	case backup.Finish:
		return decoded(data, func(s backup.Summary) error {
			for _, omission := range s.Omissions {
				r.omit("%s", omission)
			}
			return nil
		})
	}
	return errMalformed
}

func decoded[T any](data []byte, use func(T) error) error {
	var value T
	if codec.Unmarshal(data, &value) != nil {
		return errMalformed
	}
	return use(value)
}

var errLocked = sandbox.Invalid.Errorf(
	"this node has no key that opens the backup's secrets; " +
		"give the nodes the old cluster's SANDBAR_SECRETS_KEY after their own, with a comma between, " +
		"or leave the secrets out with --partial",
)

// start refuses what it can before anything changes.
func (r *restoring) start(ctx context.Context, s start) error {
	if s.Cluster == "" || s.Cluster != cmp.Or(r.summary.Cluster, s.Cluster) {
		return sandbox.InvalidArchive.Errorf("the backups are of different clusters; restore those of one")
	}
	if s.Keyring != nil && !r.partial && r.Gate.Rewrap(*s.Keyring) == nil {
		return errLocked
	}
	for _, n := range r.Registry.Members.Nodes() {
		if slices.Contains(s.Buckets, n.Bucket) {
			return sandbox.Invalid.Errorf(
				"node %q has the --bucket of the cluster that was backed up, "+
					"and each would erase the other's files there; give this cluster another prefix",
				n.Name,
			)
		}
	}
	for _, jurisdiction := range s.Jurisdictions {
		if _, err := r.within(jurisdiction); err != nil {
			return err
		}
	}
	r.summary.Cluster = s.Cluster
	r.started = s.StartedAt
	if r.summary.StartedAt.IsZero() || s.StartedAt.Before(r.summary.StartedAt) {
		r.summary.StartedAt = s.StartedAt
	}
	return r.Registry.Backups.NewRestore(s.Cluster).Begin(ctx)
}

// within returns a node's ID, or none for what is to be left out.
func (r *restoring) within(jurisdiction string) (string, error) {
	node, err := r.Registry.Members.ServingIn(jurisdiction)
	if errors.Is(err, sandbox.Unplaceable) && r.partial {
		r.omit("all that is bound to jurisdiction %q, where no node is", jurisdiction)
		return "", nil
	}
	if errors.Is(err, sandbox.Unplaceable) {
		return "", sandbox.Unplaceable.Errorf(
			"the backup has files or logs that are bound to jurisdiction %q, where no node is; "+
				"start one with --jurisdiction %[1]s, or leave those out with --partial",
			jurisdiction,
		)
	}
	return node, err
}

func (r *restoring) family(ctx context.Context, f family) error {
	if len(f.Members) == 0 || slices.ContainsFunc(f.Members, func(m placement.FamilyMember) bool {
		return m.Record == nil
	}) {
		return errMalformed
	}
	node, err := r.within(f.Replicas.Jurisdiction)
	if err != nil {
		return err
	}
	l := loading{r.summary.Cluster, f} // before the next backup's start
	return r.part(node, func(records io.Reader) error {
		ctx, done := sandbox.Within(ctx, r.Registry.Members.LeaseContext(node))
		defer done()
		err := loadStore.Call(ctx, r.Registry.Members.Mesh(), node, l, records, nil)
		if _, unread := io.Copy(io.Discard, records); err == nil && unread == nil {
			r.add(f.Family)
		}
		return err
	})
}

// load is on the node that is to hold the chunks.
func (b *Backups) load(ctx context.Context, l loading, records io.Reader, _ io.Writer) error {
	restoring := b.Registry.Backups.NewRestore(l.Of)
	contents := contentsOf(l.Family)
	replicas, err := restoring.Open(ctx, l.Family)
	if replicas == nil {
		return err
	}
	contents.Replicas = *replicas
	return b.Storage.Import(
		contents,
		records,
		l.Holed,
		func(_ sandbox.Hash, version uint64) (sandbox.Replicas, bool, error) {
			return restoring.Fill(ctx, l.Family, version)
		},
	)
}

// part gives use the Data that follows, unless that is void or for no node. A small part is used in the background.
func (r *restoring) part(node string, use func(io.Reader) error) error {
	p := &part{in: r.in}
	head, err := io.ReadAll(io.LimitReader(p, smallPart))
	switch {
	case err != nil || node == "":
	case p.err == io.EOF:
		r.loads.Go(func() error { return use(bytes.NewReader(head)) })
	default:
		err = use(io.MultiReader(bytes.NewReader(head), p))
	}
	if err == nil {
		io.Copy(io.Discard, p)
	}
	if p.err == errVoid {
		return nil
	}
	if p.err != nil && p.err != io.EOF {
		return p.err
	}
	return err
}

var errVoid = errors.New("the part does not count")

// A part reads Data up to its end.
type part struct {
	in   *backup.Reader
	rest []byte
	err  error
}

func (p *part) Read(into []byte) (int, error) {
	for len(p.rest) == 0 && p.err == nil {
		kind, data, err := p.in.Next()
		switch {
		case err != nil:
			p.err = err
		case kind == backup.Data:
			p.rest = data
		case kind == backup.Whole:
			p.err = io.EOF
		case kind == backup.Void:
			p.err = errVoid
		default:
			p.err = errMalformed
		}
	}
	n := copy(into, p.rest)
	p.rest = p.rest[n:]
	if n > 0 {
		return n, nil
	}
	return 0, p.err
}

func (r *restoring) keep(s placement.Settings) error {
	templates := r.settings.Templates
	if templates == nil {
		templates = map[string][]*sandbox.StoredTemplate{}
	}
	for namespace, versions := range s.Templates {
		for _, t := range versions {
			if t == nil {
				return errMalformed
			}
			node, err := r.within(t.Jurisdiction)
			if err != nil {
				return err
			}
			if node != "" {
				templates[namespace] = append(templates[namespace], t)
			}
		}
		slices.SortStableFunc(templates[namespace], func(a, b *sandbox.StoredTemplate) int {
			return a.Version - b.Version
		})
	}
	if !r.started.Before(r.newest) {
		r.settings = s
		r.newest = r.started
	}
	r.settings.Templates = templates
	return nil
}

func (r *restoring) finish(ctx context.Context) error {
	copies := r.Gate.Rewrap(r.settings.Keyring)
	if copies == nil && len(r.settings.Secrets) > 0 && !r.partial {
		return errLocked
	}
	if copies == nil && len(r.settings.Secrets) > 0 {
		r.omit("every secret, since this node has no key that opens them")
	}
	return r.Registry.Backups.NewRestore(r.summary.Cluster).End(ctx, r.settings, copies)
}
