package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// parseTemplate parses NAME or NAME:VERSION. The version is 0 if there is none.
func parseTemplate(text string) (name string, version int, err error) {
	name, number, has := strings.Cut(text, ":")
	version, err = strconv.Atoi(number)
	if has && (err != nil || version < 1) {
		return "", 0, fmt.Errorf(
			`%q is not a template's name, or that and a version such as app:3; `+
				`"sandbar template build --image" makes a template of an image`,
			text,
		)
	}
	return name, version, nil
}

func templateCommand() *cobra.Command {
	cmd := Group("template", "Build, list and delete the namespace's own templates")
	list := &cobra.Command{
		Use:     "ls [NAME]",
		Aliases: []string{"list"},
		Short:   "List templates, with each version",
		Args:    cobra.MaximumNArgs(1),
	}
	asJSON := JSONFlag(list)
	list.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		r := httpapi.ListTemplates()
		if name := optionalArg(args); name != "" {
			r = httpapi.GetTemplate(name)
		}
		return callAndPrint(ctx, node, r, *asJSON, func(list struct{ Templates []sandbox.Template }) error {
			return table("NAME VERSION STATE HOT MIB SOURCE BUILT", list.Templates, func(t sandbox.Template) []any {
				return []any{
					t.Name,
					t.Version,
					t.State,
					cmp.Or(t.Driver, "no"),
					fmt.Sprintf("%.1f", float64(t.Bytes)/(1<<20)),
					t.Source,
					t.CreatedAt,
				}
			})
		})
	})
	cmd.AddCommand(templateBuildCommand(), list, &cobra.Command{
		Use:   "rm NAME[:VERSION]...",
		Short: "Delete a version, or each of a template's that no sandbox has",
		Args:  cobra.MinimumNArgs(1),
		RunE: withNode(func(ctx context.Context, node httpapi.Node, args []string) (failures error) {
			for _, arg := range args {
				name, version, err := parseTemplate(arg)
				if err == nil { // Version 0 is not sent, and then means every version.
					err = node.Call(
						ctx,
						httpapi.DeleteTemplate(name, httpapi.DeleteTemplateQuery{Version: version}),
						nil,
					)
				}
				failures = errors.Join(failures, err)
			}
			return failures
		}),
	})
	return cmd
}
