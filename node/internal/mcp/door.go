// Package mcp is the door for clients of the Model Context Protocol. Its tools act on one sandbox,
// which the URL or the token names.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/jsonlimit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pace"
	"github.com/sandbar-edge/sandbar/node/internal/service"
)

const path = "/v1/mcp"

const instructions = "These tools work in one Linux sandbox, which is this user's own. " +
	"Files in /workspace, variables and installed packages stay between calls. " +
	"It reaches only the hosts that its operator allows."

// A session is one request's way to its sandbox.
type session struct {
	*service.Service
	caller service.Caller
	name   string
	// request ends when the client leaves.
	request context.Context
}

type sessionKey struct{}

// Door serves its one path, and passes the others on. It keeps nothing between requests, so any
// node may have each.
func Door(s *service.Service, refuse func(http.ResponseWriter, error), next http.Handler) http.Handler {
	server := sync.OnceValue(func() *mcp.Server {
		server := mcp.NewServer(
			&mcp.Implementation{Name: "sandbar", Version: "1"},
			&mcp.ServerOptions{Instructions: instructions},
		)
		addTools(server, s.Languages)
		return server
	})
	// A page that rebinds a name to this node has no token, and a proxy on this host gives other names.
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server {
		return server()
	}, &mcp.StreamableHTTPOptions{
		Stateless: true, DisableLocalhostProtection: true, MaxRequestBodyBytes: sandbox.MaxRunBytes,
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		issuer := s.Tokens.Issuer()
		if r.URL.Path == metadataPath && issuer != "" {
			serveMetadata(w, r, issuer)
			return
		}
		if r.URL.Path != path {
			next.ServeHTTP(w, r)
			return
		}
		w = pace.Keep(w, r)
		bound, err := bind(s, r)
		var size int64
		if err == nil {
			size, err = pace.Weigh(w, r, sandbox.MaxRunBytes)
		}
		var unreadable error
		serve := func() {
			if r.Body, unreadable = jsonlimit.Read(r.Body); unreadable == nil {
				handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), sessionKey{}, bound)))
			}
		}
		if err == nil {
			err = s.Holding(bound.caller, size, serve)
		}
		if err == nil {
			err = unreadable
		}
		if errors.Is(err, sandbox.Unauthorized) && issuer != "" {
			pointToMetadata(w, r)
		}
		if err != nil {
			refuse(w, err)
		}
	})
}

func bind(s *service.Service, r *http.Request) (*session, error) {
	principal, err := s.Tokens.Authenticate(r.Context(), auth.Bearer(r.Header))
	if err != nil {
		return nil, err
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	name := cmp.Or(query.Get("sandbox"), principal.Sandbox)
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
	if principal.Sandbox != "" && principal.Sandbox != name {
		return nil, sandbox.Forbidden.Errorf("the token reaches only sandbox %q", principal.Sandbox)
	}
	return &session{s, service.CallerOf(principal, r), name, r.Context()}, sandbox.CheckName(name)
}

func (s *session) do(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	ctx, release := sandbox.Within(ctx, s.request)
	defer release()
	r.Key.Name = s.name
	return s.Do(ctx, s.caller, r, body, emit)
}

// tool adds one whose failures the model can read.
func tool[In any](server *mcp.Server, t *mcp.Tool, use func(context.Context, *session, In, *answer) error) {
	t.Description = strings.Join(strings.Fields(t.Description), " ")
	mcp.AddTool(
		server,
		t,
		func(ctx context.Context, call *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
			if token, beats := call.Params.GetProgressToken(), 0.0; token != nil {
				_, stop := pace.Beating(ctx, func(struct{}) error {
					beats++
					return call.Session.NotifyProgress(
						ctx,
						&mcp.ProgressNotificationParams{ProgressToken: token, Progress: beats},
					)
				}, struct{}{})
				defer stop()
			}
			var a answer
			if err := use(ctx, ctx.Value(sessionKey{}).(*session), in, &a); err != nil {
				a.fail(sandbox.Public(err).Detail)
			}
			return a.result(), nil, nil
		},
	)
}
