package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

func densityCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "density",
		Short: "Hold many sandboxes, and many namespaces, live on one node",
		Args:  cobra.NoArgs,
	}
	sandboxes := cmd.Flags().Int("sandboxes", 15_000, "sandboxes in one namespace")
	namespaces := cmd.Flags().Int("namespaces", 500, "namespaces with one sandbox each")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := hold(cmd.Context(), *sandboxes, false); err != nil {
			return err
		}
		return hold(cmd.Context(), *namespaces, true)
	}
	return cmd
}

// hold sets a variable in each of n sandboxes, with no pause between them, and then checks that each sandbox still has
// its variable. With apart, each sandbox is in a namespace of its own.
func hold(ctx context.Context, n int, apart bool) error {
	if n <= 0 {
		return nil
	}
	s, err := startSandbar(ctx)
	if err != nil {
		return err
	}
	defer s.stop()
	clients := make([]lab.Client, n)
	what := "sandboxes"
	for i := range clients {
		clients[i] = s.Client
		if apart {
			what = "namespaces"
			if err := s.JSON(ctx, "POST", "/v1/tokens", map[string]string{"namespace": fmt.Sprint("team-", i)},
				&clients[i]); err != nil {
				return err
			}
		}
	}
	var calls [2]timings
	for call := range calls {
		err := each(n, 1, func(i int) error {
			return calls[call].measure(func() error {
				return expect(ctx, clients[i], lab.SandboxPath(fmt.Sprint("box-", i))+"/run", counting(call+1), call+1)
			})
		})
		if err != nil {
			return err
		}
	}
	used, err := s.memoryKiB()
	fmt.Printf(
		"%d %s kept their variables in %.2f GiB and %d processes; "+
			"median first call %.2f ms (p99 %.2f), second %.2f ms\n",
		n,
		what,
		used/(1<<20),
		len(s.processes()),
		calls[0].quantile(0.5),
		calls[0].quantile(0.99),
		calls[1].quantile(0.5),
	)
	return err
}
