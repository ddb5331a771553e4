package cli

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

type fsckReport struct {
	Sandboxes, Chunks, Bytes, Repaired int64
	Damaged                            []struct {
		Namespace, Sandbox, Snapshot, Node string
		Paths                              []string
	}
	Unchecked []string
}

func fsckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "fsck", Short: "Read every copy of every file, and repair what another copy allows", Args: cobra.NoArgs,
		Long: `Read every copy of every file and each node's audit log, while the cluster serves, and repair
what another copy allows. Exits with 1 if something is lost, or could not be read.`,
	}
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
		answer, err := followLog[json.RawMessage](ctx, node, httpapi.Fsck())
		var r fsckReport
		if err == nil {
			err = json.Unmarshal(*answer, &r)
		}
		if err == nil && *asJSON {
			err = PrintJSON(answer)
		} else if err == nil {
			_, err = fmt.Print(Printable(r.String()))
		}
		if err == nil && len(r.Damaged)+len(r.Unchecked) > 0 {
			return errCodeFailed
		}
		return err
	})
	return cmd
}

func (r fsckReport) String() string {
	text := fmt.Sprintf(
		"Read %d chunks (%.1f MiB) of %d sandboxes, and repaired %d.\n",
		r.Chunks,
		float64(r.Bytes)/(1<<20),
		r.Sandboxes,
		r.Repaired,
	)
	for _, d := range r.Damaged {
		where := fmt.Sprintf("sandbox %q of namespace %q", d.Sandbox, d.Namespace)
		if d.Node != "" {
			where = fmt.Sprintf("the audit log of node %q", d.Node)
		} else if d.Snapshot != "" {
			where = "snapshot " + d.Snapshot + " of " + where
		}
		text += fmt.Sprintf("Lost, in %s: %q\n", where, d.Paths)
	}
	for _, why := range r.Unchecked {
		text += "Not read: " + why + "\n"
	}
	return text
}
