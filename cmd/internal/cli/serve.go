package cli

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
	"github.com/sandbar-edge/sandbar/node"
)

const defaultListen = "127.0.0.1:7070"

// nodeFlags are the settings that dev and node share.
type nodeFlags struct {
	node.Config
	memoryMB  int64
	logLevel  string
	logFormat string
}

func (f *nodeFlags) add(cmd *cobra.Command, logLevel, logFormat string) {
	flags := cmd.Flags()
	flags.StringVar(&f.Listen, "listen", defaultListen, "address of the API")
	flags.StringVar(&f.DataDir, "data", "", "directory for the node's data")
	flags.BoolVar(&f.AllowNoJail, "insecure-no-jail", false, "start even if workers cannot be jailed on this host")
	flags.Int64Var(&f.memoryMB, "memory-limit-mb", 0, "memory above which idle sandboxes sleep early (default 80% of the machine's)")
	flags.StringVar(&f.logLevel, "log-level", logLevel, "debug, info, warn or error")
	flags.StringVar(&f.logFormat, "log-format", logFormat, "json or text")
}

// serve runs a node until ctx ends.
func (f *nodeFlags) serve(ctx context.Context, ready func(*node.Node) error) error {
	var level slog.Level
	if err := level.UnmarshalText([]byte(f.logLevel)); err != nil {
		return fmt.Errorf("--log-level is %q; use debug, info, warn or error", f.logLevel)
	}
	switch options := (&slog.HandlerOptions{Level: level}); f.logFormat {
	case "json":
		f.Log = slog.New(slog.NewJSONHandler(os.Stderr, options))
	case "text":
		f.Log = slog.New(slog.NewTextHandler(os.Stderr, options))
	default:
		return fmt.Errorf("--log-format is %q; use json or text", f.logFormat)
	}
	if f.MemoryLimit = f.memoryMB << 20; f.memoryMB < 0 {
		return errors.New("--memory-limit-mb cannot be negative")
	}
	n, err := node.Start(ctx, f.Config)
	if err != nil {
		return err
	}
	if n.Jail() == "none" {
		f.Log.Error("WORKERS ARE NOT JAILED: code that breaks out of V8 gets this user's files and network. Run only code that you trust")
	}
	if err = ready(n); err == nil {
		<-ctx.Done()
		f.Log.Info("shutting down")
	}
	return errors.Join(err, n.Close())
}

func nodeCommand() *cobra.Command {
	var f nodeFlags
	cmd := &cobra.Command{
		Use:     "node",
		Short:   "Run a production node",
		Long:    "Run a production node, as a cluster of one. SANDBAR_TOKEN sets the admin token.\nRestarting with the same flags is safe.",
		Example: "  sandbar node --name fra-1 --region fra --data /var/lib/sandbar --bootstrap",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.AdminToken = strings.TrimSpace(os.Getenv("SANDBAR_TOKEN")); f.AdminToken == "" {
				return errors.New("set SANDBAR_TOKEN to a long random secret; it is the admin token")
			}
			return f.serve(cmd.Context(), func(*node.Node) error { return nil })
		},
	}
	f.add(cmd, "info", "json")
	cmd.Flags().StringVar(&f.Name, "name", "", "the node's name, which its data directory keeps")
	cmd.Flags().StringVar(&f.Region, "region", "", "where the node is")
	cmd.Flags().StringVar(&f.Jurisdiction, "jurisdiction", "", "whose law its disk is under")
	cmd.Flags().StringVar(&f.PeerAddress, "peer-listen", "127.0.0.1:7071", "the node's address in its cluster; a cluster of one does not open it")
	cmd.Flags().BoolVar(&f.Bootstrap, "bootstrap", false, "found a cluster if the data directory holds none")
	for _, name := range []string{"name", "region", "data"} {
		cmd.MarkFlagRequired(name)
	}
	return cmd
}

func devCommand() *cobra.Command {
	f := nodeFlags{Config: node.Config{Name: "dev-1", Region: "local", PeerAddress: "127.0.0.1:7071", Bootstrap: true}}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a local node with no configuration",
		Long: `Run a local node with no configuration. The other commands then find it.

Its data is in ~/.local/share/sandbar/dev unless --data says otherwise. Its admin
token is SANDBAR_TOKEN, or else one that it makes and keeps with the data.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if f.DataDir, err = devDataDir(f.DataDir); err != nil {
				return err
			}
			shown := "$SANDBAR_TOKEN"
			if f.AdminToken = strings.TrimSpace(os.Getenv("SANDBAR_TOKEN")); f.AdminToken == "" {
				if f.AdminToken, err = devToken(f.DataDir); err != nil {
					return err
				}
				shown = f.AdminToken
			}
			f.AllowNoJail = true
			return f.serve(cmd.Context(), func(n *node.Node) error {
				c := client.Client{URL: localURL(n.Addr()), Token: f.AdminToken}
				if err := saveDevFile(c); err != nil {
					f.Log.Warn("the other commands will need SANDBAR_URL and SANDBAR_TOKEN", "error", err)
				}
				_, err := fmt.Printf(banner, c.URL, n.Jail(), f.DataDir, shown, os.Args[0])
				return err
			})
		},
	}
	f.add(cmd, "warn", "text")
	return cmd
}

const banner = `Sandbar is ready at %[1]s

  Tiers  isolate (JavaScript and TypeScript; jail: %[2]s)
  Data   %[3]s
  API    %[1]s/v1/openapi.json

Try either of these:

  curl -H "Authorization: Bearer %[4]s" -d '{"code": "6 * 7"}' %[1]s/v1/sandboxes/user-123/run
  %[5]s run user-123 '6 * 7'

`

func devDataDir(given string) (string, error) {
	if given != "" {
		return filepath.Abs(given)
	}
	if data := os.Getenv("XDG_DATA_HOME"); data != "" {
		return filepath.Join(data, "sandbar", "dev"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; give a directory with --data", err)
	}
	return filepath.Join(home, ".local", "share", "sandbar", "dev"), nil
}

func devToken(dir string) (string, error) {
	path := filepath.Join(dir, "admin-token")
	data, err := os.ReadFile(path)
	if token := strings.TrimSpace(string(data)); token != "" || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	token := "sbt_" + strings.ToLower(rand.Text())
	return token, writePrivate(path, []byte(token+"\n"))
}

func saveDevFile(c client.Client) error {
	path, err := devFile()
	if err != nil {
		return err
	}
	data, _ := json.Marshal(c)
	return writePrivate(path, data)
}

func writePrivate(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func localURL(address net.Addr) string {
	if tcp := address.(*net.TCPAddr); tcp.IP.IsUnspecified() {
		return fmt.Sprintf("http://127.0.0.1:%d", tcp.Port)
	}
	return "http://" + address.String()
}
