package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const pandasCell = `import pandas as pd
pd.DataFrame({"city": ["a", "b", "a"], "amount": [10, 20, 12]}).groupby("city").sum().amount.sum()`

func interpreterCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "interpreter DRIVER...",
		Short:     "Measure a new sandbox's first pandas cell",
		Args:      cobra.MatchAll(cobra.MinimumNArgs(1), cobra.OnlyValidArgs),
		ValidArgs: []string{"firecracker", "qemu", "gvisor"},
		RunE: func(cmd *cobra.Command, drivers []string) error {
			for _, driver := range drivers {
				fmt.Println(driver + ":")
				if err := withVMs(cmd.Context(), driver, 0, vmNode.firstCell); err != nil {
					return fmt.Errorf("%s: %w", driver, err)
				}
			}
			return nil
		},
	}
}

// firstCell times the first cell in each of two templates in turn, with no warm pool. The first round builds the
// templates' base snapshots.
func (n vmNode) firstCell() error {
	first := map[string]*timings{"base": {}, "code-interpreter": {}}
	next := timings{}
	cell := func() error {
		return expect(
			n.ctx,
			n.Client,
			lab.SandboxPath("analyst")+"/run",
			map[string]any{"code": pandasCell, "language": "python", "timeoutMs": 600_000},
			42,
		)
	}
	for range 1 + 5 {
		for template, times := range first {
			err := times.measure(func() error {
				return errors.Join(
					n.JSON(n.ctx, "PUT", lab.SandboxPath("analyst"), sandbox.Spec{Template: template, Size: "s"}, nil),
					cell(),
				)
			})
			if err := errors.Join(err, next.measure(cell), n.do("DELETE", "analyst", "")); err != nil {
				return err
			}
			sandbox.Pause(n.ctx, time.Second) // Let the guest shut down.
		}
	}
	hot := *first["code-interpreter"]
	cold := *first["base"]
	fmt.Printf(
		"  first cell %.0f ms, and from base %.0f ms: %.2f times\n  a later cell %.1f ms; "+
			"the node's very first, which makes the snapshot, %.1f s\n",
		hot[1:].quantile(
			0.5,
		),
		cold[1:].quantile(0.5),
		hot[1:].quantile(0.5)/cold[1:].quantile(0.5),
		next.quantile(0.5),
		hot[0]/1000,
	)
	return nil
}
