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

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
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
	cmd.RunE = withClient(func(ctx context.Context, c client.Client, args []string) (err error) {
		path := client.Sandbox(args[0]) + "/ports"
		previews := *expose || *public || *unexpose
		switch {
		case len(args) == 1 && previews:
			return errors.New("give a port after the sandbox's name")
		case len(args) == 1:
			return request(ctx, c, "GET", path, nil, *asJSON, func(all struct{ Ports []exposedPort }) error {
				return table("PORT PUBLIC URL", all.Ports, func(p exposedPort) []any {
					return []any{p.Port, p.Public, p.URL}
				})
			})
		case !previews:
			return forwardAll(ctx, c, args[0], args[1:])
		}
		for _, port := range args[1:] {
			err = checkPort(port)
			if err == nil && *unexpose {
				err = c.JSON(ctx, "DELETE", path+"/"+port, nil, nil)
			} else if err == nil {
				err = request(
					ctx,
					c,
					"PUT",
					path+"/"+port,
					map[string]bool{"public": *public},
					*asJSON,
					func(p exposedPort) error {
						_, err := fmt.Println(p.URL)
						return err
					},
				)
			}
			if err != nil {
				break
			}
		}
		return err
	})
	return cmd
}

func checkPort(text string) error {
	if _, err := strconv.ParseUint(text, 10, 16); err != nil {
		return fmt.Errorf("%q is not a port", text)
	}
	return nil
}

func forwardAll(ctx context.Context, c client.Client, name string, pairs []string) error {
	if err := c.JSON(ctx, "GET", client.Sandbox(name), nil, nil); err != nil {
		return err
	}
	var all errgroup.Group
	for _, pair := range pairs {
		local, port, two := strings.Cut(pair, ":")
		if !two {
			port = local
		}
		if err := errors.Join(checkPort(local), checkPort(port)); err != nil {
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
				go forward(ctx, c, client.Sandbox(name)+"/ports/"+port+"/tunnel", conn)
			}
		})
	}
	return all.Wait()
}

func forward(ctx context.Context, c client.Client, path string, conn net.Conn) {
	defer conn.Close()
	socket, err := c.Socket(ctx, path)
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbar:", Printable(err.Error()))
		return
	}
	defer socket.CloseNow()
	remote := websocket.NetConn(ctx, socket, websocket.MessageBinary)
	go func() {
		if _, err := io.Copy(remote, conn); err != nil || socket.Write(ctx, websocket.MessageText, nil) != nil {
			socket.CloseNow()
		}
	}()
	io.Copy(conn, remote)
}
