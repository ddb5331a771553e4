package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
)

// request makes a call whose answer is printed as it is with --json, or else
// decoded and handed to show.
func request[T any](
	ctx context.Context,
	c client.Client,
	method, path string,
	in any,
	asJSON bool,
	show func(T) error,
) error {
	var answer json.RawMessage
	if err := c.JSON(ctx, method, path, in, &answer); err != nil {
		return err
	}
	if asJSON {
		return PrintJSON(answer)
	}
	var decoded T
	if err := json.Unmarshal(answer, &decoded); err != nil {
		return err
	}
	return show(decoded)
}

// pages gathers a whole list, whose items are under field in each page.
func pages[T any](ctx context.Context, c client.Client, path, field string) ([]T, error) {
	all := []T{}
	for cursor := ""; ; {
		var page map[string]json.RawMessage
		var items []T
		if err := c.JSON(ctx, "GET", path+"&cursor="+cursor, nil, &page); err != nil {
			return nil, err
		}
		if err := json.Unmarshal(page[field], &items); err != nil {
			return nil, err
		}
		all = append(all, items...)
		if json.Unmarshal(page["nextCursor"], &cursor) != nil {
			return all, nil
		}
	}
}

// table prints rows under a header, with each cell kept to itself.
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
