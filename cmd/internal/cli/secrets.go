package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

func secretCommand() *cobra.Command {
	cmd := Group("secret", "Set, list and delete the secrets that rules add to requests")
	list := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List secrets, without their values",
		Args:    cobra.NoArgs,
	}
	asJSON := JSONFlag(list)
	list.RunE = withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
		return callAndPrint(
			ctx,
			node,
			httpapi.ListSecrets(),
			*asJSON,
			func(list struct{ Secrets []sandbox.Secret }) error {
				return table("NAME HOSTS SANDBOX EXPIRES UPDATED", list.Secrets, func(s sandbox.Secret) []any {
					return []any{s.Name, strings.Join(s.Hosts, ","), s.Sandbox, s.ExpiresAt, s.UpdatedAt}
				})
			},
		)
	})
	cmd.AddCommand(secretSetCommand(), list, &cobra.Command{
		Use: "rm NAME", Short: "Delete a secret, and end the requests that use it", Args: cobra.ExactArgs(1),
		RunE: withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
			return node.Call(ctx, httpapi.DeleteSecret(args[0]), nil)
		}),
	})
	return cmd
}

func secretSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set NAME", Short: "Set or replace a secret, from standard input",
		Example: `  printenv GITHUB_TOKEN | sandbar secret set github --host github.com,api.github.com`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New(
					"give only the secret's name; its value comes on standard input, " +
						"so that no list of processes shows it",
				)
			}
			return nil
		},
	}
	hosts := cmd.Flags().StringSlice(
		"host",
		nil,
		"the only hosts that it is sent to, such as api.example.com or *.example.com",
	)
	only := cmd.Flags().String("sandbox", "", "the only sandbox that may use it")
	ttl := cmd.Flags().Duration("ttl", 0, "how long it lasts (default for good)")
	cmd.MarkFlagRequired("host")
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		value, err := readSecret()
		if err != nil {
			return err
		}
		if !utf8.Valid(value) {
			return errors.New("the value is not UTF-8; save it as UTF-8")
		}
		body := map[string]any{"value": string(value), "hosts": *hosts, "sandbox": *only}
		if *ttl != 0 {
			body["expiresAt"] = time.Now().Add(*ttl)
		}
		return node.Call(ctx, httpapi.SetSecret(args[0], body), nil)
	})
	return cmd
}

func readSecret() ([]byte, error) {
	if !isTerminal(os.Stdin) {
		return io.ReadAll(io.LimitReader(withoutBOM(os.Stdin), 64<<10))
	}
	fmt.Fprint(os.Stderr, "Value: ")
	defer fmt.Fprintln(os.Stderr)
	return term.ReadPassword(int(os.Stdin.Fd()))
}
