package daemon

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/cli"
	"github.com/sandbar-edge/sandbar/cmd/internal/settings"
	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// A dev is the local cluster that "sandbar dev" runs. Each node has a directory of its own in dir.
type dev struct {
	nodeFlags
	dir        string
	nodes      int
	shownToken string
	setup      bool
	installer  *devSetup // nil unless setup is set
}

func devName(i int) string { return fmt.Sprint("dev-", i+1) }

func devCommand() *cobra.Command {
	var d dev
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a local cluster with no configuration",
		Long: `Run a local cluster with no configuration. The other commands then find it.

Its data is in ~/.local/share/sandbar/dev unless --data says otherwise. Its admin
token is SANDBAR_TOKEN, or else one that it makes and keeps with the data.`,
		Example: "  sandbar dev --nodes 3",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := d.load(cmd.Flags()); err != nil {
				return err
			}
			if err := d.prepare(cmd.Flags().Changed("nodes")); err != nil {
				return err
			}
			if d.setup && d.VMDriver != "none" {
				stop, err := d.startSetup(cmd.Context())
				if err != nil {
					return err
				}
				defer stop()
			}
			if d.nodes > 1 {
				return d.serveCluster(cmd)
			}
			d.Name = devName(0)
			d.Region = "local"
			d.DataDir = filepath.Join(d.dir, d.Name)
			d.Bootstrap = true
			d.AllowNoJail = true
			return d.serve(cmd.Context(), func(n *node.Node) error {
				return d.announce(cmd.Context(), localURL(n.Addr()), n.Jail(), "")
			})
		},
	}
	d.add(cmd.Flags(), "warn", "text")
	cmd.Flags().IntVar(
		&d.nodes,
		"nodes",
		1,
		"how many nodes to run, over three regions; by default as many as last time",
	)
	cmd.Flags().BoolVar(&d.setup, "setup", false, `also do what "sandbar setup" does, while the nodes serve isolates`)
	settings.Local(cmd.Flags(), "nodes", "setup")
	return cmd
}

func (d *dev) prepare(nodesGiven bool) (err error) {
	if d.dir, err = devDataDir(d.DataDir); err != nil {
		return err
	}
	had := 0
	for i := range maxDevNodes {
		if _, err := os.Stat(filepath.Join(d.dir, devName(i), "raft")); err == nil {
			had = i + 1
		}
	}
	switch {
	case d.nodes < 1 || d.nodes > maxDevNodes:
		return fmt.Errorf("--nodes is %d; use 1 to %d", d.nodes, maxDevNodes)
	case d.nodes < had && nodesGiven:
		return fmt.Errorf("%s holds a cluster of %d nodes; run them all, or give another --data", d.dir, had)
	}
	d.nodes = max(d.nodes, had)
	d.shownToken = "$SANDBAR_TOKEN"
	d.AdminToken = strings.TrimSpace(os.Getenv("SANDBAR_TOKEN"))
	if d.AdminToken == "" {
		d.AdminToken, err = d.secret("admin-token", "sbt_"+strings.ToLower(rand.Text()))
		d.shownToken = d.AdminToken
	}
	d.SecretsKey = strings.TrimSpace(os.Getenv("SANDBAR_SECRETS_KEY"))
	if d.SecretsKey == "" && err == nil {
		d.SecretsKey, err = d.secret("secrets-key", mesh.NewKey().Text())
	}
	return err
}

// secret returns the named secret from the data directory. If there is none yet, it stores and returns fresh.
func (d *dev) secret(name, fresh string) (string, error) {
	path := filepath.Join(d.dir, name)
	data, err := os.ReadFile(path)
	if kept := strings.TrimSpace(string(data)); kept != "" || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return kept, err
	}
	return fresh, writePrivate(path, []byte(fresh+"\n"))
}

// announce prints the banner. If the first node has no VM driver yet, announce prints another line when a driver has
// been installed.
func (d *dev) announce(ctx context.Context, url, jail, nodes string) error {
	driver := d.driverAt(ctx, url)
	linux := fmt.Sprintf("vm (Linux and Python; driver: %s)", driver)
	if driver == "" && d.installer != nil {
		linux = "vm (Linux and Python) follows once it is installed"
	} else if driver == "" {
		linux = fmt.Sprintf(`no vm; "%s doctor" says why`, os.Args[0])
	}
	if err := saveDevFile(cli.DevNode{URL: url, Token: d.AdminToken}); err != nil {
		fmt.Fprintln(os.Stderr, "The other commands will need SANDBAR_URL and SANDBAR_TOKEN:", err)
	}
	console := url + "/"
	if d.shownToken == d.AdminToken { // A browser never sends a URL's fragment, so the token reaches no log.
		console += "#token=" + d.AdminToken
	}
	_, err := fmt.Printf(banner, url, jail, d.dir, d.shownToken, os.Args[0], nodes, linux, console)
	if d.installer != nil {
		close(d.installer.announced)
	}
	if driver == "" && d.installer != nil {
		go d.announceDriver(ctx, url)
	}
	return err
}

func (d *dev) announceDriver(ctx context.Context, url string) {
	for sandbox.Pause(ctx, time.Second) {
		if driver := d.driverAt(ctx, url); driver != "" {
			fmt.Printf("Linux is ready (driver: %s). Try: %s exec user-123 'uname -a'\n", driver, os.Args[0])
			return
		}
	}
}

// driverAt returns the VM driver of the first node, or "".
func (d *dev) driverAt(ctx context.Context, url string) string {
	var status placement.Cluster
	httpapi.Node{URL: url, Token: d.AdminToken}.Call(ctx, httpapi.GetCluster(), &status)
	for _, driver := range []string{"firecracker", "qemu", "gvisor"} {
		if slices.Contains(member(status, devName(0)).Capabilities, sandbox.HasDriver(driver)) {
			return driver
		}
	}
	return ""
}

const banner = `Sandbar is ready at %[1]s

  Console  %[8]s
  Tiers    isolate (JavaScript and TypeScript; jail: %[2]s)
           %[7]s
  Data     %[3]s
  API      %[1]s/v1/openapi.json
%[6]s
Try either of these:

  curl -H "Authorization: Bearer %[4]s" -d '{"code": "6 * 7"}' %[1]s/v1/sandboxes/user-123/run
  %[5]s run user-123 '6 * 7'

`

func devDataDir(given string) (string, error) {
	if given != "" {
		return filepath.Abs(given)
	}
	dir, err := disk.UserData("dev")
	if err != nil {
		return "", fmt.Errorf("%w; give a directory with --data", err)
	}
	return dir, nil
}

func saveDevFile(node cli.DevNode) error {
	path, err := cli.DevFile()
	if err != nil {
		return err
	}
	data, _ := json.Marshal(node)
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
