//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package lab

import (
	"context"
	"io"
	"net/http"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// A Client lets benchmarks and fault tests call one node by method and path. It never repeats a request. A failed
// response comes back as a *sandbox.Error.
type Client struct{ URL, Token string }

// pool keeps enough idle connections that a benchmark's concurrent callers do not measure TCP handshakes.
var pool = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 1024}}

// CloseIdleConnections closes the connections that Clients keep for reuse.
func CloseIdleConnections() { pool.CloseIdleConnections() }

// SandboxPath returns the path of a sandbox in the API.
func SandboxPath(name string) string { return httpapi.GetSandbox(name).Path }

// FilePath returns the path and query of a sandbox's route that takes the path of a file, such as "files" or "dir".
func FilePath(name, route, file string) string {
	return httpapi.Request{Path: SandboxPath(name) + "/" + route}.WithQuery("path", file).Target()
}

func (c Client) node() httpapi.Node {
	return httpapi.Node{URL: c.URL, Token: c.Token, HTTPClient: pool}
}

// Send makes a request. The headers are pairs of a name and a value.
func (c Client) Send(
	ctx context.Context,
	method, path string,
	body io.Reader,
	headers ...string,
) (*http.Response, error) {
	r := httpapi.Request{Method: method, Path: path, Body: body}
	for i := 0; i < len(headers); i += 2 {
		r = r.WithHeader(headers[i], headers[i+1])
	}
	response, err := c.node().Send(ctx, r)
	return response, asSandboxError(err)
}

// JSON sends body as JSON, and decodes the response into result. Either may be nil.
func (c Client) JSON(ctx context.Context, method, path string, body, result any) error {
	return asSandboxError(c.node().Call(ctx, httpapi.Request{Method: method, Path: path, JSON: body}, result))
}

// Socket opens a WebSocket.
func (c Client) Socket(ctx context.Context, path string) (*websocket.Conn, error) {
	socket, err := c.node().Dial(ctx, httpapi.Request{Method: "GET", Path: path})
	return socket, asSandboxError(err)
}

func asSandboxError(err error) error {
	switch err := err.(type) {
	case *httpapi.Problem:
		return &sandbox.Error{Code: sandbox.Code(err.Code), Detail: err.Detail}
	case *httpapi.StatusError:
		return sandbox.Internal.Errorf("%v", err)
	}
	return err
}
