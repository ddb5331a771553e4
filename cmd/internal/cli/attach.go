package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// restoreScreen undoes every mode that a session may have set, and leaves the cursor where it is.
const restoreScreen = "\x1b[?2026l\x1b7\x1b[?47l\x1b[r\x1b8\x1b[?1l\x1b[?7h" +
	"\x1b[?9;45;66;1000;1002;1003;1006;2004l\x1b[4l\x1b>\x0f\x1b(B\x1b)B\x1b[0 q\x1b[m\x1b[?25h\r\n"

var errDetached = errors.New("detached")

func attachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach SANDBOX [SESSION]",
		Short: "Attach this terminal to a session in a sandbox",
		Long: `Attach this terminal to a session in a sandbox, "main" by default, and start that
if it is not running. The session "activity" shows every run and command.

Ctrl-] detaches, and leaves the session running. A connection that breaks is made
again. If the session's program ends, this exits with its status.`,
		Example: "  sandbar attach user-123\n  sandbar attach user-123 repl --shell js\n  sandbar attach " +
			"user-123 activity",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: completeSandboxes,
	}
	shell := cmd.Flags().String(
		"shell",
		"",
		"bash or js, for a session that this starts (default bash, or js if the tier is isolate)",
	)
	watch := cmd.Flags().Bool("watch", false, "only watch; Ctrl-C then detaches too")
	key := cmd.Flags().String("detach-key", "ctrl-]", "ctrl- and a letter or one of @[\\]^_, or none")
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		session := append(args, sandbox.MainSession)[1]
		start := &terminalStart{Shell: *shell, Window: window()}
		if *watch || session == sandbox.Activity {
			start = nil
		}
		return attach(ctx, node, args[0], session, *key, start)
	})
	return cmd
}

// A terminalStart says what a new session runs. The node ignores it if the session is already running.
type terminalStart struct {
	Shell string `json:"shell,omitempty"`
	sandbox.Exec
	sandbox.Window
}

// startTerminal starts a session unless it is running, and sets start.Shell to the shell that the session has.
func startTerminal(ctx context.Context, node httpapi.Node, name, session string, start *terminalStart) error {
	response, err := node.Send(ctx, httpapi.StartTerminal(name, session, start))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK && start.Line() != "" {
		fmt.Fprintln(os.Stderr, "sandbar: the sandbox's session is still running, so the command was not started")
	}
	return json.NewDecoder(response.Body).Decode(start)
}

// attach connects this process's terminal to a session. If start is nil, it only watches.
func attach(ctx context.Context, node httpapi.Node, name, session, key string, start *terminalStart) (err error) {
	v := &viewer{
		node:        node,
		sandboxName: name,
		query:       httpapi.AttachTerminalQuery{Session: session},
		watches:     start == nil,
	}
	if v.detachKeys, err = parseKey(key); err != nil {
		return err
	}
	if v.watches {
		v.detachKeys += "\x03"
		v.query.Mode = "watch"
	} else if err := startTerminal(ctx, node, name, session, start); err != nil {
		return err
	} else {
		v.query.Shell = start.Shell // If the session is lost with its node, the next node starts the same shell.
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE)
	defer stop()
	ending, err := inRawMode(func() (*sandbox.Ending, error) { return v.view(ctx) })
	switch {
	case err == errDetached || ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "Detached.")
		return nil
	case err != nil:
		return err
	}
	return exited(ending.Code, sandbox.Exit{Reason: ending.Reason})
}

func parseKey(name string) (string, error) {
	key, control := strings.CutPrefix(strings.ToUpper(name), "CTRL-")
	if key == "NONE" {
		return "", nil
	}
	if !control || len(key) != 1 || key[0] < '@' || key[0] > '_' {
		return "", fmt.Errorf("--detach-key is %q; give one such as ctrl-] or ctrl-q, or none", name)
	}
	return string(key[0] - '@'), nil
}

// window returns the size of this process's terminal, or zero if standard output is not a terminal.
func window() sandbox.Window {
	if cols, rows, _ := term.GetSize(int(os.Stdout.Fd())); cols > 1 && rows > 0 {
		return sandbox.Window{Cols: min(cols, 1000), Rows: min(rows, 500)}
	}
	return sandbox.Window{}
}

// inRawMode calls view with the terminal in raw mode, and restores the terminal however view ends.
func inRawMode(view func() (*sandbox.Ending, error)) (*sandbox.Ending, error) {
	if was, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		defer term.Restore(int(os.Stdin.Fd()), was)
	}
	if term.IsTerminal(int(os.Stdout.Fd())) {
		defer enableEscapeSequences()()
		defer os.Stdout.WriteString(restoreScreen)
	}
	return view()
}
