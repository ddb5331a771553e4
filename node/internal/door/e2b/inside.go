package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"strings"

	"connectrpc.com/connect"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/jsonlimit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const trafficHeader = "E2B-Traffic-Access-Token"

// A visit is a call to the API that an E2B sandbox serves from inside: its files, processes and interpreters.
type visit struct {
	*call
	box  box
	user string
}

// admit accepts the sandbox's access token. If traffic is set, it also accepts the sandbox's traffic token.
func (d *Door) admit(w http.ResponseWriter, r *http.Request, traffic bool) (*visit, error) {
	text := r.Header.Get("X-Access-Token")
	use := forEnvd
	if text == "" && traffic {
		text = r.Header.Get(trafficHeader)
		use = forTraffic
	} else if text == "" && r.URL.Query().Has("signature") {
		return nil, unsupported("signed file URLs, which do not say whose they are")
	}
	principal, ticket, err := d.pipeline.Tokens.RedeemFor(r.Context(), use, text)
	if err != nil {
		return nil, err
	}
	if id := r.Header.Get("E2b-Sandbox-Id"); id != "" && id != ticket.Key.Name {
		return nil, sandbox.Unauthorized.Errorf("the access token is another sandbox's")
	}
	user, _, _ := r.BasicAuth()
	v := &visit{
		call: d.newCall(auth.CallerOf(principal, r), w, r),
		user: cmp.Or(user, r.URL.Query().Get("username"), "user"),
	}
	v.box, err = v.running(ticket.Key.Name, r.URL.Path != "/health")
	if err == nil && v.box.ID != ticket.Pass.SandboxID {
		err = gone(ticket.Key.Name)
	}
	return v, err
}

// inside adds a route of a sandbox's own. Unless limit is 0, its body is read whole.
func (d *Door) inside(pattern string, traffic bool, limit int64, handle func(*visit) error) {
	d.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		v, err := d.admit(w, r, traffic)
		if err == nil && limit == 0 {
			err = handle(v)
		} else if err == nil {
			err = v.holding(limit, func() error { return handle(v) })
		}
		switch {
		case err == nil:
		case strings.Contains(pattern, "."): // a procedure
			connect.NewErrorWriter(connect.WithCodec(plainJSON{})).Write(w, r, connectError(err))
		case errors.Is(err, sandbox.SandboxNotFound):
			reply(w, http.StatusBadGateway, problem{http.StatusBadGateway, err.Error()})
		default:
			refuse(w, err)
		}
	})
}

func (v *visit) target() op.Target { return v.at(v.box.Name) }

// absolute is a path as the client knows it.
func (v *visit) absolute(p string) string {
	home := cmp.Or(map[string]string{"root": "/root"}[v.user], "/home/"+v.user)
	if p == "~" || strings.HasPrefix(p, "~/") {
		return path.Join(home, p[1:])
	}
	if path.IsAbs(p) {
		return path.Clean(p)
	}
	return path.Join(home, p)
}

// ours is a client's path as Sandbar knows it, with the home directory replaced by /workspace. Such a path needs no VM.
func (v *visit) ours(p string) string { return rebase(v.absolute(p), sandbox.Home, sandbox.Root) }

func rebase(p, from, to string) string {
	if sandbox.Below(from, p) {
		return to + p[len(from):]
	}
	return p
}

// plainJSON lets structs stand for the messages, since all of E2B's clients send JSON.
type plainJSON struct{}

func (plainJSON) Name() string                  { return "json" }
func (plainJSON) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

func (plainJSON) Unmarshal(data []byte, v any) error {
	if err := jsonlimit.Check(data); err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}

// A message is an answer.
type message = map[string]any

const maxMessageBytes = 16 << 20

type visitKey struct{}

var procedureOptions = []connect.HandlerOption{
	connect.WithCodec(plainJSON{}),
	connect.WithReadMaxBytes(maxMessageBytes),
	connect.WithCompression("gzip", nil, nil),
}

func (d *Door) procedure(name string, handler http.Handler) {
	d.inside("POST "+name, false, maxMessageBytes, func(v *visit) error {
		handler.ServeHTTP(v.w, v.r.WithContext(context.WithValue(v.ctx, visitKey{}, v)))
		return nil
	})
}

// visitOf also gives the visit the call's deadline.
func visitOf(ctx context.Context) *visit {
	v := ctx.Value(visitKey{}).(*visit)
	v.ctx = ctx
	return v
}

func unary[In any](d *Door, name string, handle func(*visit, *In) (message, error)) {
	d.procedure(name, connect.NewUnaryHandlerSimple(name, func(ctx context.Context, in *In) (*message, error) {
		out, err := handle(visitOf(ctx), in)
		if out == nil {
			out = message{}
		}
		return &out, connectError(err)
	}, procedureOptions...))
}

func streaming[In any](d *Door, name string, handle func(v *visit, in *In, send func(message) error) error) {
	d.procedure(
		name,
		connect.NewServerStreamHandlerSimple(
			name,
			func(ctx context.Context, in *In, out *connect.ServerStream[message]) error {
				err := handle(visitOf(ctx), in, func(m message) error { return out.Send(&m) })
				return connectError(cmp.Or(ctx.Err(), err))
			},
			procedureOptions...),
	)
}

var connectCodes = map[int]connect.Code{
	400: connect.CodeInvalidArgument,
	401: connect.CodeUnauthenticated,
	403: connect.CodePermissionDenied,
	404: connect.CodeNotFound,
	409: connect.CodeFailedPrecondition,
	413: connect.CodeResourceExhausted,
	429: connect.CodeResourceExhausted,
	507: connect.CodeResourceExhausted,
	502: connect.CodeUnavailable,
	503: connect.CodeUnavailable,
}

func connectError(err error) error {
	p := problemOf(err)
	code := cmp.Or(connectCodes[p.Code], connect.CodeInternal)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		code = connect.CodeDeadlineExceeded
		p.Message = "the time that the call gave has passed"
	case errors.Is(err, sandbox.SandboxNotFound):
		code = connect.CodeUnavailable
	case errors.Is(err, sandbox.FileExists):
		code = connect.CodeAlreadyExists
	}
	return connect.NewError(code, errors.New(p.Message))
}
