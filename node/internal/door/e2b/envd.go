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

// An envdCall is a request to the envd API of one sandbox. Its user is the account in the guest that it acts as.
type envdCall struct {
	*call
	sandbox e2bSandbox
	user    string
}

// admit accepts the sandbox's access token. If traffic is set, it also accepts the sandbox's traffic token.
func (d *Door) admit(w http.ResponseWriter, r *http.Request, traffic bool) (*envdCall, error) {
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
	v := &envdCall{
		call: d.newCall(auth.CallerOf(principal, r), w, r),
		user: cmp.Or(user, r.URL.Query().Get("username"), "user"),
	}
	mayResume := r.URL.Path != "/health" // Asking whether a sandbox runs must not resume the sandbox.
	v.sandbox, err = v.running(ticket.Key.Name, mayResume)
	if err == nil && v.sandbox.ID != ticket.Pass.SandboxID {
		err = notFound(ticket.Key.Name)
	}
	return v, err
}

// streamedBody, as the limit of a route, says that the handler does not hold the body in memory.
const streamedBody = 0

// envd adds a route of the envd API. If traffic is set, the route also accepts the sandbox's traffic token.
func (d *Door) envd(pattern string, traffic bool, limit int64, handle func(*envdCall) error) {
	isProcedure := strings.Contains(pattern, ".") // Only Connect's paths have a dot, as in /process.Process/Start.
	serve := func(w http.ResponseWriter, r *http.Request) error {
		v, err := d.admit(w, r, traffic)
		if err != nil {
			return err
		}
		if limit == streamedBody {
			return handle(v)
		}
		return v.holdBody(limit, func() error { return handle(v) })
	}
	d.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		switch err := serve(w, r); {
		case err == nil:
		case isProcedure:
			connect.NewErrorWriter(connect.WithCodec(plainJSON{})).Write(w, r, connectError(err))
		default:
			refuseAsProxy(w, err)
		}
	})
}

func (v *envdCall) target() op.Target { return v.at(v.sandbox.Name) }

// absolute resolves a client's path against the user's home directory.
func (v *envdCall) absolute(p string) string {
	home := "/home/" + v.user
	if v.user == "root" {
		home = "/root"
	}
	if p == "~" || strings.HasPrefix(p, "~/") {
		return path.Join(home, p[1:])
	}
	if path.IsAbs(p) {
		return path.Clean(p)
	}
	return path.Join(home, p)
}

// sandbarPath is absolute, with the default user's home directory replaced by /workspace. The node serves a path
// under /workspace without starting a VM.
func (v *envdCall) sandbarPath(p string) string {
	return rebase(v.absolute(p), sandbox.Home, sandbox.Root)
}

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

// A message is a JSON object in an answer.
type message = map[string]any

const maxMessageBytes = 16 << 20

type envdCallKey struct{}

var procedureOptions = []connect.HandlerOption{
	connect.WithCodec(plainJSON{}),
	connect.WithReadMaxBytes(maxMessageBytes),
	connect.WithCompression("gzip", nil, nil),
}

func (d *Door) procedure(name string, handler http.Handler) {
	d.envd("POST "+name, false, maxMessageBytes, func(v *envdCall) error {
		handler.ServeHTTP(v.w, v.r.WithContext(context.WithValue(v.ctx, envdCallKey{}, v)))
		return nil
	})
}

// envdCallOf returns the call that a procedure serves. The call adopts ctx, which has the client's deadline.
func envdCallOf(ctx context.Context) *envdCall {
	v := ctx.Value(envdCallKey{}).(*envdCall)
	v.ctx = ctx
	return v
}

// unary adds a Connect procedure that has one answer.
func unary[In any](d *Door, name string, handle func(*envdCall, *In) (message, error)) {
	d.procedure(name, connect.NewUnaryHandlerSimple(name, func(ctx context.Context, in *In) (*message, error) {
		out, err := handle(envdCallOf(ctx), in)
		if out == nil {
			out = message{}
		}
		return &out, connectError(err)
	}, procedureOptions...))
}

// streaming adds a Connect procedure that has a stream of answers.
func streaming[In any](d *Door, name string, handle func(v *envdCall, in *In, send func(message) error) error) {
	serve := func(ctx context.Context, in *In, out *connect.ServerStream[message]) error {
		err := handle(envdCallOf(ctx), in, func(m message) error { return out.Send(&m) })
		return connectError(cmp.Or(ctx.Err(), err))
	}
	d.procedure(name, connect.NewServerStreamHandlerSimple(name, serve, procedureOptions...))
}

// connectCodes maps HTTP statuses to Connect's codes.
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
