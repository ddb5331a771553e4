// Package mcp is the door for clients of the Model Context Protocol. Its tools act on one sandbox,
// which the URL or the token names.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/httplimit"
	"github.com/sandbar-edge/sandbar/node/internal/door/jsonlimit"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

const path = "/v1/mcp"

const instructions = "These tools work in one Linux sandbox, which is this user's own. " +
	"Files in /workspace, variables and installed packages stay between calls. " +
	"It reaches only the hosts that its operator allows."

// A session connects the tools to the sandbox, for one HTTP request.
type session struct {
	client *pipeline.Client
	target op.Target
	// request ends when the client leaves.
	request context.Context
}

type sessionKey struct{}

// Door serves its one path, and passes the others on. It keeps nothing between requests, so each request may go to
// any node.
func Door(p *pipeline.Pipeline) func(next http.Handler) http.Handler {
	server := sync.OnceValue(func() *mcp.Server {
		server := mcp.NewServer(
			&mcp.Implementation{Name: "sandbar", Version: "1"},
			&mcp.ServerOptions{Instructions: instructions},
		)
		addTools(server, p.Host.Languages)
		return server
	})
	// The library's protection against DNS rebinding is off. A page that rebinds a name to this node has no token, and
	// the protection would refuse every request that comes through a proxy on this host.
	options := &mcp.StreamableHTTPOptions{
		Stateless:                  true,
		DisableLocalhostProtection: true,
		MaxRequestBodyBytes:        sandbox.MaxRunBytes,
	}
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server() }, options)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch issuer := p.Tokens.Issuer(); {
			case r.URL.Path == metadataPath && issuer != "":
				serveMetadata(w, r, issuer)
			case r.URL.Path != path:
				next.ServeHTTP(w, r)
			default:
				w = httplimit.WithDeadlines(w, r)
				err := serve(p, handler, w, r)
				if errors.Is(err, sandbox.Unauthorized) && issuer != "" {
					pointToMetadata(w, r)
				}
				if err != nil {
					rest.WriteProblem(w, err)
				}
			}
		})
	}
}

func serve(p *pipeline.Pipeline, handler http.Handler, w http.ResponseWriter, r *http.Request) error {
	s, err := bind(p, r)
	if err != nil {
		return err
	}
	size, err := httplimit.LimitBody(w, r, sandbox.MaxRunBytes)
	if err != nil {
		return err
	}
	return s.client.HoldBody(size, func() (err error) {
		r.Body, err = jsonlimit.Read(r.Body)
		if err == nil {
			handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), sessionKey{}, s)))
		}
		return err
	})
}

// bind authenticates a request, and finds the sandbox that its URL or its token names.
func bind(p *pipeline.Pipeline, r *http.Request) (*session, error) {
	caller, err := p.Tokens.Identify(r, auth.Bearer(r.Header))
	if err != nil {
		return nil, err
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	name := cmp.Or(query.Get("sandbox"), caller.Sandbox)
	query.Del("sandbox")
	if err != nil || len(query) > 0 {
		return nil, sandbox.Invalid.Errorf("the query takes only sandbox, percent-encoded")
	}
	if name == "" {
		return nil, sandbox.Invalid.Errorf(
			`name a sandbox, as in %s?sandbox=user-123 or "sandbar mcp --sandbox user-123", or use a token for one`,
			path,
		)
	}
	if caller.Sandbox != "" && caller.Sandbox != name {
		return nil, sandbox.Forbidden.Errorf("the token reaches only sandbox %q", caller.Sandbox)
	}
	client := p.As(caller)
	return &session{client, client.At(name), r.Context()}, sandbox.CheckName(name)
}

// tool adds a tool. Its failures become text that the model can read.
func tool[In any](server *mcp.Server, t *mcp.Tool, use func(context.Context, *session, In, *answer) error) {
	t.Description = strings.Join(strings.Fields(t.Description), " ")
	handle := func(ctx context.Context, call *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		stop := reportProgress(ctx, call)
		defer stop()
		s := ctx.Value(sessionKey{}).(*session)
		ctx, release := sandbox.Within(ctx, s.request)
		defer release()
		var a answer
		if err := use(ctx, s, in, &a); err != nil {
			a.fail(sandbox.Public(err).Detail)
		}
		return a.result(), nil, nil
	}
	mcp.AddTool(server, t, handle)
}

// reportProgress sends heartbeats as progress notifications, if the client has asked for progress.
func reportProgress(ctx context.Context, call *mcp.CallToolRequest) (stop func()) {
	token := call.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	var beats float64
	notify := func(struct{}) error {
		beats++
		return call.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: beats})
	}
	_, stop = httplimit.WithHeartbeats(ctx, notify, struct{}{})
	return stop
}
