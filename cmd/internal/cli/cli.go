// Package cli holds the commands of sandbar.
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

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
	"github.com/sandbar-edge/sandbar/node"
)

// The exit statuses. A script can tell its code's failure from the request's.
const (
	exitCodeFailed = 1
	exitError      = 2
	// exitRemoved is that of a node that its cluster has forgotten.
	exitRemoved = 3
)

// errCodeFailed has been reported already.
var errCodeFailed = errors.New("the code failed")

// Main runs the command line, and returns the exit status.
func Main() int {
	root := &cobra.Command{
		Use:   "sandbar",
		Short: "Run untrusted code in named sandboxes that keep their files",
		Long: `Run untrusted code in named sandboxes that keep their files.

Client commands use SANDBAR_URL and SANDBAR_TOKEN. Without them they use the node
that "sandbar dev" last started. They exit with 1 if the code failed, and with 2
if the request did; exec exits with its command's status.`,
		SilenceUsage: true, SilenceErrors: true, Version: version(),
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(devCommand(), nodeCommand(), keygenCommand(), setupCommand(), doctorCommand(), clusterCommand(), moveCommand(), runCommand(), lsCommand(), inspectCommand(), cpCommand(), rmCommand(), tokenCommand(), versionCommand())
	root.AddCommand(execCommand(), attachCommand(), psCommand(), logsCommand(), killCommand(), portsCommand(), snapshotCommand(), forkCommand(), sleepCommand(), restartCommand())
	root.AddCommand(templateCommand(), kitCommand(), upCommand(), diffCommand(), pullCommand())
	root.AddCommand(policyCommand(), secretCommand(), auditCommand(), usageCommand(), languagesCommand(), mcpCommand())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills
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
	fmt.Fprintln(os.Stderr, "sandbar:", printable(err.Error()))
	if errors.Is(err, node.ErrRemoved) {
		return exitRemoved
	}
	return exitError
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" && info.Main.Version != "" {
		return info.Main.Version
	}
	return "development"
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if *asJSON {
			return printJSON(map[string]string{"version": version(), "go": runtime.Version(), "platform": platform})
		}
		fmt.Println("sandbar", version(), runtime.Version(), platform)
		return nil
	}
	return cmd
}

// group returns a command that only has others.
func group(use, short string) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
}

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON, for scripts")
}

func printJSON(v any) error {
	out := json.NewEncoder(os.Stdout)
	out.SetEscapeHTML(false)
	out.SetIndent("", "  ")
	return out.Encode(v)
}

// printable escapes what a terminal would act on, but for newlines and tabs.
func printable(text string) string {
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

// devFile is where "sandbar dev" leaves its address and token for the client.
func devFile() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "sandbar", "dev.json"), err
}

// connect returns the client. The dev node's token goes to that node alone.
func connect() (client.Client, error) {
	c, dev := client.Client{URL: os.Getenv("SANDBAR_URL"), Token: strings.TrimSpace(os.Getenv("SANDBAR_TOKEN"))}, client.Client{URL: "http://" + defaultListen}
	if path, err := devFile(); err == nil {
		if data, err := os.ReadFile(path); err == nil {
			if err := json.Unmarshal(data, &dev); err != nil {
				return c, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	if c.URL = strings.TrimRight(strings.TrimSpace(c.URL), "/"); c.URL == "" {
		c.URL = dev.URL
	}
	if c.Token == "" && c.URL == dev.URL {
		c.Token = dev.Token
	}
	switch {
	case !strings.HasPrefix(c.URL, "http://") && !strings.HasPrefix(c.URL, "https://"):
		return c, fmt.Errorf("SANDBAR_URL is %q; it must start with http:// or https://", c.URL)
	case c.Token == "":
		return c, errors.New(`no token: set SANDBAR_TOKEN, or start a node with "sandbar dev"`)
	}
	return c, nil
}

// withClient makes a command's RunE of a function that needs a client.
func withClient(run func(context.Context, client.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := connect()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}
