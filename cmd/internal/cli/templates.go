package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// parseTemplate takes NAME or NAME:VERSION.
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

func templatePath(name string) string { return "/v1/templates/" + url.PathEscape(name) }

func templateCommand() *cobra.Command {
	cmd := Group("template", "Build, list and delete the namespace's own templates")
	list := &cobra.Command{
		Use:     "ls [NAME]",
		Aliases: []string{"list"},
		Short:   "List templates, with each version",
		Args:    cobra.MaximumNArgs(1),
	}
	asJSON := JSONFlag(list)
	list.RunE = withClient(func(ctx context.Context, c client.Client, args []string) error {
		return request(
			ctx,
			c,
			"GET",
			path.Clean(templatePath(append(args, "")[0])),
			nil,
			*asJSON,
			func(list struct{ Templates []sandbox.Template }) error {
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
			},
		)
	})
	cmd.AddCommand(templateBuildCommand(), list, &cobra.Command{
		Use:   "rm NAME[:VERSION]...",
		Short: "Delete a version, or each of a template's that no sandbox has",
		Args:  cobra.MinimumNArgs(1),
		RunE: withClient(func(ctx context.Context, c client.Client, args []string) (failures error) {
			for _, arg := range args {
				name, version, err := parseTemplate(arg)
				if route := templatePath(name); err == nil && version == 0 {
					err = c.JSON(ctx, "DELETE", route, nil, nil)
				} else if err == nil {
					err = c.JSON(ctx, "DELETE", fmt.Sprint(route, "?version=", version), nil, nil)
				}
				failures = errors.Join(failures, err)
			}
			return failures
		}),
	})
	return cmd
}
