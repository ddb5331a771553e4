// Package cli holds the commands that are clients of a node, such as run, exec and cp. They build for every operating
// system, and send their requests through sdk/go/httpapi. Package daemon holds the commands that run a node.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/settings"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// These are the exit statuses. They differ so that a script can tell a failure of its code from a failed request.
const (
	exitCodeFailed = 1
	ExitError      = 2
)

// DefaultListen is where a node listens, and a client looks, unless told otherwise.
const DefaultListen = "127.0.0.1:7070"

// A Failure is an error with an exit status of its own.
type Failure struct {
	Err    error
	Status int
}

func (f Failure) Error() string { return f.Err.Error() }

// errCodeFailed makes the program exit with exitCodeFailed. Whoever returns it has already printed the reason.
var errCodeFailed = errors.New("the code failed")

// Root returns the sandbar command, with the client's subcommands and the given subcommands of a node.
func Root(node []*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:   "sandbar",
		Short: "Run untrusted code in named sandboxes that keep their files",
		Long: `Run untrusted code in named sandboxes that keep their files.

Client commands use SANDBAR_URL, and SANDBAR_TOKEN or SANDBAR_TOKEN_FILE. Without
them they use the node that "sandbar dev" last started. They exit with 1 if the code
failed, and with 2 if the request did; exec exits with its command's status.`,
		SilenceUsage: true, SilenceErrors: true, Version: sandbox.Release(),
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(node...)
	root.AddCommand(
		keygenCommand(),
		clusterCommand(),
		moveCommand(),
		runCommand(),
		lsCommand(),
		inspectCommand(),
		cpCommand(),
		rmCommand(),
		tokenCommand(),
		versionCommand(),
	)
	root.AddCommand(
		execCommand(),
		attachCommand(),
		psCommand(),
		logsCommand(),
		killCommand(),
		portsCommand(),
		snapshotCommand(),
		forkCommand(),
		sleepCommand(),
		restartCommand(),
	)
	root.AddCommand(backupCommand(), restoreCommand(), fsckCommand())
	root.AddCommand(templateCommand(), kitCommand(), upCommand(), diffCommand(), pullCommand())
	root.AddCommand(policyCommand(), secretCommand(), auditCommand(), usageCommand(), languagesCommand(), mcpCommand())

	return root
}

// Main runs the command line, and returns the exit status.
func Main(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal then kills the program.
	err := root.ExecuteContext(ctx)
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	switch dial, _ := errors.AsType[*net.OpError](err); {
	case err == nil:
		return 0
	case errors.Is(err, errCodeFailed):
		return exitCodeFailed
	case dial != nil && dial.Op == "dial":
		err = fmt.Errorf(`%w; start a node with "sandbar dev", or set SANDBAR_URL`, err)
	}
	fmt.Fprintln(os.Stderr, "sandbar:", Printable(err.Error()))
	if failure, ok := errors.AsType[Failure](err); ok {
		return failure.Status
	}
	return ExitError
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	asJSON := JSONFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		engine := "client-only"
		if info, ok := debug.ReadBuildInfo(); ok {
			for _, module := range info.Deps {
				if strings.HasSuffix(module.Path, "/v8go") {
					engine = module.Path + "@" + module.Version
				}
			}
		}
		if *asJSON {
			return PrintJSON(
				map[string]string{
					"version":  sandbox.Release(),
					"go":       runtime.Version(),
					"engine":   engine,
					"platform": platform,
				},
			)
		}
		fmt.Println("sandbar", sandbox.Release(), runtime.Version(), engine, platform)
		return nil
	}
	return cmd
}

// Group returns a command that only groups subcommands, and prints its help when it is run alone.
func Group(use, short string) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return cmd.Help()
	}}
}

// JSONFlag adds the --json flag to a command.
func JSONFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON, for scripts")
}

// PrintJSON prints a value as indented JSON, for a command that was given --json.
func PrintJSON(v any) error {
	out := json.NewEncoder(os.Stdout)
	out.SetEscapeHTML(false)
	out.SetIndent("", "  ")
	return out.Encode(v)
}

// Printable escapes the control characters that a terminal would act on. It keeps newlines and tabs.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// A DevNode is the content of the DevFile.
type DevNode struct {
	URL   string `json:"url"`
	Token string `json:"token"`
}

// DevFile returns the path of the file in which "sandbar dev" leaves its address and token for the other commands.
func DevFile() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "sandbar", "dev.json"), err
}

// findNode returns the node that the environment names, or else the node that "sandbar dev" last started. The token
// of that development node is never sent to another address.
func findNode() (httpapi.Node, error) {
	node := httpapi.Node{
		URL:   strings.TrimRight(strings.TrimSpace(os.Getenv("SANDBAR_URL")), "/"),
		Token: strings.TrimSpace(os.Getenv("SANDBAR_TOKEN")),
	}
	if file := os.Getenv("SANDBAR_TOKEN_FILE"); node.Token == "" && file != "" {
		var err error
		if node.Token, err = settings.ReadSecret(file); err != nil {
			return node, fmt.Errorf("SANDBAR_TOKEN_FILE: %w", err)
		}
	}
	dev := DevNode{URL: "http://" + DefaultListen}
	if path, err := DevFile(); err == nil {
		if data, err := os.ReadFile(path); err == nil {
			if err := json.Unmarshal(data, &dev); err != nil {
				return node, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	if node.URL == "" {
		node.URL = dev.URL
	}
	if node.Token == "" && node.URL == dev.URL {
		node.Token = dev.Token
	}
	switch {
	case !strings.HasPrefix(node.URL, "http://") && !strings.HasPrefix(node.URL, "https://"):
		return node, fmt.Errorf("SANDBAR_URL is %q; it must start with http:// or https://", node.URL)
	case node.Token == "":
		return node, errors.New(`no token: set SANDBAR_TOKEN, or start a node with "sandbar dev"`)
	}
	return node, nil
}

// withNode turns a function that needs a node into a command's RunE.
func withNode(run func(context.Context, httpapi.Node, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		node, err := findNode()
		if err != nil {
			return err
		}
		node.Waiting = func(reason string) { fmt.Fprintln(os.Stderr, "sandbar: waiting, because", Printable(reason)) }
		return run(cmd.Context(), node, args)
	}
}
