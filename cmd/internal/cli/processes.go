package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

func psCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "ps SANDBOX",
		Short:             "List a sandbox's background processes",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		return callAndPrint(
			ctx,
			node,
			httpapi.ListProcesses(args[0]),
			*asJSON,
			func(list struct{ Processes []sandbox.Process }) error {
				return table("ID PID STATE STARTED COMMAND", list.Processes, func(p sandbox.Process) []any {
					if p.ExitCode != nil {
						p.State = fmt.Sprintf("exited (%d)", *p.ExitCode)
					}
					return []any{p.ID, p.PID, p.State, p.StartedAt, p.Command}
				})
			},
		)
	})
	return cmd
}

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "logs SANDBOX PROCESS",
		Short:             "Print a background process's output",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeSandboxes,
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "go on until it exits, and exit with its status")
	offset := cmd.Flags().Int64("offset", 0, "start at this byte")
	asJSON := JSONFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("follow", "json")
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		r := httpapi.GetLogs(args[0], args[1], httpapi.GetLogsQuery{Offset: *offset})
		if !*follow {
			return callAndPrint(ctx, node, r, *asJSON, func(logs struct{ Stdout, Stderr string }) error {
				return errors.Join(show(os.Stdout, []byte(logs.Stdout)), show(os.Stderr, []byte(logs.Stderr)))
			})
		}
		var p sandbox.Process
		if err := node.Stream(ctx, r, showUntil("exit", &p)); err != nil {
			return err
		}
		if p.ExitCode == nil {
			return errors.New("the node went away before the process ended")
		}
		return exited(*p.ExitCode, p.Exit)
	})
	return cmd
}

func killCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "kill SANDBOX PROCESS",
		Short:             "Send a signal to a background process and its group",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeSandboxes,
	}
	body := map[string]*string{"signal": cmd.Flags().StringP("signal", "s", "TERM", "its name")}
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		return node.Call(ctx, httpapi.SignalProcess(args[0], args[1], body), nil)
	})
	return cmd
}
