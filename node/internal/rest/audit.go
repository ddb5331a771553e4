package rest

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/pace"
	"github.com/sandbar-edge/sandbar/node/internal/service"
)

const jsonLines = "application/jsonl"

// InNamespace is the part of a request that may be about another than the token's.
type InNamespace struct {
	Namespace string `query:"namespace" doc:"For the admin token: another than default"`
}

func (d *door) auditRoutes() {
	register(d, route{"GET", "/v1/audit", "listAuditEvents", "List what was done, newest first"},
		func(ctx context.Context, in *struct {
			Paged
			InNamespace
			Sandbox string `query:"sandbox"`
		}) (*answer[audit.Page], error) {
			return answering(d.Events(ctx, caller(ctx), in.Namespace, in.Sandbox, in.Cursor, in.Limit))
		})
	register(
		d,
		route{"GET", "/v1/audit/export", "exportAuditEvents", "Export events as they are stored, oldest first"},
		d.export,
		gives(binary(jsonLines)),
	)
	register(d, route{"GET", "/v1/usage", "getNamespaceUsage", "Show what a namespace has used, on every node"},
		func(ctx context.Context, in *InNamespace) (*answer[service.Metered], error) {
			return answering(d.Metered(ctx, caller(ctx), in.Namespace, ""))
		})
}

func (d *door) export(_ context.Context, in *struct {
	InNamespace
	Sandbox string    `query:"sandbox"`
	Since   time.Time `query:"since" doc:"Only later events"`
	Follow  bool      `query:"follow" doc:"Go on with events as they come, and a blank line when none has for a while"`
}) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		ctx, release := sandbox.Within(x.ctx, d.closing)
		defer release()
		last := time.Now()
		return d.Export(
			ctx,
			caller(ctx),
			service.Extract{Namespace: in.Namespace, Sandbox: in.Sandbox, Since: in.Since, Follow: in.Follow},
			func(lines []byte) error {
				if !x.started {
					x.w.Header().Set("X-Accel-Buffering", "no")
					x.start(http.StatusOK, jsonLines)
				} else if len(lines) == 0 && time.Since(last) < pace.Heartbeat {
					return nil
				} else if len(lines) == 0 {
					lines = []byte("\n")
				}
				if _, err := x.Write(lines); err != nil {
					return err
				}
				last = time.Now()
				return x.control.Flush()
			},
		)
	})
}
