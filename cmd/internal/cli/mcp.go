package cli

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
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
	cmd.RunE = withClient(func(ctx context.Context, c client.Client, _ []string) error {
		path := "/v1/mcp?sandbox=" + url.QueryEscape(*name)
		// It takes no GET, and says first if it would refuse the token or the sandbox.
		if err := c.JSON(ctx, "GET", path, nil, nil); err != nil && !errors.Is(err, sandbox.Internal) {
			return err
		}
		self := &mcp.Implementation{Name: "sandbar", Version: sandbox.Release()}
		node := &mcp.StreamableClientTransport{
			Endpoint:             c.URL + path,
			HTTPClient:           &http.Client{Transport: bearer(c.Token)},
			DisableStandaloneSSE: true,
		}
		// Each call has a session of its own, so that a node's restart costs only that call.
		connect := func(ctx context.Context) (*mcp.ClientSession, error) {
			return mcp.NewClient(self, nil).Connect(ctx, node, nil)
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

// A bearer adds its token to requests.
type bearer string

func (token bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(r)
}
