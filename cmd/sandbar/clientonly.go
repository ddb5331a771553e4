//go:build !linux || !cgo

package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

// nodeCommands returns placeholders for the commands that run a node. Each explains why this build lacks the command.
func nodeCommands() (all []*cobra.Command) {
	for _, name := range []string{"dev", "node", "setup", "doctor", "config", "recover"} {
		all = append(
			all,
			&cobra.Command{
				Use:                name,
				Hidden:             true,
				DisableFlagParsing: true,
				RunE: func(*cobra.Command, []string) error {
					return fmt.Errorf(
						"%q needs a node, and this is the client-only build. "+
							"A node runs on Linux, built with cgo and a C++ compiler; "+
							"docs/guides/install.md says how on a Mac or under WSL",
						name,
					)
				},
			},
		)
	}
	return all
}
