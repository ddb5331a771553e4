// Package daemon holds the commands that run a node, or work on its machine.
package daemon

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/cli"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node"
)

// exitRemoved is the exit status of a node that has been removed from its cluster.
const exitRemoved = 3

// Commands returns the commands of this package.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		devCommand(),
		nodeCommand(),
		setupCommand(),
		doctorCommand(),
		configCommand(),
		recoverCommand(),
	}
}

// serve runs a node until ctx ends.
func (f *nodeFlags) serve(ctx context.Context, ready func(*node.Node) error) error {
	slog.SetDefault(f.Log) // Some libraries log through package log.
	go tuneGarbageCollector(ctx)
	n, err := node.Start(ctx, f.Config)
	if err != nil {
		return err
	}
	if n.Jail() == "none" {
		f.Log.Error(
			"WORKERS ARE NOT JAILED: code that breaks out of V8 gets this user's files and network. " +
				"Run only code that you trust",
		)
	}
	if n.Ready(ctx) == nil {
		driver, absent := n.VMDriver()
		f.Log.Info(
			"the node is ready",
			"name",
			f.Name,
			"release",
			sandbox.Release(),
			"address",
			n.Addr().String(),
			"jail",
			n.Jail(),
			"vmDriver",
			driver,
		)
		if absent != nil {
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
		err = n.Err()
		if errors.Is(err, node.ErrRetired) {
			f.Log.Warn("shutting down, since " + err.Error())
			err = nil
		}
	}
	err = errors.Join(err, n.Close())
	if errors.Is(err, node.ErrRemoved) {
		return cli.Failure{Err: err, Status: exitRemoved}
	}
	return err
}

func nodeCommand() *cobra.Command {
	var f nodeFlags
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Run a production node",
		Long: `Run a production node. Restarting with the same flags is safe.

A flag wins over its variable, such as SANDBAR_PEER_LISTEN, and that over its key in the
file of --config.

SANDBAR_TOKEN sets the admin token, and SANDBAR_CLUSTER_KEY the key from "sandbar
keygen". Give every node the same. Without a key the node stays alone.
SANDBAR_SECRETS_KEY, another such key, protects secrets; by default the cluster key does.`,
		Example: `  sandbar node --config /etc/sandbar/config.yaml
  sandbar node --name fra-1 --region fra --data ./data --peer-listen 10.0.0.1:7071 --bootstrap
  sandbar node --name iad-1 --region iad --data ./data --peer-listen 10.1.0.1:7071 --join 10.0.0.1:7071`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.loadProduction(cmd.Flags()); err != nil {
				return err
			}
			return f.serve(cmd.Context(), func(*node.Node) error { return nil })
		},
	}
	f.addProduction(cmd.Flags())
	return cmd
}
