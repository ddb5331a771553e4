package reports

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/httplimit"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
	"github.com/sandbar-edge/sandbar/node/internal/route"
)

const (
	jsonLinesType = "application/jsonl"
	// followEvery is how often an export that follows the log asks every node for new events.
	followEvery = 500 * time.Millisecond
)

func listEvents(ctx context.Context, in *struct {
	rest.Paged
	InNamespace
	Sandbox string `query:"sandbox"`
}) (*rest.JSON[audit.Page], error) {
	c := rest.Client(ctx)
	key := sandbox.Key{Namespace: cmp.Or(in.Namespace, c.Namespace), Name: cmp.Or(in.Sandbox, c.Sandbox)}
	query, badCursor := audit.NewQuery(key.Namespace, key.Name, in.Cursor, in.Limit)
	if err := cmp.Or(mayRead(c.Caller, auth.Audit, key), badCursor, c.Registry.Policies.AwaitFresh(ctx)); err != nil {
		return nil, err
	}
	parts, missing := route.AskAll(ctx, c.Registry.Members, c.Log, queryEvents, query)
	page := audit.Merge(parts, in.Limit).Page()
	page.MissingNodes = missing
	return rest.Answer(page, nil)
}

// An ExportQuery says which events to export.
type ExportQuery struct {
	InNamespace
	Sandbox string    `query:"sandbox"`
	Since   time.Time `query:"since" doc:"Export only the events after this time"`
	Follow  bool      `query:"follow" doc:"Keep the response open, and send new events as they happen. A blank line is sent when there has been no event for a while"`
}

func serveExport(closing context.Context, in *ExportQuery) (*rest.Streamed, error) {
	return rest.Stream(func(ctx context.Context, x *rest.Exchange) error {
		ctx, release := sandbox.Within(ctx, closing)
		defer release()
		c := rest.Client(ctx)
		key := sandbox.Key{Namespace: cmp.Or(in.Namespace, c.Namespace), Name: cmp.Or(in.Sandbox, c.Sandbox)}
		if err := cmp.Or(mayRead(c.Caller, auth.Audit, key), c.Registry.Policies.AwaitFresh(ctx)); err != nil {
			return err
		}
		export := audit.NewExport(audit.Reading{Namespace: key.Namespace, Sandbox: key.Name})
		if in.Since.Year() > 1970 {
			export.Since = in.Since.UnixNano()
		} else if in.Follow {
			export.Since = time.Now().UnixNano()
		}
		return c.Admit(
			ctx,
			func(ctx context.Context) error { return exportRounds(ctx, c, export, in.Follow, lineSender(x)) },
		)
	})
}

// exportRounds asks every node again and again. After each round it calls send with whole lines, or with none.
func exportRounds(
	ctx context.Context,
	c *pipeline.Client,
	export *audit.Export,
	follow bool,
	send func([]byte) error,
) error {
	for {
		var lines bytes.Buffer
		answers, missing := route.AskAll(ctx, c.Registry.Members, c.Log, readEvents, export.Reading)
		more, _ := export.Write(&lines, slices.Concat(answers...))
		finished := !more && !follow
		if finished {
			export.End(&lines, missing)
		}
		if err := cmp.Or(context.Cause(ctx), send(lines.Bytes())); err != nil || finished {
			return err
		}
		if !more && !sandbox.Pause(ctx, followEvery) {
			return context.Cause(ctx)
		}
	}
}

// lineSender sends a blank line as a heartbeat when there have been no events for a while.
func lineSender(x *rest.Exchange) func(lines []byte) error {
	var lastSent time.Time
	return func(lines []byte) error {
		switch {
		case !x.Started():
			x.StartUnbuffered(jsonLinesType)
		case len(lines) > 0:
		case time.Since(lastSent) < httplimit.Heartbeat:
			return nil
		default:
			lines = []byte("\n")
		}
		lastSent = time.Now()
		return x.SendNow(lines)
	}
}
