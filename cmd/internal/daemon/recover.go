package daemon

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandbar-edge/sandbar/cmd/internal/cli"
	"github.com/sandbar-edge/sandbar/cmd/internal/settings"
	"github.com/sandbar-edge/sandbar/node"
	"github.com/sandbar-edge/sandbar/placement"
)

func recoverCommand() *cobra.Command {
	cmd := cli.Group("recover", "Mend the data directory of a stopped node, after a disaster")
	cmd.Long = `Mend the data directory of a stopped node, after a disaster. Run these as the node's user,
with its --config or --data. docs/guides/runbooks.md says when each is right.`
	add := func(use, short string, args int, how func([]string) node.Recovery, say func(placement.LogPosition) string) {
		var f nodeFlags
		sub := &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(args)}
		f.addProduction(sub.Flags())
		sub.Flags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = flag.Name != "data" && flag.Name != settings.File })
		sub.RunE = func(sub *cobra.Command, args []string) error {
			if err := cmp.Or(f.load(sub.Flags()), require(sub.Flags(), "data")); err != nil {
				return err
			}
			standing, err := node.Recover(f.Config, how(args))
			if err == nil {
				_, err = fmt.Println(cli.Printable(say(standing)))
			}
			return err
		}
		cmd.AddCommand(sub)
	}
	add("status", "Say whether the node was a voter, and how far its log goes", 0, func([]string) node.Recovery {
		return node.Recovery{}
	}, func(s placement.LogPosition) string {
		return fmt.Sprintf(
			"node %s, cluster %s, voter %v, term %d, index %d",
			s.Name,
			s.Cluster,
			s.Voter,
			s.Term,
			s.Index,
		)
	})
	add("quorum", "Make the node the only voter, when most voters are lost for good", 0, func([]string) node.Recovery {
		return node.Recovery{Quorum: true}
	}, func(s placement.LogPosition) string {
		return fmt.Sprintf(
			"Node %s is now the only voter. Start it, and on every other node that survives run:\n  sandbar recover "+
				"follow %s",
			s.Name,
			s.Cluster,
		)
	})
	add(
		"follow CLUSTER",
		"Have another survivor, with its files, join the recovered cluster",
		1,
		func(args []string) node.Recovery {
			return node.Recovery{Follow: args[0]}
		},
		func(s placement.LogPosition) string {
			return fmt.Sprintf("Node %s now belongs to cluster %s. Start it.", s.Name, s.Cluster)
		},
	)
	add("audit", "Give up the node's audit log, when it is too damaged to open", 0, func([]string) node.Recovery {
		return node.Recovery{Audit: true}
	}, func(s placement.LogPosition) string {
		return fmt.Sprintf("Node %s has an empty audit log. Start it.", s.Name)
	})
	return cmd
}
