package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms"
)

func setupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup [TEMPLATE]...",
		Short: "Build the guest kernel and templates from Debian's packages",
		Long: `Build the guest kernel and templates from Debian's packages; by default, "base", and
"builder", which builds Dockerfiles. "code-interpreter" comes with "base", and "polyglot"
adds compilers. "docker" has a Docker daemon, and "browser" has Chromium.

They go in SANDBAR_IMAGES, or else ~/.local/share/sandbar/linux, where a node that
starts afterwards finds them. A sandbox keeps the image that it started with.`,
	}
	rebuild := cmd.Flags().Bool("rebuild", false, "build again, with today's packages")
	cmd.RunE = func(cmd *cobra.Command, templates []string) error {
		if len(templates) == 0 {
			templates = []string{"base", sandbox.Builder}
		}
		for _, template := range templates {
			if err := vms.Setup(cmd.Context(), template, *rebuild, os.Stderr); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "doctor", Short: "Say which ways of running Linux work on this host, and how to mend the others", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var findings []vms.Finding
		best, err := vms.Doctor(cmd.Context(), func(f vms.Finding) {
			verdict := "no"
			if findings = append(findings, f); f.OK {
				verdict = "ok"
			}
			if !*asJSON {
				fmt.Printf("%s  %-17s  %s\n", verdict, f.Check, printable(f.Detail))
			}
		})
		if err == nil && *asJSON {
			err = printJSON(map[string]any{"auto": best, "findings": findings})
		} else if best != "" {
			fmt.Printf("\nA node here uses %s, unless --vm-driver says otherwise.\n", best)
		}
		if err == nil && best == "" {
			err = errors.New("no guest can run here, so a node would serve only isolates")
		}
		return err
	}
	return cmd
}
