package rest

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/backup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/backups"
)

const octets = "application/octet-stream"

// Rotated says what a new root has sealed.
type Rotated struct {
	Secrets int `json:"secrets"`
}

func (d *door) backupRoutes() {
	const path = "/v1/cluster/backup"
	register(
		d,
		route{"GET", path, "takeBackup", "Download every sandbox, setting and log, while the cluster serves"},
		d.backup,
		gives(binary(octets)),
	)
	register(
		d,
		route{
			"PUT",
			path,
			"restoreBackup",
			"Fill an empty cluster from a backup, or from several that follow each other. " +
				"It stops at any damage, and must then be repeated with an intact copy",
		},
		d.restore,
		gives(content[backup.Summary](d, "application/json")),
	)
	d.takes(path, octets)
	register(
		d,
		route{"POST", "/v1/cluster/fsck", "fsck", "Read every copy of every file, and repair what another copy allows"},
		func(context.Context, *struct{}) (*huma.StreamResponse, error) {
			return logged(func(ctx context.Context, started func() error, _ func(sandbox.Output) error) (any, error) {
				return d.Fsck(ctx, caller(ctx), started)
			})
		},
		streams[backups.Report](d),
	)
	register(
		d,
		route{
			"POST",
			"/v1/cluster/rotate-root",
			"rotateRoot",
			"Make a new root for secrets and identities, and seal every secret under it",
		},
		func(ctx context.Context, _ *struct{}) (*answer[Rotated], error) {
			secrets, err := d.RotateRoot(ctx, caller(ctx))
			return answering(Rotated{secrets}, err)
		},
	)
}

func (d *door) backup(_ context.Context, in *struct {
	Jurisdiction []string `query:"jurisdiction,explode" doc:"Only the files and logs that are bound to it; none for those that are not bound. May be repeated"`
	Partial      bool     `query:"partial" doc:"Leave out the sandboxes whose files no node can give"`
}) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		return d.Backup(x.ctx, caller(x.ctx), in.Jurisdiction, in.Partial, flushing{x})
	})
}

// flushing starts its answer at the first write.
type flushing struct{ *exchange }

func (f flushing) Write(p []byte) (int, error) {
	if !f.started {
		f.w.Header().Set("X-Accel-Buffering", "no")
		f.start(http.StatusOK, octets)
	}
	n, err := f.exchange.Write(p)
	if err == nil && f.control.Flush() != nil {
		err = context.Canceled
	}
	return n, err
}

func (d *door) restore(_ context.Context, in *struct {
	Partial bool `query:"partial" doc:"Leave out what is bound to a jurisdiction that has no node, and secrets that no key opens"`
}) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		summary, err := d.Restore(x.ctx, caller(x.ctx), x, in.Partial)
		if err != nil {
			return err
		}
		x.start(http.StatusOK, "application/json")
		return encode(x, summary)
	})
}
