package daemon

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/cli"
	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

var defaultTemplates = []string{"base", sandbox.Builder}

func setupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup [TEMPLATE]...",
		Short: "Install what runs Linux: VMMs, the guest kernel and templates",
		Long: `Install what runs Linux: QEMU, gVisor, Firecracker if the host has KVM, and the guest kernel
and templates, which are built from Debian's packages. By default those are "base", and
"builder", which builds Dockerfiles. "code-interpreter" comes with "base", and "polyglot"
adds compilers. "docker" has a Docker daemon, and "browser" has Chromium.

They go in SANDBAR_IMAGES, or else ~/.local/share/sandbar/linux, or where Sandbar's package
is installed /var/lib/sandbar/linux. A running node takes up new templates, and
keeps the VMM that it has until it restarts. A sandbox keeps the image that it started with.`,
	}
	setup := vms.Setup{Output: os.Stderr, Step: func(step string) { fmt.Fprintf(os.Stderr, "Setup is %s.\n", step) }}
	cmd.Flags().BoolVar(&setup.Rebuild, "rebuild", false, "build again, with today's packages")
	cmd.Flags().StringVar(
		&setup.Firecracker,
		"firecracker",
		"",
		"download, none, the .tgz of its v1.17.0, or a directory with firecracker and jailer (default download, "+
			"if the host has KVM)",
	)
	cmd.RunE = func(cmd *cobra.Command, templates []string) error {
		setup.Templates = templates
		if len(templates) == 0 {
			setup.Templates = defaultTemplates
		}
		return setup.Run(cmd.Context())
	}
	cmd.AddCommand(&cobra.Command{
		Use: "pyodide [FILE]", Args: cobra.MaximumNArgs(1),
		Short: "Install what runs Python in isolates: with npm, or from the file that npm pack made",
		RunE: func(cmd *cobra.Command, args []string) error {
			parts, err := disk.Parts()
			if err != nil {
				return err
			}
			return isolates.InstallPyodide(cmd.Context(), parts, append(args, "")[0])
		},
	})
	return cmd
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say which ways of running Linux work on this host, and how to mend the others",
		Args:  cobra.NoArgs,
	}
	asJSON := cli.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var findings []vms.Finding
		best, err := vms.Doctor(cmd.Context(), storage.OpenBaseSnapshot, func(f vms.Finding) {
			verdict := "no"
			findings = append(findings, f)
			if f.OK {
				verdict = "ok"
			}
			if !*asJSON {
				fmt.Printf("%s  %-17s  %s\n", verdict, f.Check, cli.Printable(f.Detail))
			}
		})
		if err == nil && *asJSON {
			err = cli.PrintJSON(map[string]any{"auto": best, "findings": findings})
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
