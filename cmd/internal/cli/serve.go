package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/mesh"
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
	flags.StringVar(&f.VMDriver, "vm-driver", "auto", "what runs Linux: auto, firecracker, qemu, gvisor or none")
	flags.IntVar(&f.WarmVMs, "warm-vms", 2, "guests to keep ready for each template and size in use")
	flags.StringVar(&f.Languages, "languages", "", "YAML file that says how to compile and run more languages")
	flags.StringVar(&f.PreviewDomain, "preview-domain", "localhost", "domain whose subdomains lead to this node, for previews of ports")
	flags.StringSliceVar(&f.AllowOrigins, "allow-origin", nil, "origins whose pages may use the API and its terminals, such as https://app.example.com")
	flags.StringSliceVar(&f.EgressAllowPrivate, "egress-allow-private", nil, "ranges that are not public and that the default namespace's rules may reach, such as 10.1.0.0/16")
	flags.StringSliceVar(&f.EgressResolve, "egress-resolve", nil, "HOST=IP, for the gate to use in place of DNS")
	flags.StringVar(&f.EgressCA, "egress-ca", "", "file of certificates, as PEM, to trust in upstreams beside the system's")
	flags.StringVar(&f.EgressProxy, "egress-proxy", "", "HTTP proxy through which sandboxes reach public addresses (default SANDBAR_EGRESS_PROXY)")
	flags.StringVar(&f.IdentityIssuer, "identity-issuer", "", "the URL of the API that sandboxes' identities name (default from --listen)")
	flags.StringVar(&f.Bucket, "bucket", "", "keep new sandboxes' files at https://S3-ENDPOINT/BUCKET/PREFIX, and not on replicas")
	flags.DurationVar(&f.ReplaceAfter, "replace-after", 5*time.Minute, "how long a node is down before its files are copied to another")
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
	slog.SetDefault(f.Log) // for libraries that use package log
	if f.MemoryLimit = f.memoryMB << 20; f.memoryMB < 0 {
		return errors.New("--memory-limit-mb cannot be negative")
	}
	f.SecretsKey = cmp.Or(strings.TrimSpace(os.Getenv("SANDBAR_SECRETS_KEY")), f.SecretsKey)
	f.EgressProxy = cmp.Or(f.EgressProxy, strings.TrimSpace(os.Getenv("SANDBAR_EGRESS_PROXY")))
	go paceCollector(ctx)
	n, err := node.Start(ctx, f.Config)
	if err != nil {
		return err
	}
	if n.Jail() == "none" {
		f.Log.Error("WORKERS ARE NOT JAILED: code that breaks out of V8 gets this user's files and network. Run only code that you trust")
	}
	if n.Ready(ctx) == nil {
		driver, absent := n.VMDriver()
		if f.Log.Info("the node is ready", "name", f.Name, "address", n.Addr().String(), "jail", n.Jail(), "vmDriver", driver); absent != nil {
			f.Log.Info("the node serves only isolates", "reason", absent)
		}
		if err := ready(n); err != nil {
			return errors.Join(err, n.Close())
		}
	}
	select {
	case <-ctx.Done():
		f.Log.Info("shutting down")
	case <-n.Done():
		if err = n.Err(); errors.Is(err, node.ErrRetired) {
			f.Log.Warn("shutting down, since " + err.Error())
			err = nil
		}
	}
	return errors.Join(err, n.Close())
}

func nodeCommand() *cobra.Command {
	var f nodeFlags
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Run a production node",
		Long: `Run a production node. Restarting with the same flags is safe.

SANDBAR_TOKEN sets the admin token, and SANDBAR_CLUSTER_KEY the key from "sandbar
keygen". Give every node the same. Without a key the node stays alone.
SANDBAR_SECRETS_KEY, another such key, protects secrets; by default the cluster key does.`,
		Example: `  sandbar node --name fra-1 --region fra --data /var/lib/sandbar --peer-listen 10.0.0.1:7071 --bootstrap
  sandbar node --name iad-1 --region iad --data /var/lib/sandbar --peer-listen 10.1.0.1:7071 --join 10.0.0.1:7071`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.AdminToken = strings.TrimSpace(os.Getenv("SANDBAR_TOKEN")); f.AdminToken == "" {
				return errors.New("set SANDBAR_TOKEN to a long random secret; it is the admin token")
			}
			f.ClusterKey, f.Join = strings.TrimSpace(os.Getenv("SANDBAR_CLUSTER_KEY")), strings.Fields(strings.Join(f.Join, " "))
			return f.serve(cmd.Context(), func(*node.Node) error { return nil })
		},
	}
	f.add(cmd, "info", "json")
	flags := cmd.Flags()
	flags.StringVar(&f.Name, "name", "", "the node's name, which its data directory keeps")
	flags.StringVar(&f.Region, "region", "", "where the node is")
	flags.StringVar(&f.Jurisdiction, "jurisdiction", "", "whose law its disk is under")
	flags.StringVar(&f.PeerListen, "peer-listen", "127.0.0.1:7071", "UDP address for other nodes")
	flags.StringVar(&f.Advertise, "advertise", "", "the address or DNS name, with a port, at which other nodes reach that (default --peer-listen)")
	flags.StringSliceVar(&f.Join, "join", nil, "peer addresses or DNS names of other nodes, with ports; one that answers is enough")
	flags.BoolVar(&f.Bootstrap, "bootstrap", false, "found a cluster if the data directory holds none; for one node only")
	for _, name := range []string{"name", "region", "data"} {
		cmd.MarkFlagRequired(name)
	}
	return cmd
}

func keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use: "keygen", Short: "Print a new cluster key", Args: cobra.NoArgs,
		Example: "  export SANDBAR_CLUSTER_KEY=$(sandbar keygen)",
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Println(mesh.NewKey().Text())
			return err
		},
	}
}
