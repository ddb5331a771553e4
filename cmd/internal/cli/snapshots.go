package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

func snapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "snapshot SANDBOX",
		Short: "Save a sandbox's files and processes and print the ID; " +
			"or list, restore or delete snapshots",
		Example: "  id=$(sandbar snapshot user-123 --label before)\n  sandbar snapshot user-123 --restore " +
			"$id",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	flags := cmd.Flags()
	label := flags.String("label", "", "a note for the new snapshot")
	list := flags.Bool("list", false, "list its snapshots")
	restore := flags.String("restore", "", "roll back to the snapshot with this ID")
	remove := flags.String("delete", "", "delete the snapshot with this ID")
	cmd.MarkFlagsMutuallyExclusive("label", "list", "restore", "delete")
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		switch {
		case *list:
			return callAndPrint(
				ctx,
				node,
				httpapi.ListSnapshots(args[0]),
				*asJSON,
				func(all struct{ Snapshots []sandbox.Snapshot }) error {
					return table("ID CREATED BYTES LABEL", all.Snapshots, func(s sandbox.Snapshot) []any {
						return []any{s.ID, s.CreatedAt, s.Bytes, s.Label}
					})
				},
			)
		case flags.Changed("restore"):
			return callAndPrint(ctx, node, httpapi.RestoreSnapshot(args[0], *restore), *asJSON, showNothing)
		case flags.Changed("delete"):
			return node.Call(ctx, httpapi.DeleteSnapshot(args[0], *remove), nil)
		default:
			return callAndPrint(
				ctx,
				node,
				httpapi.CreateSnapshot(args[0], map[string]string{"label": *label}),
				*asJSON,
				func(s sandbox.Snapshot) error {
					_, err := fmt.Println(s.ID)
					return err
				},
			)
		}
	})
	return cmd
}

func forkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "fork SANDBOX NEW",
		Short:             "Make a sandbox with another's files and processes",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeSandboxes,
	}
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		return callAndPrint(ctx, node, httpapi.Fork(args[0], map[string]string{"name": args[1]}), *asJSON, showNothing)
	})
	return cmd
}

func sleepCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "sleep SANDBOX",
		Short:             "Put a sandbox to sleep until its next request",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		return callAndPrint(ctx, node, httpapi.Sleep(args[0]), *asJSON, showNothing)
	})
	return cmd
}

func restartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "restart SANDBOX",
		Short:             "End a sandbox's variables and processes",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	body := map[string]*bool{
		"resetSystem": cmd.Flags().Bool(
			"reset-system",
			false,
			"also return all that is outside /workspace to the template's",
		),
	}
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		return callAndPrint(ctx, node, httpapi.Restart(args[0], body), *asJSON, showNothing)
	})
	return cmd
}
