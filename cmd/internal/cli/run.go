package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func runCommand() *cobra.Command {
	var (
		run         sandbox.Run
		file, input string
		env         []string
		timeout     time.Duration
		once        bool
	)
	cmd := &cobra.Command{
		Use:   "run SANDBOX [CODE]",
		Short: "Run JavaScript or TypeScript in a sandbox",
		Long: `Run JavaScript or TypeScript in a sandbox, which is created on first use.

The code is the last argument, or --file, or else standard input. Its output is
printed as it comes, and then its result.`,
		Example: `  sandbar run user-123 '6 * 7'
  sandbar run user-123 --file report.ts --input '{"year": 2026}'
  echo 'Math.PI' | sandbar run --once`,
		Args:              cobra.MaximumNArgs(2),
		ValidArgsFunction: completeSandboxes,
	}
	flags := cmd.Flags()
	flags.BoolVar(&once, "once", false, "use no sandbox, but an isolate or a microVM that is thrown away")
	flags.StringVarP(&file, "file", "f", "", "read the code from a file")
	flags.StringVarP(&run.Language, "language", "l", "", "javascript or typescript (default by the file's extension)")
	flags.StringVar(&run.Tier, "tier", "", `"vm" runs it in Node, in the microVM (default by the sandbox's tier)`)
	flags.StringVar(&input, "input", "", "JSON that the code sees as input")
	flags.StringArrayVarP(&env, "env", "e", nil, "NAME=VALUE for process.env; may be repeated")
	flags.DurationVar(&timeout, "timeout", 0, "wall time limit (default 30s)")
	flags.IntVar(&run.MemoryMB, "memory-mb", 0, "memory limit (default 128)")
	flags.StringSliceVar(&run.Bindings, "binding", nil, "bindings of the namespace that the code can call through env")
	flags.BoolVar(&run.Fresh, "fresh", false, "run at once, on the sandbox's files, without its variables")
	asJSON := jsonFlag(cmd)

	cmd.RunE = withClient(func(ctx context.Context, c client.Client, args []string) (err error) {
		path := "/v1/run"
		if !once {
			if len(args) == 0 {
				return errors.New("name a sandbox, or pass --once")
			}
			path, args = client.Sandbox(args[0])+"/run", args[1:]
		}
		if run.Code, err = readCode(args, file); err != nil {
			return err
		}
		if run.Language == "" && strings.HasSuffix(strings.ToLower(filepath.Ext(file)), "ts") {
			run.Language = "typescript"
		}
		if run.Input = json.RawMessage(input); input != "" && !json.Valid(run.Input) {
			return errors.New(`--input must be JSON; quote text twice, as in --input '"text"'`)
		}
		run.TimeoutMs = int(timeout.Milliseconds())
		if run.Env, err = parseEnv(env); err != nil {
			return err
		}
		if !*asJSON {
			return streamRun(ctx, c, path, run)
		}
		var result sandbox.Result
		if err := c.JSON(ctx, "POST", path, run, &result); err != nil {
			return err
		}
		if err := printJSON(result); err != nil || result.Error == nil {
			return err
		}
		return errCodeFailed
	})
	return cmd
}

// asSaved reads text that may start with a byte order mark.
func asSaved(file io.Reader) io.Reader {
	return transform.NewReader(file, unicode.BOMOverride(transform.Nop))
}

func readCode(args []string, file string) (string, error) {
	from := os.Stdin
	switch {
	case len(args) > 1 || len(args) == 1 && file != "":
		return "", errors.New("give the code once: as one quoted argument, with --file, or on standard input")
	case len(args) == 1 && args[0] != "-":
		return args[0], nil
	case file != "" && file != "-":
		var err error
		if from, err = os.Open(file); err != nil {
			return "", err
		}
		defer from.Close()
	case len(args) == 0 && file == "" && isTerminal(from):
		return "", errors.New("give the code after the sandbox's name, with --file, or on standard input")
	}
	code, err := io.ReadAll(io.LimitReader(asSaved(from), sandbox.MaxCodeBytes+1))
	switch {
	case err != nil:
	case len(code) > sandbox.MaxCodeBytes:
		err = fmt.Errorf("the code is over the limit of %d bytes; copy it into the workspace and import it", sandbox.MaxCodeBytes)
	case !utf8.Valid(code):
		err = errors.New("the code is not UTF-8; save it as UTF-8")
	}
	return string(code), err
}

func streamRun(ctx context.Context, c client.Client, path string, run sandbox.Run) error {
	var result *sandbox.Result
	err := c.Events(ctx, "POST", path, run, showUntil("result", &result))
	switch {
	case err != nil:
		return err
	case result == nil:
		return errors.New("the node went away before the run ended")
	case result.Truncated:
		fmt.Fprintln(os.Stderr, "sandbar: the output or the result was cut at its limit")
	}
	if e := result.Error; e != nil {
		report := e.Stack
		if !strings.Contains(report, e.Message) {
			report = strings.TrimSpace(e.Name + ": " + e.Message + "\n" + e.Stack)
		}
		fmt.Fprintln(os.Stderr, printable(report))
		return errCodeFailed
	}
	text := string(result.Result)
	if text == "null" {
		return nil
	}
	json.Unmarshal(result.Result, &text) // a string is shown without its quotes
	return show(os.Stdout, []byte(text+"\n"))
}

// show writes untrusted bytes: exactly to a pipe or a file, and with escape
// sequences disarmed to a terminal.
func show(to *os.File, data []byte) error {
	if isTerminal(to) {
		data = []byte(printable(strings.ReplaceAll(string(data), "\r\n", "\n")))
	}
	_, err := to.Write(data)
	return err
}
