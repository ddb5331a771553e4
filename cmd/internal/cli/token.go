package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

type token struct {
	ID, Namespace, Sandbox, Label, Token string
	Scopes                               []string
	ExpiresAt                            time.Time
}

func tokenCommand() *cobra.Command {
	cmd := Group("token", "Make, list and revoke tokens (needs the admin token)")
	cmd.AddCommand(tokenCreateCommand(), tokenListCommand(), &cobra.Command{
		Use: "revoke ID", Short: "Revoke a token, and end its requests", Args: cobra.ExactArgs(1),
		RunE: withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
			return node.Call(ctx, httpapi.RevokeToken(args[0]), nil)
		}),
	})
	return cmd
}

func tokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create", Short: "Make a token and print its secret", Args: cobra.NoArgs,
		Example: "  sandbar token create --namespace acme --scope run,read --ttl 24h",
	}
	flags := cmd.Flags()
	grant := map[string]any{
		"namespace": flags.String("namespace", "default", "the namespace that it opens"),
		"scopes":    flags.StringSlice("scope", []string{"read", "write", "run"}, "any of read, write, run and audit"),
		"sandbox":   flags.String("sandbox", "", "limit it to one sandbox"),
		"label":     flags.String("label", "", "a note for the list of tokens"),
		"ttl":       flags.String("ttl", "never", "how long it lasts"),
	}
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
		return callAndPrint(ctx, node, httpapi.CreateToken(grant), *asJSON, func(t token) error {
			fmt.Fprintf(os.Stderr, "Created token %s. Its secret cannot be shown again.\n", t.ID)
			_, err := fmt.Println(t.Token)
			return err
		})
	})
	return cmd
}

func tokenListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the tokens that still work",
		Args:    cobra.NoArgs,
	}
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
		return callAndPrint(ctx, node, httpapi.ListTokens(), *asJSON, func(list struct{ Tokens []token }) error {
			return table("ID NAMESPACE SCOPES SANDBOX EXPIRES LABEL", list.Tokens, func(t token) []any {
				return []any{t.ID, t.Namespace, strings.Join(t.Scopes, ","), t.Sandbox, t.ExpiresAt, t.Label}
			})
		})
	})
	return cmd
}
