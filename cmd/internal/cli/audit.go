package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// maxAuditLine is enough for an event with the largest code and modules, even if every byte is escaped.
const maxAuditLine = 32 << 20

// eachLine calls do with each line that is not blank, and with its line number.
func eachLine(from io.Reader, do func(number int, line []byte) error) error {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, maxAuditLine)
	for number := 1; lines.Scan(); number++ {
		if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 {
			if err := do(number, line); err != nil {
				// A broken stream ends in part of a line. Report the break, and not the bad line.
				return cmp.Or(lines.Err(), err)
			}
		}
	}
	return lines.Err()
}

// readExport asks for an export of the audit log, and passes the export to read.
func readExport(
	ctx context.Context,
	node httpapi.Node,
	query httpapi.ExportAuditEventsQuery,
	read func(io.Reader) error,
) error {
	response, err := node.Send(ctx, httpapi.ExportAuditEvents(query))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return read(response.Body)
}

func showEvent(line []byte) error {
	var e struct {
		Time                                          time.Time
		Action, Sandbox, Actor, Target, Code, Outcome string
		Paths                                         []string
	}
	if err := json.Unmarshal(line, &e); err != nil {
		return err
	}
	subject := cmp.Or(e.Target, e.Code, strings.Join(e.Paths, " "))
	text := fmt.Sprintf(
		"%s  %-16s %-13s %-12s %-8s %.120s",
		e.Time.Local().Format(time.DateTime),
		e.Action,
		e.Outcome,
		cmp.Or(e.Sandbox, "-"),
		e.Actor,
		subject,
	)
	_, err := fmt.Println(strings.ReplaceAll(Printable(strings.TrimSpace(text)), "\n", `\n`))
	return err
}

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "audit [SANDBOX]",
		Short:             "Show the latest events; export or verify the log",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeSandboxes,
		Example: "  sandbar audit user-123 --follow\n  sandbar audit export >audit.jsonl\n  sandbar audit " +
			"verify audit.jsonl",
	}
	namespace := cmd.PersistentFlags().String("namespace", "", "for the admin token: another than default")
	follow := cmd.Flags().BoolP("follow", "f", false, "go on with events as they come")
	limit := cmd.Flags().IntP("limit", "n", 20, "how many of the latest to show")
	asJSON := cmd.Flags().Bool("json", false, "print JSON Lines, for scripts")
	query := func(args []string) httpapi.ExportAuditEventsQuery {
		return httpapi.ExportAuditEventsQuery{Namespace: *namespace, Sandbox: optionalArg(args)}
	}
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		show := showEvent
		if *asJSON {
			show = func(line []byte) error {
				_, err := fmt.Printf("%s\n", line)
				return err
			}
		}
		var page struct {
			Events       []json.RawMessage
			MissingNodes []string
		}
		latest := httpapi.ListAuditEventsQuery{Limit: max(*limit, 1), Namespace: *namespace, Sandbox: optionalArg(args)}
		if err := node.Call(ctx, httpapi.ListAuditEvents(latest), &page); err != nil {
			return err
		}
		warnMissing(page.MissingNodes)
		newest := struct{ Time time.Time }{time.Unix(1e8, 0)}
		for i, event := range slices.Backward(page.Events) {
			if err := json.Unmarshal(event, &newest); err != nil || i >= *limit {
				continue
			}
			if err := show(event); err != nil {
				return err
			}
		}
		if !*follow {
			return nil
		}
		more := query(args)
		more.Follow = true
		more.Since = newest.Time
		err := readExport(ctx, node, more, func(lines io.Reader) error {
			return eachLine(lines, func(_ int, line []byte) error { return show(line) })
		})
		if ctx.Err() != nil {
			return nil
		}
		return errors.Join(errors.New("the node stopped sending events"), err)
	})
	cmd.AddCommand(&cobra.Command{
		Use:               "export [SANDBOX]",
		Short:             "Print all events as JSON Lines, oldest first",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeSandboxes,
		RunE: withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
			return readExport(ctx, node, query(args), func(lines io.Reader) error {
				_, err := io.Copy(os.Stdout, lines)
				return err
			})
		}),
	}, &cobra.Command{
		Use:   "verify [FILE]",
		Short: "Check the hash chains of an export, or of the cluster's log; exit with 1 if one is broken",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return verifyFile(args[0])
			}
			return withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
				return readExport(ctx, node, query(nil), verify)
			})(cmd, nil)
		},
	})
	return cmd
}

// optionalArg returns a command's only argument, or "" if there is none.
func optionalArg(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

func warnMissing(nodes []string) {
	if len(nodes) > 0 {
		fmt.Fprintln(
			os.Stderr,
			"sandbar: these nodes did not answer, so their part is missing:",
			Printable(strings.Join(nodes, ", ")),
		)
	}
}

func usageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "usage [SANDBOX]",
		Short:             "Show what a sandbox or the namespace has used, and its cost",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	namespace := cmd.Flags().String("namespace", "", "for the admin token: another than default")
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		r := httpapi.GetNamespaceUsage(httpapi.GetNamespaceUsageQuery{Namespace: *namespace})
		if len(args) == 1 && *namespace != "" {
			return errors.New("give a sandbox or --namespace; a sandbox is always of the token's own namespace")
		}
		if len(args) == 1 {
			r = httpapi.GetUsage(args[0])
		}
		return callAndPrint(ctx, node, r, *asJSON, showUsage)
	})
	return cmd
}

func showUsage(u struct {
	Runs, CPUMs, MemoryByteSeconds, StoredBytes, EgressBytes, IngressBytes float64
	MissingNodes                                                           []string
	Cost                                                                   map[string]any
}) error {
	const mib = 1 << 20
	warnMissing(u.MissingNodes)
	return table("WHAT USED COST", [][3]string{
		{
			"Runs",
			fmt.Sprintf("%.0f", u.Runs),
		},
		{"Processor", fmt.Sprintf("%.3f s", u.CPUMs/1000), "cpu"},
		{"Memory", fmt.Sprintf("%.0f MiB-seconds", u.MemoryByteSeconds/mib), "memory"},
		{
			"Stored",
			fmt.Sprintf("%.2f MiB", u.StoredBytes/mib),
			"storage",
		},
		{"Sent", fmt.Sprintf("%.2f MiB", u.EgressBytes/mib), "egress"},
		{"Received", fmt.Sprintf("%.2f MiB", u.IngressBytes/mib)},
		{"All", "", "total"},
	}, func(row [3]string) []any {
		if cost, priced := u.Cost[row[2]]; priced {
			return []any{row[0], row[1], fmt.Sprintf("%.6f %v", cost, u.Cost["currency"])}
		}
		if row[2] == "total" {
			return []any{row[0], row[1], "no rates are set"}
		}
		return []any{row[0], row[1], ""}
	})
}
