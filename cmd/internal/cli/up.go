package cli

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/branch"
	"github.com/sandbar-edge/sandbar/cmd/internal/kit"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// defaultSandboxName returns a name that is always the same for the same directory on the same machine.
func defaultSandboxName(dir string) string {
	dir, _ = filepath.Abs(dir)
	host, _ := os.Hostname()
	word := strings.Trim(
		regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(filepath.Base(dir)), "-"),
		"-",
	)
	return fmt.Sprintf("%.40s-%.3x", cmp.Or(word, "work"), sha256.Sum256([]byte(host+dir)))
}

// commandOf treats a single argument as a line for the shell, and several as a program and its arguments.
func commandOf(args []string) sandbox.Exec {
	if len(args) == 1 {
		return sandbox.Exec{Command: args[0]}
	}
	return sandbox.Exec{Argv: args}
}

func upCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up [--clone DIR] [--] [COMMAND...]",
		Short: "Make a sandbox ready, with a copy of a repository, and attach to it",
		Long: `Create a sandbox unless it exists, give it a copy of a git repository and some kits,
and attach to a command there; by default, a shell.

The copy has the history of HEAD and all uncommitted work, but no ignored file. It is
made once. "sandbar diff" and "sandbar pull" bring the work back. Ctrl-] detaches.`,
		Example: "  sandbar up --clone . --kit agent.yaml -- claude\n  sandbar up --name scratch --template docker",
	}
	var spec sandbox.Spec
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	dir := flags.String("clone", "", "a directory of the repository to copy")
	name := flags.String("name", "", "the sandbox's (default after the directory)")
	kits := flags.StringArray("kit", nil, "a kit's file; may be repeated")
	detach := flags.BoolP("detach", "d", false, "print the sandbox's name, and do not attach")
	template := flags.String("template", "", "NAME or NAME:VERSION")
	flags.StringVar(&spec.Size, "size", "", "nano, xs, s, m, l or xl")
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) (err error) {
		set, err := kit.Load(*kits)
		if err != nil {
			return err
		}
		if spec.Template, spec.TemplateVersion, err = parseTemplate(*template); err != nil {
			return err
		}
		var repository *branch.Repository
		if *dir != "" {
			if repository, err = branch.Open(ctx, *dir); err != nil {
				return err
			}
			*name = cmp.Or(*name, defaultSandboxName(repository.Top))
			if err := repository.CheckName(*name); err != nil {
				return err
			}
		}
		*name = cmp.Or(*name, defaultSandboxName("."))
		described, err := createForKits(ctx, node, *name, set, spec)
		if err == nil && repository != nil && !repository.Has(*name, described.Spec.Labels) {
			fmt.Fprintf(os.Stderr, "Copying %s to sandbox %s.\n", Printable(repository.Top), Printable(*name))
			err = repository.Clone(node, *name)
		}
		if err == nil && len(set.Kits) > 0 {
			_, err = applyKits(ctx, node, *name, set)
		}
		if err != nil {
			return err
		}
		start := terminalStart{Exec: commandOf(args), Window: window()}
		if repository != nil {
			start.Cwd = sandbox.Root
			defer fmt.Fprintf(
				os.Stderr,
				"\"sandbar diff %s\" shows its work, and \"sandbar pull %[1]s\" makes that a branch.\n",
				Printable(*name),
			)
		}
		if !*detach {
			return attach(ctx, node, *name, sandbox.MainSession, "ctrl-]", &start)
		}
		if len(args) > 0 {
			err = startTerminal(ctx, node, *name, sandbox.MainSession, &start)
		}
		fmt.Println(Printable(*name))
		return err
	})
	return cmd
}

// withWork returns a command's RunE, which fetches a sandbox's work into the current repository and then calls run.
func withWork(run func(name string, work *branch.Work) error) func(*cobra.Command, []string) error {
	return withNode(func(ctx context.Context, node httpapi.Node, names []string) error {
		repository, err := branch.Open(ctx, ".")
		if err != nil {
			return err
		}
		if len(names) == 0 {
			for _, name := range repository.Sandboxes() {
				if !isMissing(ctx, node, name) {
					names = append(names, name)
				}
			}
		}
		if len(names) == 0 {
			return errors.New(`no sandbox has a copy of this repository; "sandbar up --clone ." makes one`)
		}
		if len(names) > 1 {
			return fmt.Errorf("name one of this repository's sandboxes: %s", strings.Join(names, ", "))
		}
		work, err := repository.Fetch(node, names[0])
		if err != nil {
			return err
		}
		err = run(names[0], work)
		for _, what := range work.Missing() {
			fmt.Fprintln(os.Stderr, "sandbar: only the sandbox has", what)
		}
		return err
	})
}

// showDiff prints the diff line by line, so that show never gets half of a character.
func showDiff(work *branch.Work, options ...string) error {
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(work.Diff(w, options...)) }()
	for lines := bufio.NewReaderSize(r, 64<<10); ; {
		line, end := lines.ReadSlice('\n')
		if err := show(os.Stdout, line); err != nil || end == io.EOF {
			return err
		}
		if end != nil && end != bufio.ErrBufferFull {
			return end
		}
	}
}

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "diff [SANDBOX]",
		Short:             "Show what a sandbox has changed in its copy of this repository",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeSandboxes,
	}
	stat := cmd.Flags().Bool("stat", false, "only list the files")
	binary := cmd.Flags().Bool("binary", false, "with the content of binary files, for git apply")
	cmd.MarkFlagsMutuallyExclusive("stat", "binary")
	cmd.RunE = withWork(func(_ string, work *branch.Work) error {
		switch {
		case *stat:
			return showDiff(work, "--stat", "--summary")
		case *binary:
			return showDiff(work, "--binary")
		}
		return showDiff(work)
	})
	return cmd
}

func pullCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "pull [SANDBOX]",
		Short:             "Bring a sandbox's work back as the branch sandbar/SANDBOX",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeSandboxes,
		Long: `Bring a sandbox's commits back as the branch sandbar/SANDBOX, with one more for what it
has not committed. The working tree, the index and the current branch stay as they are.`,
	}
	force := cmd.Flags().Bool("force", false, "replace the branch even if it has other commits")
	asJSON := JSONFlag(cmd)
	cmd.RunE = withWork(func(name string, work *branch.Work) error {
		tip, changed, err := work.Pull(*force)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return PrintJSON(
				map[string]any{
					"branch":  branch.Branch(name),
					"commit":  tip,
					"changed": changed,
					"risky":   append([]string{}, work.Risks()...),
				},
			)
		case !changed:
			fmt.Printf("%s is up to date.\n", Printable(branch.Branch(name)))
			return nil
		}
		err = showDiff(work, "--stat", "--summary")
		fmt.Printf("The work is on the branch %s, at %.12s.\n", Printable(branch.Branch(name)), tip)
		for _, file := range work.Risks() {
			fmt.Fprintf(
				os.Stderr,
				"sandbar: read %q before you check the branch out, since your tools may then run it\n",
				file,
			)
		}
		return err
	})
	return cmd
}
