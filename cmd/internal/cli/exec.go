package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// maxStdin is the most input that still fits in a request once it is encoded in base64.
const maxStdin = 11 << 20

// An exitStatus makes the program exit with a remote command's status, and print nothing more.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

func parseEnv(pairs []string) (map[string]string, error) {
	env := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		env[name] = value
		if !ok {
			return nil, fmt.Errorf("--env %q must be NAME=VALUE", pair)
		}
	}
	return env, nil
}

func execCommand() *cobra.Command {
	var (
		e struct {
			sandbox.Exec
			KeepAwake bool `json:"keepAwake,omitempty"`
		}
		env           []string
		timeout       time.Duration
		detach, stdin bool
	)
	cmd := &cobra.Command{
		Use:   "exec SANDBOX [--] COMMAND...",
		Short: "Run a command in a sandbox's Linux VM",
		Long: `Run a command in a sandbox's Linux VM, and exit with its status.

One argument is a line for bash. Several are a program and its arguments; put --
before them if any starts with a hyphen.`,
		Example: `  sandbar exec user-123 'ls -l | wc -l'
  sandbar exec user-123 -i -- wc -c <report.pdf
  sandbar exec user-123 --detach -- python3 -m http.server 3000`,
		Args: cobra.MinimumNArgs(2), ValidArgsFunction: completeSandboxes,
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; if it is the command's, put -- before the command", err)
	})
	flags := cmd.Flags()
	flags.StringVar(&e.Cwd, "cwd", "", "the working directory (default /workspace)")
	flags.StringVarP(&e.User, "user", "u", "", "who runs it (default user)")
	flags.StringArrayVarP(&env, "env", "e", nil, "NAME=VALUE; may be repeated")
	flags.DurationVar(&timeout, "timeout", 0, "wall time limit (default 10m, or none with --detach)")
	flags.BoolVarP(&stdin, "stdin", "i", false, "give it all of standard input")
	flags.BoolVarP(&detach, "detach", "d", false, "run it in the background, and print its ID")
	flags.BoolVar(&e.KeepAwake, "keep-awake", false, "like --detach, and the sandbox does not sleep while it runs")
	asJSON := JSONFlag(cmd)

	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) (err error) {
		given := commandOf(args[1:])
		e.TimeoutMs = timeout.Milliseconds()
		e.Command = given.Command
		e.Argv = given.Argv
		e.Env, err = parseEnv(env)
		if err == nil && stdin {
			e.StdinBase64, err = io.ReadAll(io.LimitReader(os.Stdin, maxStdin+1))
			if len(e.StdinBase64) > maxStdin {
				err = fmt.Errorf(`the input is over the limit of %d MiB; copy it in with "sandbar cp"`, maxStdin>>20)
			}
		}
		var result *sandbox.ExecResult
		switch {
		case err != nil:
		case detach || e.KeepAwake:
			return callAndPrint(ctx, node, httpapi.StartProcess(args[0], e), *asJSON, func(p sandbox.Process) error {
				_, err := fmt.Println(Printable(p.ID))
				return err
			})
		case *asJSON:
			if err = node.Call(ctx, httpapi.Exec(args[0], e), &result); err == nil {
				err = PrintJSON(result)
			}
		default:
			err = node.Stream(ctx, httpapi.Exec(args[0], e), showUntil("result", &result))
		}
		if err != nil {
			return err
		}
		if result == nil {
			return errors.New("the node went away before the command ended")
		}
		return exited(result.ExitCode, result.Exit)
	})
	return cmd
}

// showUntil returns a handler that prints a stream's output, and decodes the event named last into into.
func showUntil(last string, into any) func(name string, data []byte) error {
	return func(name string, data []byte) error {
		var chunk struct{ Data []byte }
		if name == last {
			return json.Unmarshal(data, into)
		}
		if err := json.Unmarshal(data, &chunk); err != nil {
			return err
		}
		if name == "stderr" {
			return show(os.Stderr, chunk.Data)
		}
		return show(os.Stdout, chunk.Data)
	}
}

func exited(code int, how sandbox.Exit) error {
	if how.TimedOut {
		fmt.Fprintln(os.Stderr, "sandbar: the command ran out of time; give it more with --timeout")
	} else if how.Reason != "" {
		fmt.Fprintln(os.Stderr, "sandbar:", Printable(how.Reason))
	}
	if code == 0 {
		return nil
	}
	return exitStatus(code)
}
