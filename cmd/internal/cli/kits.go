package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/kit"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// createForKits creates a sandbox unless it exists. A new sandbox gets the kits' spec, with the user's spec on top. An
// existing sandbox need only agree with the user's spec.
func createForKits(
	ctx context.Context,
	node httpapi.Node,
	name string,
	set *kit.Set,
	spec sandbox.Spec,
) (described sandbox.Sandbox, err error) {
	if isMissing(ctx, node, name) {
		if set.Spec.Template, set.Spec.TemplateVersion, err = parseTemplate(set.Spec.Template); err != nil {
			return described, err
		}
		spec = set.Spec.Merge(spec)
	}
	err = node.Call(ctx, httpapi.CreateSandbox(name, spec), &described)
	return described, err
}

// followLog makes a request that streams a log, prints the log on standard error, and returns the request's result.
func followLog[T any](ctx context.Context, node httpapi.Node, r httpapi.Request) (result *T, _ error) {
	show := showUntil("result", &result)
	err := node.Stream(ctx, r, func(name string, data []byte) error {
		if name == "stdout" {
			name = "stderr"
		}
		return show(name, data)
	})
	if err == nil && result == nil {
		err = errors.New("the node went away before the end")
	}
	return result, err
}

type applied struct {
	Changed bool `json:"changed"`
}

func applyKits(ctx context.Context, node httpapi.Node, name string, set *kit.Set) (*applied, error) {
	return followLog[applied](ctx, node, httpapi.ApplyKits(name, map[string]any{"kits": set.Kits}))
}

func kitCommand() *cobra.Command {
	cmd := Group("kit", "Give a sandbox files, settings and set-up from YAML files")
	apply := &cobra.Command{
		Use:     "apply SANDBOX FILE...",
		Short:   "Apply kits in order, and create the sandbox if need be",
		Args:    cobra.MinimumNArgs(2),
		Example: "  sandbar kit apply user-123 node.yaml agent.yaml",
	}
	asJSON := JSONFlag(apply)
	apply.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		set, err := kit.Load(args[1:])
		if err != nil {
			return err
		}
		if _, err := createForKits(ctx, node, args[0], set, sandbox.Spec{}); err != nil {
			return err
		}
		switch result, err := applyKits(ctx, node, args[0], set); {
		case err != nil:
			return err
		case *asJSON:
			return PrintJSON(result)
		case !result.Changed:
			fmt.Fprintln(os.Stderr, "Nothing changed.")
		}
		return nil
	})
	cmd.AddCommand(apply, &cobra.Command{
		Use:   "show FILE...",
		Short: "Check kits, and print them with those that they include, as the API's JSON",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, files []string) error {
			set, err := kit.Load(files)
			if err != nil {
				return err
			}
			return PrintJSON(map[string]any{"kits": set.Kits})
		},
	})
	return cmd
}
