package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

type cluster struct {
	Leader          string
	Nodes           []member
	UnderReplicated []struct {
		Sandboxes, Copies, Wanted int
		WaitingFor                []string
	}
}

type member struct {
	Name, Region, Jurisdiction, Status, Address, Release string
	Voter, Full, Drained                                 bool
	Awake, Replicas                                      int
	RoundTripMs                                          float64
	Capabilities                                         []string
}

func (c cluster) member(name string) member {
	for _, m := range c.Nodes {
		if m.Name == name {
			return m
		}
	}
	return member{}
}

func clusterCommand() *cobra.Command {
	cmd := statusCommand("cluster", "Show the cluster; drain, resume or remove a node")
	cmd.AddCommand(
		statusCommand("status", "Show the nodes, and what is short of copies"),
		drainCommand(),
		removeCommand(),
		waitCommand(),
		rotateCommand(),
		&cobra.Command{
			Use: "resume NODE", Short: "End a drain, so that the node takes sandboxes again", Args: cobra.ExactArgs(1),
			RunE: withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
				return node.Call(ctx, httpapi.ResumeNode(args[0]), nil)
			}),
		},
	)
	return cmd
}

func statusCommand(use, short string) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
		return callAndPrint(ctx, node, httpapi.GetCluster(), *asJSON, showCluster)
	})
	return cmd
}

func showCluster(c cluster) error {
	err := table(
		"NAME REGION JURISDICTION STATUS ROLE AWAKE REPLICAS RTT ADDRESS RELEASE",
		c.Nodes,
		func(m member) []any {
			role, roundTrip := "", ""
			if m.Name == c.Leader {
				role = "leader"
			} else if m.Voter {
				role = "voter"
			}
			if m.RoundTripMs > 0 {
				roundTrip = fmt.Sprintf("%.1fms", m.RoundTripMs)
			}
			if m.Drained && m.Status == "draining" {
				m.Status = "drained"
			} else if m.Full {
				m.Status += ",full"
			}
			return []any{
				m.Name,
				m.Region,
				m.Jurisdiction,
				m.Status,
				role,
				m.Awake,
				m.Replicas,
				roundTrip,
				m.Address,
				m.Release,
			}
		},
	)
	if c.Leader == "" {
		fmt.Println("\nThis node cannot reach a quorum. That is what it last knew.")
	} else if len(c.UnderReplicated) == 0 {
		fmt.Println("\nUnder-replicated: none")
	} else {
		fmt.Println("\nUnder-replicated:")
	}
	for _, short := range c.UnderReplicated {
		line := fmt.Sprintf("  %d sandboxes have %d of %d copies", short.Sandboxes, short.Copies, short.Wanted)
		if len(short.WaitingFor) > 0 {
			line += ", waiting for " + strings.Join(short.WaitingFor, ", ")
		}
		fmt.Println(Printable(line))
	}
	return err
}

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "drain NODE", Short: "Hand a node's sandboxes, files and vote to other nodes", Args: cobra.ExactArgs(1),
		Long: `Hand a node's sandboxes, files and vote to other nodes, and wait for that.

The node keeps its copy of the files, and its vote, where no other node can take them.
It takes no sandboxes until "sandbar cluster resume", even after a restart.`,
	}
	noWait := cmd.Flags().Bool("no-wait", false, "return once the drain has begun")
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		if err := node.Call(ctx, httpapi.DrainNode(args[0]), nil); err != nil || *noWait {
			return err
		}
		for told := time.Now(); ; time.Sleep(100 * time.Millisecond) {
			var status cluster
			if err := node.Call(ctx, httpapi.GetCluster(), &status); err != nil {
				return fmt.Errorf("the drain goes on, but cannot be followed: %w", err)
			}
			switch m := status.member(args[0]); {
			case m.Drained:
				_, err := fmt.Println(m.Name, "is drained.")
				return err
			case m.Status == "alive" || m.Name == "":
				return fmt.Errorf("node %q is no longer draining", args[0])
			case time.Since(told) > 2*time.Second:
				told = time.Now()
				fmt.Fprintf(os.Stderr, "%s has %d sandboxes awake, and the files of %d.\n", m.Name, m.Awake, m.Replicas)
			}
		}
	})
	return cmd
}

func removeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove NODE", Short: "Forget a node that is down or drained", Args: cobra.ExactArgs(1),
		Long: `Forget a node that is down or drained. If it is running, it stops.

Its files are copied from the other replicas at once. It can come back only with an
empty data directory.`,
	}
	force := cmd.Flags().Bool("force", false, "even if files or logs would be lost")
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		return node.Call(ctx, httpapi.RemoveNode(args[0], httpapi.RemoveNodeQuery{Force: *force}), nil)
	})
	return cmd
}

// whyUnsafeToStop says why it is not yet safe to stop a node. It returns "" once that is safe.
func (c cluster) whyUnsafeToStop(nodes int) string {
	voters := 0
	for _, m := range c.Nodes {
		if m.Status != "alive" && !(m.Drained && m.Status == "draining") {
			return fmt.Sprintf("node %s is %s", m.Name, m.Status)
		}
		if m.Voter {
			voters++
		}
	}
	switch {
	case c.Leader == "":
		return "there is no quorum"
	case len(c.Nodes) < nodes:
		return fmt.Sprintf("%d of %d nodes have joined", len(c.Nodes), nodes)
	case len(c.Nodes) >= 3 && voters < 3:
		return fmt.Sprintf("%d nodes vote", voters)
	case len(c.UnderReplicated) > 0:
		return "some sandboxes are short of copies"
	}
	return ""
}

func waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until every node is up and every file has its copies, so that a node can stop",
		Args:  cobra.NoArgs,
	}
	nodes := cmd.Flags().Int("nodes", 1, "how many must have joined")
	timeout := cmd.Flags().Duration("timeout", 15*time.Minute, "when to give up")
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
		ctx, cancel := context.WithTimeout(ctx, *timeout)
		defer cancel()
		why := "no node has answered"
		for told := time.Now(); ; {
			var status cluster
			try, done := context.WithTimeout(ctx, 10*time.Second)
			err := node.Call(try, httpapi.GetCluster(), &status)
			done()
			if httpapi.HasCode(err, sandbox.Unauthorized) {
				return err
			}
			if err == nil {
				why = status.whyUnsafeToStop(*nodes)
			} else if ctx.Err() == nil {
				why = err.Error()
			}
			if why == "" {
				return nil
			}
			if !sandbox.Pause(ctx, 250*time.Millisecond) {
				return fmt.Errorf("gave up waiting: %s", why)
			}
			if time.Since(told) > 10*time.Second {
				told = time.Now()
				fmt.Fprintln(os.Stderr, "Waiting:", Printable(why))
			}
		}
	})
	return cmd
}

func rotateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rotate-root",
		Short: "Make a new root for secrets and identities, and seal every secret under it",
		Args:  cobra.NoArgs,
		RunE: withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
			return callAndPrint(ctx, node, httpapi.RotateRoot(), false, func(r struct{ Secrets int }) error {
				_, err := fmt.Printf("The cluster has a new root, and %d secrets are sealed under it.\n", r.Secrets)
				return err
			})
		}),
	}
}

func keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use: "keygen", Short: "Print a new cluster key, secrets key or admin token", Args: cobra.NoArgs,
		Example: "  export SANDBAR_CLUSTER_KEY=$(sandbar keygen)",
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Println(mesh.NewKey().Text())
			return err
		},
	}
}
