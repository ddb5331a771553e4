package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/backup"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the whole cluster into a file, while it serves",
		Args:  cobra.ExactArgs(1),
		Long: `Copy the whole cluster into a file, or with - to standard output, while it serves: every
sandbox, snapshot, template, token, policy and secret, the audit log and usage. The file
is checked as it arrives, and appears only once it is whole. It is not encrypted.

Exits with 1 if the backup is usable and something was left out, such as a dead node's log.`,
		Example: "  sandbar backup monday.sandbar\n  sandbar backup --jurisdiction eu - | age -r \"$KEY\" " +
			">eu.sandbar.age",
	}
	only := cmd.Flags().StringSlice(
		"jurisdiction",
		nil,
		`only the files and logs that are bound to these; "none" is for the rest`,
	)
	lacking := cmd.Flags().Bool("partial", false, "leave out the sandboxes whose files no node can give")
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		to := os.Stdout
		partial := args[0] + ".partial-" + rand.Text()[:8]
		toStdout := args[0] == "-"
		info, err := os.Stat(args[0])
		if toStdout && isTerminal(to) || !toStdout && err == nil && !info.Mode().IsRegular() {
			return errors.New("give the name of a plain file, or - and a pipe")
		}
		if !toStdout {
			if to, err = os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
				return err
			}
			defer os.Remove(partial)
			defer to.Close()
		}
		response, err := node.Send(
			ctx,
			httpapi.TakeBackup(httpapi.TakeBackupQuery{Jurisdiction: *only, Partial: *lacking}),
		)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		p := newProgress(isTerminal(os.Stderr))
		all, err := backup.Check(io.TeeReader(response.Body, io.MultiWriter(to, p)))
		p.finish()
		if err == nil && !toStdout {
			if err = cmp.Or(to.Sync(), to.Close()); err == nil {
				err = os.Rename(partial, args[0])
			}
		}
		if err != nil {
			return fmt.Errorf("no backup was made: %w", err)
		}
		return describeBackup("Backed up", all[0])
	})
	return cmd
}

// describeBackup prints a backup's summary. It returns errCodeFailed if the backup left something out.
func describeBackup(verb string, s backup.Summary) error {
	text := fmt.Sprintf(
		"%s %d sandboxes of cluster %s, with every write from before %s.\n",
		verb,
		s.Sandboxes,
		s.Cluster,
		s.StartedAt.Format(time.RFC3339),
	)
	if s.AwakeVMs > 0 {
		text += fmt.Sprintf(
			"Sandboxes whose VM was awake: %d. The backup has their files as last committed, and none of "+
				"their processes. To keep a sandbox's processes, put it to sleep first.\n",
			s.AwakeVMs,
		)
	}
	if len(s.Jurisdictions) > 0 {
		text += fmt.Sprintf("Some of its files or logs are bound to: %s.\n", strings.Join(s.Jurisdictions, ", "))
	}
	for _, omission := range s.Omissions {
		text += "Left out: " + omission + "\n"
	}
	fmt.Fprint(os.Stderr, Printable(text))
	if len(s.Omissions) > 0 {
		return errCodeFailed
	}
	return nil
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore FILE...", Short: "Fill an empty cluster from a backup", Args: cobra.MinimumNArgs(1),
		Long: `Fill an empty cluster from a backup, or from one for each jurisdiction. Each file is read
to its end first, and nothing changes if one is damaged. If a restore is interrupted, repeat it.

Exits with 1 if something was left out.`,
		Example: "  sandbar restore --check monday.sandbar\n  sandbar restore monday.sandbar",
	}
	check := cmd.Flags().Bool("check", false, "only read the files, and say what they hold; needs no cluster")
	partial := cmd.Flags().Bool(
		"partial",
		false,
		"leave out what is bound to a jurisdiction that has no node, and secrets that no key opens",
	)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		var files []io.Reader
		var summaries []backup.Summary
		for _, name := range names {
			f, err := os.Open(name)
			if err != nil {
				return err
			}
			defer f.Close()
			found, err := backup.Check(f)
			if err == nil && !*check {
				_, err = f.Seek(0, io.SeekStart)
			}
			files = append(files, f)
			summaries = append(summaries, found...)
			if err != nil {
				return fmt.Errorf("%s: %w; nothing was changed", name, err)
			}
			if slices.ContainsFunc(found, func(s backup.Summary) bool {
				return s.Cluster != summaries[0].Cluster
			}) && !*check {
				return fmt.Errorf("%s and %s are of different clusters; restore those of one", names[0], name)
			}
		}
		if !*check {
			return withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
				return restore(ctx, node, io.MultiReader(files...), *partial)
			})(cmd, nil)
		}
		var omitted error
		for _, s := range summaries {
			omitted = cmp.Or(describeBackup("The backup is intact. It has", s), omitted)
		}
		return omitted
	}
	return cmd
}

func restore(ctx context.Context, node httpapi.Node, files io.Reader, partial bool) error {
	p := newProgress(isTerminal(os.Stderr))
	r := httpapi.RestoreBackup(httpapi.RestoreBackupQuery{Partial: partial})
	response, err := node.Send(ctx, r.WithBody(io.TeeReader(files, p)))
	p.finish()
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var summary backup.Summary
	if err := json.NewDecoder(response.Body).Decode(&summary); err != nil {
		return err
	}
	return describeBackup("Restored", summary)
}
