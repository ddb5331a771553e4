package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// callAndPrint makes a request. With asJSON it prints the response unchanged. Otherwise it decodes the response, and
// leaves the printing to show.
func callAndPrint[T any](
	ctx context.Context,
	node httpapi.Node,
	r httpapi.Request,
	asJSON bool,
	show func(T) error,
) error {
	var response json.RawMessage
	if err := node.Call(ctx, r, &response); err != nil {
		return err
	}
	if asJSON {
		return PrintJSON(response)
	}
	var decoded T
	if err := json.Unmarshal(response, &decoded); err != nil {
		return err
	}
	return show(decoded)
}

// showNothing is for a command that prints only with --json.
func showNothing(sandbox.Sandbox) error { return nil }

// listAll returns every page of a list. The result is never nil, so that an empty list is printed as [].
func listAll[T any](ctx context.Context, node httpapi.Node, list httpapi.Request) ([]T, error) {
	items := httpapi.Items[T](list, func(r httpapi.Request, page any) error { return node.Call(ctx, r, page) })
	all, err := httpapi.Collect(items)
	return append([]T{}, all...), err
}

// isMissing reports whether the node says that a sandbox does not exist. Any other failure is left for the next
// request to report.
func isMissing(ctx context.Context, node httpapi.Node, name string) bool {
	return httpapi.HasCode(node.Call(ctx, httpapi.GetSandbox(name), nil), sandbox.SandboxNotFound)
}

// table prints rows under a header, and escapes anything in a cell that would break the layout.
func table[T any](header string, items []T, row func(T) []any) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, strings.ReplaceAll(header, " ", "\t"))
	flatten := strings.NewReplacer("\n", `\n`, "\t", `\t`)
	for _, item := range items {
		var cells []string
		for _, cell := range row(item) {
			if t, ok := cell.(time.Time); ok {
				cell = t.Local().Format(time.DateTime)
				if t.IsZero() {
					cell = "never"
				}
			}
			cells = append(cells, flatten.Replace(Printable(fmt.Sprint(cell))))
		}
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	return out.Flush()
}
