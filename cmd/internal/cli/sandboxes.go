package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func listSandboxes(ctx context.Context, c client.Client, labels []string) ([]sandbox.Sandbox, error) {
	return pages[sandbox.Sandbox](
		ctx,
		c,
		"/v1/sandboxes?"+url.Values{"limit": {"1000"}, "label": labels}.Encode(),
		"sandboxes",
	)
}

func lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "ls [SANDBOX[:PATH]]",
		Short:             "List sandboxes, or a directory in one",
		Example:           "  sandbar ls --label team=red\n  sandbar ls user-123:reports",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	labels := cmd.Flags().StringArray("label", nil, "only sandboxes with this KEY or KEY=VALUE; may be repeated")
	asJSON := JSONFlag(cmd)
	cmd.RunE = withClient(func(ctx context.Context, c client.Client, args []string) error {
		if len(args) == 1 {
			return listDir(ctx, c, parseRemote(args[0]), *asJSON)
		}
		all, err := listSandboxes(ctx, c, *labels)
		if err != nil {
			return err
		}
		if *asJSON {
			return PrintJSON(map[string]any{"sandboxes": all})
		}
		return table("NAME STATE NODE COPIES GENERATION CREATED", all, func(s sandbox.Sandbox) []any {
			return []any{s.Name, s.State, s.Node, s.Copies, s.Generation, s.CreatedAt}
		})
	})
	return cmd
}

func listDir(ctx context.Context, c client.Client, at remote, asJSON bool) error {
	entries, err := pages[sandbox.FileInfo](ctx, c, client.At(at.name, "dir", at.path), "entries")
	if err != nil {
		return err
	}
	if asJSON {
		return PrintJSON(map[string]any{"entries": entries})
	}
	return table("MODE SIZE MODIFIED NAME", entries, func(e sandbox.FileInfo) []any {
		suffix := map[sandbox.FileType]string{sandbox.TypeDir: "/", sandbox.TypeSymlink: " -> " + e.Target}[e.Type]
		return []any{fs.FileMode(e.Mode).String()[1:], e.Size, e.ModifiedAt, e.Name + suffix}
	})
}

func inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "inspect SANDBOX",
		Short:             "Show a sandbox's state and spec as JSON, without waking it",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxes,
		RunE: withClient(func(ctx context.Context, c client.Client, args []string) error {
			var described json.RawMessage
			if err := c.JSON(ctx, "GET", client.Sandbox(args[0]), nil, &described); err != nil {
				return err
			}
			return PrintJSON(described)
		}),
	}
	JSONFlag(cmd)
	return cmd
}

func moveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "move SANDBOX",
		Short:             "Give a sandbox to another node; it keeps its files and processes, and drops its variables",
		Example:           "  sandbar move user-123 --region eu-west",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	to := map[string]*string{
		"region": cmd.Flags().String("region", "", "to a node in this region"),
		"node":   cmd.Flags().String("node", "", "to this node"),
	}
	asJSON := JSONFlag(cmd)
	cmd.RunE = withClient(func(ctx context.Context, c client.Client, args []string) error {
		return request(ctx, c, "POST", client.Sandbox(args[0])+"/move", to, *asJSON, func(s sandbox.Sandbox) error {
			_, err := fmt.Println(Printable(fmt.Sprintf("%s is on %s, in %s.", s.Name, s.Node, s.Region)))
			return err
		})
	})
	return cmd
}

func rmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm SANDBOX[:PATH]...",
		Short: "Delete sandboxes, or files in them",
		Long: "Delete sandboxes with their files and snapshots, or with a path, " +
			"files in them.\nWrite a colon in a sandbox's name as \\:",
		Example:           "  sandbar rm user-123:old.csv\n  sandbar rm user-123",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	recursive := cmd.Flags().BoolP("recursive", "r", false, "delete a directory that is not empty")
	cmd.RunE = withClient(func(ctx context.Context, c client.Client, args []string) (failures error) {
		for _, arg := range args {
			at := parseRemote(arg)
			path := client.Sandbox(at.name)
			if at.hasPath {
				path = client.At(at.name, "files", at.path) + fmt.Sprint("&recursive=", *recursive)
			}
			failures = errors.Join(failures, c.JSON(ctx, "DELETE", path, nil, nil))
		}
		return failures
	})
	return cmd
}

func completeSandboxes(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
	if c, err := connect(); err == nil && (len(args) == 0 || cmd.Name() == "rm") {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		all, _ := listSandboxes(ctx, c, nil)
		for _, s := range all {
			if strings.HasPrefix(s.Name, typed) {
				names = append(names, s.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// A remote is a sandbox, and perhaps a path in it.
type remote struct {
	name, path string
	hasPath    bool
}

// parseRemote splits at the first colon that has no backslash before it.
func parseRemote(arg string) remote {
	const escaped = "\x00" // which no argument can hold
	name, path, hasPath := strings.Cut(strings.ReplaceAll(arg, `\:`, escaped), ":")
	return remote{strings.ReplaceAll(name, escaped, ":"), strings.ReplaceAll(path, escaped, ":"), hasPath}
}
