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

// loaders is how many small parts may wait for their replicas and for Raft at once.
const loaders = 64

// A restoreRun is one restore in progress.
type restoreRun struct {
	*Backups
	tally
	in      *backup.Reader
	partial bool
	loads   *errgroup.Group

	// settings come from the newest backup so far, except that their templates come from all the backups.
	settings placement.Settings
	// started is when the backup that is being read began. newest is when the backup that gave the settings began.
	started, newest time.Time
}

// Restore fills an empty cluster from one backup, or from several backups of one cluster that follow each other in
// the stream. A restore that has failed may be repeated, and then goes on where it stopped. With partial, Restore
// leaves out the data that this cluster cannot place or decrypt.
func (b *Backups) Restore(ctx context.Context, from io.Reader, partial bool) (backup.Summary, error) {
	if !b.restoring.TryLock() {
		return backup.Summary{}, sandbox.NodeBusy.Errorf("a restore is in progress through this node; wait for that")
	}
	defer b.restoring.Unlock()
	r := &restoreRun{Backups: b, in: backup.NewReader(from), partial: partial}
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
	if err == nil { // The tally counts a sandbox twice if two backups have it.
		summary.Sandboxes = r.Registry.Members.Status(ctx).Sandboxes
	}
	return summary, err
}

var errMalformed = sandbox.InvalidArchive.Errorf(
	`the backup has a part that this build cannot read; use one that "sandbar backup" wrote`,
)

// next restores one frame, or one part. It returns io.EOF at the end of the stream.
func (r *restoreRun) next(ctx context.Context) error {
	kind, data, err := r.in.Next()
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	switch kind {
	case backup.Start:
		return decodeThen(data, func(s start) error { return r.start(ctx, s) })
	case backup.Family:
		return decodeThen(data, func(f family) error { return r.family(ctx, f) })
	case backup.Events:
		return decodeThen(data, func(header logsHeader) error { return r.events(ctx, header) })
	case backup.Usage:
		return decodeThen(data, func(header logsHeader) error { return r.usage(ctx, header) })
	case backup.Settings:
		return decodeThen(data, r.mergeSettings)
	case backup.Finish:
		return decodeThen(data, func(s backup.Summary) error {
			for _, omission := range s.Omissions {
				r.omit("%s", omission)
			}
			return nil
		})
	}
	return errMalformed
}

func (r *restoreRun) events(ctx context.Context, header logsHeader) error {
	node, err := r.nodeIn(header.Jurisdiction)
	r.addLogs(header.Jurisdiction)
	if err != nil {
		return err
	}
	return r.part(node, func(tar io.Reader) error { return r.Logs.AdoptEvents(ctx, node, header.Chain, tar) })
}

func (r *restoreRun) usage(ctx context.Context, header logsHeader) error {
	node, err := r.nodeIn(header.Jurisdiction)
	if node == "" {
		return err
	}
	return r.Logs.AdoptUsage(ctx, node, header.Readings)
}

// decodeThen passes the value of a frame to use.
func decodeThen[T any](data []byte, use func(T) error) error {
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

// start makes every check that is possible before the cluster changes, and then begins the restore.
func (r *restoreRun) start(ctx context.Context, s start) error {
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
		if _, err := r.nodeIn(jurisdiction); err != nil {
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

// nodeIn returns the ID of a node in a jurisdiction, or "" if a partial restore leaves that jurisdiction out.
func (r *restoreRun) nodeIn(jurisdiction string) (string, error) {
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

func (r *restoreRun) family(ctx context.Context, f family) error {
	lacksRecord := func(m placement.FamilyMember) bool { return m.Record == nil }
	if len(f.Members) == 0 || slices.ContainsFunc(f.Members, lacksRecord) {
		return errMalformed
	}
	node, err := r.nodeIn(f.Replicas.Jurisdiction)
	if err != nil {
		return err
	}
	// The load may run in the background, while the next backup's Start frame writes to the summary.
	request := loadRequest{Of: r.summary.Cluster, family: f}
	return r.part(node, func(records io.Reader) error {
		ctx, done := sandbox.Within(ctx, r.Registry.Members.LeaseContext(node))
		defer done()
		err := loadStore.Call(ctx, r.Registry.Members.Mesh(), node, request, records, nil)
		if _, unread := io.Copy(io.Discard, records); err == nil && unread == nil {
			r.add(f.Family)
		}
		return err
	})
}

// load serves a loadRequest, on the node that is to hold the chunks.
func (b *Backups) load(ctx context.Context, request loadRequest, records io.Reader, _ io.Writer) error {
	restore := b.Registry.Backups.NewRestore(request.Of)
	contents := contentsOf(request.Family)
	replicas, err := restore.Open(ctx, request.Family)
	if replicas == nil {
		return err
	}
	contents.Replicas = *replicas
	commit := func(_ sandbox.Hash, version uint64) (sandbox.Replicas, bool, error) {
		return restore.Fill(ctx, request.Family, version)
	}
	return b.Storage.Import(contents, records, request.Holed, commit)
}

// part passes the Data of the current part to use. It skips the part if node is "". A small part is used in the
// background, and only if it is whole. A large part is streamed, and use then gets a read error if the part is void.
func (r *restoreRun) part(node string, use func(io.Reader) error) error {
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

// A part reads the Data frames of one part. It ends with io.EOF if the part is whole, and with errVoid if it is void.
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

// mergeSettings keeps the settings of the newest backup, and the templates of every backup.
func (r *restoreRun) mergeSettings(s placement.Settings) error {
	templates := r.settings.Templates
	if templates == nil {
		templates = map[string][]*sandbox.StoredTemplate{}
	}
	for namespace, versions := range s.Templates {
		for _, t := range versions {
			if t == nil {
				return errMalformed
			}
			node, err := r.nodeIn(t.Jurisdiction)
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

// finish applies the settings and the secrets, and ends the restore.
func (r *restoreRun) finish(ctx context.Context) error {
	copies := r.Gate.Rewrap(r.settings.Keyring)
	if copies == nil && len(r.settings.Secrets) > 0 && !r.partial {
		return errLocked
	}
	if copies == nil && len(r.settings.Secrets) > 0 {
		r.omit("every secret, since this node has no key that opens them")
	}
	return r.Registry.Backups.NewRestore(r.summary.Cluster).End(ctx, r.settings, copies)
}
