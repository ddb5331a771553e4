package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

func listSandboxes(ctx context.Context, node httpapi.Node, labels []string) ([]sandbox.Sandbox, error) {
	r := httpapi.ListSandboxes(httpapi.ListSandboxesQuery{Limit: 1000, Label: labels})
	return listAll[sandbox.Sandbox](ctx, node, r)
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
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		if len(args) == 1 {
			return listDir(ctx, node, parseRemote(args[0]), *asJSON)
		}
		all, err := listSandboxes(ctx, node, *labels)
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

func listDir(ctx context.Context, node httpapi.Node, at remote, asJSON bool) error {
	entries, err := listAll[sandbox.FileInfo](ctx, node, httpapi.ListDir(at.name, httpapi.ListDirQuery{Path: at.path}))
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
		RunE: withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
			var described json.RawMessage
			if err := node.Call(ctx, httpapi.GetSandbox(args[0]), &described); err != nil {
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
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		return callAndPrint(ctx, node, httpapi.Move(args[0], to), *asJSON, func(s sandbox.Sandbox) error {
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
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) (failures error) {
		for _, arg := range args {
			at := parseRemote(arg)
			r := httpapi.DeleteSandbox(at.name)
			if at.hasPath {
				r = httpapi.DeleteFile(at.name, httpapi.DeleteFileQuery{Path: at.path, Recursive: *recursive})
			}
			failures = errors.Join(failures, node.Call(ctx, r, nil))
		}
		return failures
	})
	return cmd
}

func completeSandboxes(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
	if node, err := findNode(); err == nil && (len(args) == 0 || cmd.Name() == "rm") {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		all, _ := listSandboxes(ctx, node, nil)
		for _, s := range all {
			if strings.HasPrefix(s.Name, typed) {
				names = append(names, s.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// A remote is an argument of the form SANDBOX or SANDBOX:PATH.
type remote struct {
	name, path string
	hasPath    bool
}

// parseRemote splits at the first colon that has no backslash before it.
func parseRemote(arg string) remote {
	const escaped = "\x00" // No argument can contain this byte.
	name, path, hasPath := strings.Cut(strings.ReplaceAll(arg, `\:`, escaped), ":")
	return remote{strings.ReplaceAll(name, escaped, ":"), strings.ReplaceAll(path, escaped, ":"), hasPath}
}
