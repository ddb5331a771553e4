package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

func policyCommand() *cobra.Command {
	cmd := Group("policy", "Set what a sandbox may reach, and explain verdicts")
	cmd.AddCommand(policyCheckCommand(), policySetCommand(), policyScanCommand(), &cobra.Command{
		Use:               "show SANDBOX",
		Short:             "Print a sandbox's network, as JSON",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxes,
		RunE: withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
			return callAndPrint(ctx, node, httpapi.GetSandbox(args[0]), false, func(s sandbox.Sandbox) error {
				return PrintJSON(s.Spec.Network)
			})
		}),
	})
	return cmd
}

// readNetwork reads a network policy from a file. It does not decode the JSON, so that the node can report an unknown
// field by name.
func readNetwork(file string) (json.RawMessage, error) {
	text, err := readCode(nil, file)
	if err == nil && !json.Valid([]byte(text)) {
		err = fmt.Errorf("%s is not JSON: %w", file, json.Unmarshal([]byte(text), new(any)))
	}
	return json.RawMessage(text), err
}

func policyCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check [SANDBOX] URL", Short: "Explain the verdict that a request would get",
		Long: `Explain the verdict that a request would get, or with HOST:PORT a connection, and exit
with 1 if that is a denial. Without a sandbox it is the namespace's default spec's.`,
		Example: "  sandbar policy check user-123 https://api.github.com/user -X DELETE",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: completeSandboxes,
	}
	method := cmd.Flags().StringP("method", "X", "", "the request's method (default GET)")
	file := cmd.Flags().StringP("file", "f", "", "try the network in this JSON file, in place of the sandbox's")
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) (err error) {
		check := map[string]any{"target": args[len(args)-1], "method": *method}
		if len(args) == 2 {
			check["sandbox"] = args[0]
		}
		if *file != "" {
			if check["network"], err = readNetwork(*file); err != nil {
				return err
			}
		}
		return printVerdict(ctx, node, httpapi.CheckPolicy(check), *asJSON, describeNetworkVerdict)
	})
	return cmd
}

// A networkVerdict is the node's explanation of whether a request would be allowed.
type networkVerdict struct {
	Allowed, Inspected  bool
	By, Reason, Webhook string
	Addresses, Secrets  []string
}

func describeNetworkVerdict(v networkVerdict) (lines []string, refused bool) {
	if !v.Allowed {
		return []string{v.Reason}, true
	}
	lines = append(lines, "Allowed by "+v.By+".")
	note := func(label, text string) {
		if text != "" {
			lines = append(lines, label+": "+text)
		}
	}
	note("Addresses", strings.Join(v.Addresses, ", "))
	note("Secrets added", strings.Join(v.Secrets, ", "))
	note("Webhook", v.Webhook)
	note("But", v.Reason)
	if v.Inspected {
		lines = append(lines, "The gate intercepts TLS to this host.")
	}
	return lines, false
}

// printVerdict makes a request and prints the node's verdict. It returns errCodeFailed if the verdict is a refusal.
func printVerdict[T any](
	ctx context.Context,
	node httpapi.Node,
	r httpapi.Request,
	asJSON bool,
	describe func(T) (lines []string, refused bool),
) error {
	var answer json.RawMessage
	var decoded T
	if err := node.Call(ctx, r, &answer); err != nil {
		return err
	}
	err := json.Unmarshal(answer, &decoded)
	lines, refused := describe(decoded)
	if asJSON {
		err = cmp.Or(err, PrintJSON(answer))
	} else if len(lines) > 0 {
		fmt.Println(Printable(strings.Join(lines, "\n")))
	}
	if err == nil && refused {
		return errCodeFailed
	}
	return err
}

func policySetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set SANDBOX",
		Short: "Replace a sandbox's network, and create it if need be",
		Example: "  sandbar policy set user-123 --preset balanced --allow api.example.com --deny " +
			"gitlab.com\n  sandbar policy set user-123 --file network.json",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	var n sandbox.Network
	flags := cmd.Flags()
	flags.StringVar(&n.Preset, "preset", sandbox.Locked, "locked, balanced or open")
	deny := flags.StringSlice("deny", nil, "hosts or ranges to deny, which come first")
	allow := flags.StringSlice("allow", nil, "hosts or ranges to allow")
	file := flags.StringP("file", "f", "", "the whole network, as JSON; - for standard input")
	cmd.MarkFlagsOneRequired("preset", "deny", "allow", "file")
	for _, other := range []string{"preset", "deny", "allow"} {
		cmd.MarkFlagsMutuallyExclusive("file", other)
	}
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) (err error) {
		for i, target := range append(*deny, *allow...) {
			rule := sandbox.Rule{Host: target, Action: "allow"}
			if i < len(*deny) {
				rule.Action = "deny"
			}
			if strings.Count(target, "/") == 1 {
				rule.Host = ""
				rule.CIDR = target
			}
			n.Rules = append(n.Rules, rule)
		}
		spec := map[string]any{"network": n}
		if *file != "" {
			if spec["network"], err = readNetwork(*file); err != nil {
				return err
			}
		}
		if isMissing(ctx, node, args[0]) {
			return node.Call(ctx, httpapi.CreateSandbox(args[0], spec), nil)
		}
		return node.Call(ctx, httpapi.UpdateSandbox(args[0], httpapi.UpdateSandboxQuery{}, spec), nil)
	})
	return cmd
}

func policyScanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scan FILE",
		Short: "Scan code, and exit with 1 if the namespace would not run it",
		Args:  cobra.ExactArgs(1),
	}
	language := cmd.Flags().StringP(
		"language",
		"l",
		"",
		"javascript, typescript, python or bash (default by the file's extension)",
	)
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		code, err := readCode(nil, args[0])
		if err != nil {
			return err
		}
		byName := map[string]string{".py": "python", ".sh": "bash", ".ts": "typescript", ".mts": "typescript",
			".cts": "typescript"}[strings.ToLower(filepath.Ext(args[0]))]
		return printVerdict(
			ctx,
			node,
			httpapi.ScanCode(map[string]string{"code": code, "language": cmp.Or(*language, byName)}),
			*asJSON,
			func(scan struct {
				Findings []string
				Refused  bool
			}) ([]string, bool) {
				return scan.Findings, scan.Refused
			},
		)
	})
	return cmd
}
