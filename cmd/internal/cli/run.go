package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

func runCommand() *cobra.Command {
	var (
		run           sandbox.Run
		file, input   string
		stdin, charts string
		env           []string
		timeout       time.Duration
		once          bool
	)
	cmd := &cobra.Command{
		Use:   "run SANDBOX [CODE] [-- ARG...]",
		Short: "Run code in a sandbox",
		Long: `Run code in a sandbox, which is created on first use.

The code is the last argument, or --file, or else standard input. Its output is
printed as it comes, and then its result. Its charts are saved as files.`,
		Example: `  sandbar run user-123 '6 * 7'
  sandbar run user-123 --file report.ts --input '{"year": 2026}'
  sandbar run user-123 -l python 'import matplotlib.pyplot as plt; plt.plot([1, 4, 9])'
  sandbar run user-123 --file count.pl --stdin words.txt -- --sorted
  echo 'Math.PI' | sandbar run --once`,
		ValidArgsFunction: completeSandboxes,
	}
	flags := cmd.Flags()
	flags.BoolVar(&once, "once", false, "use no sandbox, but an isolate or a microVM that is thrown away")
	flags.StringVarP(&file, "file", "f", "", "read the code from a file")
	flags.StringVarP(
		&run.Language,
		"language",
		"l",
		"",
		`one of "sandbar languages" (default by the file's extension, or else javascript)`,
	)
	flags.StringVar(&run.Context, "context", "", "a set of variables in the microVM, apart from main")
	flags.StringVar(&stdin, "stdin", "", `a text file for Python or a program to read, or "-" for standard input`)
	flags.StringVar(&charts, "charts", ".", "directory to save charts in")
	flags.StringVar(
		&run.Tier,
		"tier",
		"",
		`"vm" runs JavaScript in Node, and "isolate" Python in Pyodide (default by the sandbox's tier)`,
	)
	flags.StringVar(&input, "input", "", "JSON that the code sees as input")
	flags.StringArrayVarP(&env, "env", "e", nil, "NAME=VALUE for process.env; may be repeated")
	flags.DurationVar(&timeout, "timeout", 0, "wall time limit (default 30s)")
	flags.IntVar(&run.MemoryMB, "memory-mb", 0, "memory limit (default 128)")
	flags.StringSliceVar(&run.Bindings, "binding", nil, "bindings of the namespace that the code can call through env")
	flags.BoolVar(&run.Fresh, "fresh", false, "run at once, on the sandbox's files, without its variables")
	asJSON := JSONFlag(cmd)

	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) (err error) {
		route := httpapi.RunOnce
		// What follows "--" is the program's arguments, unless the code has yet to be given. In that case the dashes
		// only keep the code from being taken for a flag.
		dash := cmd.ArgsLenAtDash()
		codeIndex := 1 // The sandbox's name comes first.
		if once {
			codeIndex = 0
		}
		if dash > codeIndex || dash == codeIndex && file != "" {
			args, run.Args = args[:dash], args[dash:]
		}
		if !once {
			if len(args) == 0 {
				return errors.New("name a sandbox, or pass --once")
			}
			name := args[0]
			route = func(run any) httpapi.Request { return httpapi.Run(name, run) }
			args = args[1:]
		}
		if run.Code, err = readCode(args, file); err != nil {
			return err
		}
		run.Stdin, err = readStdin(stdin)
		if err == nil && run.Language == "" {
			run.Language, err = languageOf(ctx, node, file)
		}
		if err != nil {
			return err
		}
		run.Input = json.RawMessage(input)
		if input != "" && !json.Valid(run.Input) {
			return errors.New(`--input must be JSON; quote text twice, as in --input '"text"'`)
		}
		run.TimeoutMs = int(timeout.Milliseconds())
		if run.Env, err = parseEnv(env); err != nil {
			return err
		}
		if !*asJSON {
			return streamRun(ctx, node, route(run), charts)
		}
		var result sandbox.Result
		if err := node.Call(ctx, route(run), &result); err != nil {
			return err
		}
		if err := PrintJSON(result); err != nil || result.Error == nil {
			return err
		}
		return errCodeFailed
	})
	return cmd
}

// withoutBOM drops the byte order mark that some editors put before text, and converts UTF-16 to UTF-8.
func withoutBOM(file io.Reader) io.Reader {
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
	code, err := io.ReadAll(io.LimitReader(withoutBOM(from), sandbox.MaxCodeBytes+1))
	switch {
	case err != nil:
	case len(code) > sandbox.MaxCodeBytes:
		err = fmt.Errorf(
			"the code is over the limit of %d bytes; copy it into the workspace and import it",
			sandbox.MaxCodeBytes,
		)
	case !utf8.Valid(code):
		err = errors.New("the code is not UTF-8; save it as UTF-8")
	}
	return string(code), err
}

func readStdin(file string) (_ string, err error) {
	from := os.Stdin
	if file == "" {
		return "", nil
	}
	if file != "-" {
		if from, err = os.Open(file); err != nil {
			return "", err
		}
		defer from.Close()
	}
	text, err := io.ReadAll(io.LimitReader(withoutBOM(from), sandbox.MaxRunBytes+1))
	if err == nil && (len(text) > sandbox.MaxRunBytes || !utf8.Valid(text)) {
		err = fmt.Errorf(
			"--stdin takes up to %d MiB of UTF-8; copy other files into the workspace",
			sandbox.MaxRunBytes>>20,
		)
	}
	return string(text), err
}

func streamRun(ctx context.Context, node httpapi.Node, r httpapi.Request, charts string) error {
	var result *sandbox.Result
	err := node.Stream(ctx, r, showUntil("result", &result))
	switch {
	case err != nil:
		return err
	case result == nil:
		return errors.New("the node went away before the run ended")
	case result.Truncated:
		fmt.Fprintln(os.Stderr, "sandbar: the output or the result was cut at its limit")
	}
	if err := showOutputs(result.Outputs, charts); err != nil {
		return err
	}
	if result.Error != nil {
		fmt.Fprintln(os.Stderr, Printable(result.Error.Report()))
		return errCodeFailed
	}
	if result.Compile != nil { // The compiler may have printed warnings.
		show(os.Stderr, []byte(result.Compile.Stdout+result.Compile.Stderr))
	}
	text := string(result.Result)
	if text == "null" {
		return nil
	}
	if json.Unmarshal(result.Result, &text) != nil { // A string is shown without its quotes.
		text = cmp.Or(result.Text, text)
	}
	return show(os.Stdout, []byte(text+"\n"))
}

// show writes untrusted bytes. A pipe or a file gets them exactly. A terminal gets them with control characters
// escaped.
func show(to *os.File, data []byte) error {
	if isTerminal(to) {
		data = []byte(Printable(strings.ReplaceAll(string(data), "\r\n", "\n")))
	}
	_, err := to.Write(data)
	return err
}
