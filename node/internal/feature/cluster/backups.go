package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/backup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/backups"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
	"github.com/sandbar-edge/sandbar/placement"
)

// NoJurisdiction selects what is bound to no jurisdiction, where a backup is limited to some.
const NoJurisdiction = "none"

type backupRoutes struct{ backups *backups.Backups }

func (b backupRoutes) register(a *rest.API) {
	const path = "/v1/cluster/backup"
	rest.Register(a, rest.Get(path, "takeBackup", "Download a backup of every sandbox, setting and log"),
		b.take, rest.GivesBytes(rest.BytesType))
	rest.Register(a, rest.Put(path, "restoreBackup",
		"Restore an empty cluster from a backup, or from several backups joined end to end. "+
			"The restore stops at any damage, and must then be repeated with an intact copy"),
		b.restore, rest.Gives[backup.Summary](rest.JSONType), rest.TakesBytes(rest.BytesType))
	rest.Register(
		a,
		rest.Post("/v1/cluster/fsck", "fsck", "Check every copy of every file, and repair damage from intact copies"),
		b.fsck,
		rest.GivesOutputThen[backups.Report](),
	)
	rest.Register(a, rest.Post("/v1/cluster/rotate-root", "rotateRoot",
		"Replace the root key for secrets and identities, and re-encrypt secrets"), rotateRoot)
}

// admitAdmin also waits until the node has the cluster's current records.
func admitAdmin(ctx context.Context, action string) (*pipeline.Client, error) {
	c := rest.Client(ctx)
	return c, cmp.Or(c.Ledger.RequireAdmin(c.Caller, action), c.Registry.Policies.AwaitFresh(ctx))
}

func logFailure(c *pipeline.Client, what string, err error) error {
	if err != nil && !errors.Is(err, context.Canceled) {
		c.Log.Error(what+" failed", "requestId", c.RequestID, "error", err)
	}
	return err
}

func (b backupRoutes) take(_ context.Context, in *struct {
	Jurisdiction []string `query:"jurisdiction,explode" doc:"Include only the files and logs that are bound to this jurisdiction. The value none selects those that are not bound to any. The parameter may be repeated"`
	Partial      bool     `query:"partial" doc:"Leave out the sandboxes whose files no node can supply"`
}) (*rest.Streamed, error) {
	only := in.Jurisdiction
	return rest.Stream(func(ctx context.Context, x *rest.Exchange) error {
		c, err := admitAdmin(ctx, "cluster.backup")
		if err != nil {
			return err
		}
		if err := checkJurisdictions(only, c.Registry.Members.Nodes()); err != nil {
			return err
		}
		// The event comes first, since a backup that is cut short has still given files away.
		c.Ledger.RecordAdmin(c.Caller, sandbox.DefaultNamespace, "cluster.backup", strings.Join(only, ","))
		wanted := func(jurisdiction string) bool {
			return len(only) == 0 || slices.Contains(only, cmp.Or(jurisdiction, NoJurisdiction))
		}
		_, err = b.backups.Take(ctx, wanted, in.Partial, op.WriterFunc(func(data []byte) error {
			if !x.Started() {
				x.StartUnbuffered(rest.BytesType)
			}
			return x.SendNow(data)
		}))
		return logFailure(c, "a backup", err)
	})
}

func checkJurisdictions(wanted []string, nodes map[string]placement.Node) error {
	known := []string{NoJurisdiction}
	for _, n := range nodes {
		known = append(known, n.Jurisdiction)
	}
	for _, jurisdiction := range wanted {
		if jurisdiction == "" || !slices.Contains(known, jurisdiction) {
			return sandbox.Invalid.Errorf(
				`no node is in jurisdiction %.80q; "sandbar cluster" lists them, and %q is for what is bound to none`,
				jurisdiction, NoJurisdiction)
		}
	}
	return nil
}

func (b backupRoutes) restore(_ context.Context, in *struct {
	Partial bool `query:"partial" doc:"Leave out the data that is bound to a jurisdiction with no node, and the secrets that no key can decrypt"`
}) (*rest.Streamed, error) {
	return rest.Stream(func(ctx context.Context, x *rest.Exchange) error {
		c, err := admitAdmin(ctx, "cluster.restore")
		if err != nil {
			return err
		}
		summary, err := b.backups.Restore(ctx, x, in.Partial)
		if err != nil {
			return logFailure(c, "a restore", err)
		}
		c.Ledger.RecordAdmin(c.Caller, sandbox.DefaultNamespace, "cluster.restore", summary.Cluster)
		return x.SendJSON(summary)
	})
}

func (b backupRoutes) fsck(context.Context, *struct{}) (*rest.Streamed, error) {
	return rest.RunJob(func(ctx context.Context, progress rest.Progress) (report backups.Report, _ error) {
		c, err := admitAdmin(ctx, "cluster.fsck")
		if err != nil {
			return report, err
		}
		if err := progress.Started(); err != nil {
			return report, err
		}
		report, err = b.backups.Check(ctx)
		if err == nil {
			c.Ledger.RecordAdmin(c.Caller, sandbox.DefaultNamespace, "cluster.fsck", "")
		}
		return report, logFailure(c, "a check", err)
	})
}

// Rotated counts the secrets that were sealed under the new root.
type Rotated struct {
	Secrets int `json:"secrets"`
}

func rotateRoot(ctx context.Context, _ *struct{}) (*rest.JSON[Rotated], error) {
	var rotated Rotated
	err := asAdmin(ctx, "cluster.rotate", "", func(c *pipeline.Client) (err error) {
		rotated.Secrets, err = c.Gate.Rotate(ctx)
		return err
	})
	return rest.Answer(rotated, err)
}
