package cli

import (
	"context"
	"errors"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve one sandbox's tools to an MCP client, over standard input and output",
		Long: `Serve one sandbox's tools to an MCP client, over standard input and output.

The sandbox is the one that --sandbox names, or else the one that the token is for.`,
		Example: "  sandbar mcp --sandbox user-123",
		Args:    cobra.NoArgs,
	}
	name := cmd.Flags().String("sandbox", "", "the sandbox that every tool acts on")
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
		// MCP is a protocol of its own, so its endpoint is not in the OpenAPI document.
		r := httpapi.Request{Method: "GET", Path: "/v1/mcp"}.WithQuery("sandbox", *name)
		// The endpoint refuses every GET with a bare status, but it first checks the token and the sandbox. So a GET
		// finds those two mistakes now, when the user can see the message.
		err := node.Call(ctx, r, nil)
		if _, isBareStatus := errors.AsType[*httpapi.StatusError](err); err != nil && !isBareStatus {
			return err
		}
		self := &mcp.Implementation{Name: "sandbar", Version: sandbox.Release()}
		transport := &mcp.StreamableClientTransport{
			Endpoint:             node.URL + r.Target(),
			HTTPClient:           &http.Client{Transport: bearer(node.Token)},
			DisableStandaloneSSE: true,
		}
		// Each call has a session of its own, so that a node's restart costs only that call.
		connect := func(ctx context.Context) (*mcp.ClientSession, error) {
			return mcp.NewClient(self, nil).Connect(ctx, transport, nil)
		}
		first, err := connect(ctx)
		if err != nil {
			return err
		}
		defer first.Close()
		server := mcp.NewServer(self, &mcp.ServerOptions{Instructions: first.InitializeResult().Instructions})
		for tool, err := range first.Tools(ctx, nil) {
			if err != nil {
				return err
			}
			server.AddTool(tool, func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				session, err := connect(ctx)
				if err != nil {
					return nil, err
				}
				defer session.Close()
				return session.CallTool(
					ctx,
					&mcp.CallToolParams{Name: call.Params.Name, Arguments: call.Params.Arguments},
				)
			})
		}
		if err := server.Run(ctx, &mcp.StdioTransport{}); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return cmd
}

// A bearer is an http.RoundTripper that adds a token to each request.
type bearer string

func (token bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(r)
}
