//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

type exposedPort struct {
	Port   int
	Public bool
	URL    string
}

func portsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ports SANDBOX [[LOCAL:]PORT]...",
		Short: "Forward ports of a sandbox to this machine, or give them preview URLs",
		Long: `Forward TCP ports of a sandbox to this machine's loopback, until interrupted.
With --expose, give them preview URLs instead. With no port, list those.`,
		Example:           "  sandbar ports user-123 5432 8080:3000\n  sandbar ports user-123 --expose 3000",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	flags := cmd.Flags()
	expose := flags.Bool("expose", false, "give the ports preview URLs, and print those")
	unexpose := flags.Bool("unexpose", false, "take their preview URLs away")
	public := flags.Bool("public", false, "like --expose, and the URLs need no token")
	cmd.MarkFlagsMutuallyExclusive("expose", "unexpose")
	cmd.MarkFlagsMutuallyExclusive("public", "unexpose")
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		previews := *expose || *public || *unexpose
		switch {
		case len(args) == 1 && previews:
			return errors.New("give a port after the sandbox's name")
		case len(args) == 1:
			return callAndPrint(
				ctx,
				node,
				httpapi.ListPorts(args[0]),
				*asJSON,
				func(all struct{ Ports []exposedPort }) error {
					return table("PORT PUBLIC URL", all.Ports, func(p exposedPort) []any {
						return []any{p.Port, p.Public, p.URL}
					})
				},
			)
		case !previews:
			return forwardAll(ctx, node, args[0], args[1:])
		}
		for _, text := range args[1:] {
			port, err := parsePort(text)
			if err != nil {
				return err
			}
			if *unexpose {
				err = node.Call(ctx, httpapi.UnexposePort(args[0], port), nil)
			} else {
				r := httpapi.ExposePort(args[0], port, map[string]bool{"public": *public})
				err = callAndPrint(ctx, node, r, *asJSON, showPreviewURL)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return cmd
}

func showPreviewURL(p exposedPort) error {
	_, err := fmt.Println(p.URL)
	return err
}

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("%q is not a port", text)
	}
	return int(port), nil
}

func forwardAll(ctx context.Context, node httpapi.Node, name string, pairs []string) error {
	if err := node.Call(ctx, httpapi.GetSandbox(name), nil); err != nil {
		return err
	}
	var all errgroup.Group
	for _, pair := range pairs {
		local, port, two := strings.Cut(pair, ":")
		if !two {
			port = local
		}
		_, localErr := parsePort(local)
		number, portErr := parsePort(port)
		if err := errors.Join(localErr, portErr); err != nil {
			return err
		}
		listener, err := net.Listen("tcp", "127.0.0.1:"+local)
		if err != nil {
			return fmt.Errorf("%w; choose another with LOCAL:%s", err, port)
		}
		context.AfterFunc(ctx, func() { listener.Close() })
		fmt.Printf("%s leads to port %s of %s.\n", listener.Addr(), port, Printable(name))
		all.Go(func() error {
			for {
				conn, err := listener.Accept()
				if ctx.Err() != nil {
					return nil
				}
				if err != nil {
					return err
				}
				go forward(ctx, node, httpapi.Tunnel(name, number), conn)
			}
		})
	}
	return all.Wait()
}

func forward(ctx context.Context, node httpapi.Node, tunnel httpapi.Request, conn net.Conn) {
	defer conn.Close()
	socket, err := node.Dial(ctx, tunnel)
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbar:", Printable(err.Error()))
		return
	}
	defer socket.CloseNow()
	remote := websocket.NetConn(ctx, socket, websocket.MessageBinary)
	go func() {
		// An empty text message tells the node that the local side has finished writing.
		if _, err := io.Copy(remote, conn); err != nil || socket.Write(ctx, websocket.MessageText, nil) != nil {
			socket.CloseNow()
		}
	}()
	io.Copy(conn, remote)
}
