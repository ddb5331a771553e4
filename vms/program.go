package vms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// commandNotFound is the shell's exit status for a program that does not exist.
const commandNotFound = 127

// A build is one run of a program in a language without cells. Its sources and its binary are in a temporary
// directory outside the workspace.
type build struct {
	executor
	dir      string
	language sandbox.Language
	run      sandbox.Run
}

// runProgram writes a run's sources, compiles them if the language needs that, and runs the program.
func runProgram(
	ctx context.Context,
	x executor,
	language sandbox.Language,
	run sandbox.Run,
	print func(sandbox.Output) error,
) (sandbox.Result, error) {
	b := build{executor: x, dir: "/tmp/build-" + sandbox.NewID(), language: language, run: run}
	result := emptyResult()
	defer b.changeFile(channel.FileOp{Op: "remove", Path: b.dir, Flag: true})
	err := b.write(language.File, run.Code)
	for name, source := range run.Modules {
		if path.Clean(name) == language.File {
			err = sandbox.Invalid.Errorf("modules has %q, which is the name of the code itself", name)
		} else if err == nil {
			err = b.write(name, source)
		}
	}
	if err == nil && language.Compile != "" {
		err = b.compile(ctx, &result)
	}
	if err == nil && result.Error == nil {
		var ran sandbox.ExecResult
		ran, err = b.step(
			ctx,
			language.Run,
			sandbox.Exec{Cwd: run.Cwd, Stdin: run.Stdin, Argv: run.Args},
			&result,
			print,
		)
		if err == nil {
			result.ExitCode = &ran.ExitCode
			result.Error = b.failure("the program", ran)
		}
	}
	if err != nil && (ctx.Err() != nil || errors.Is(err, sandbox.Interrupted)) {
		result.Error = sandbox.NewRunError(sandbox.RunCancelled, "the run was cancelled: %v", err)
		err = nil
	}
	return result, err
}

func (b build) changeFile(op channel.FileOp) error {
	op.Anywhere = true
	_, err := ask(b.agent, channel.File, op)
	return err
}

// write creates one source file, without a byte order mark.
func (b build) write(name, source string) error {
	name = path.Join(b.dir, name)
	if err := b.changeFile(channel.FileOp{Op: "mkdir", Path: path.Dir(name), Flag: true}); err != nil {
		return err
	}
	data := []byte(strings.TrimPrefix(source, "\ufeff"))
	appending := sandbox.Write{Create: true, Append: true}
	for {
		part := data[:min(len(data), sandbox.BlockSize)]
		err := b.changeFile(channel.FileOp{Op: "write", Path: name, Data: part, Write: appending})
		data = data[len(part):]
		if err != nil || len(data) == 0 {
			return err
		}
	}
}

func (b build) compile(ctx context.Context, into *sandbox.Result) error {
	var output sandbox.Capture
	ran, err := b.step(ctx, b.language.Compile, sandbox.Exec{Cwd: b.dir}, into, output.Add)
	if err != nil {
		return err
	}
	into.Compile = &sandbox.Compilation{
		ExitCode: ran.ExitCode,
		Stdout:   output.Stdout.String(),
		Stderr:   output.Stderr.String(),
		Usage:    ran.Usage,
	}
	into.Error = b.failure("the compiler", ran)
	into.Truncated = output.Truncated
	if into.Error != nil && into.Error.Code == sandbox.RunException {
		into.Error = sandbox.NewRunError(sandbox.RunSyntax, "the program does not compile")
		into.Error.Stack = fmt.Sprintf("%.100000s", into.Compile.Stdout+into.Compile.Stderr)
	}
	return nil
}

// step runs the language's compile or run command in bash, with e.Argv as its arguments, and adds the usage to total.
// If the language's tools are not installed, the error says which template has them.
func (b build) step(
	ctx context.Context,
	line string,
	e sandbox.Exec,
	total *sandbox.Result,
	print func(sandbox.Output) error,
) (sandbox.ExecResult, error) {
	e.Argv = append([]string{"bash", "-c", line, b.language.Name}, e.Argv...)
	e.TimeoutMs = b.timeoutMs()
	e.Env = sandbox.MergeMaps(b.run.Env, map[string]string{"BUILD": b.dir})
	ran, err := b.execute(ctx, e, print)
	total.Usage.CPUMs += ran.Usage.CPUMs
	total.Usage.WallMs += ran.Usage.WallMs
	if err != nil || ran.ExitCode != commandNotFound {
		return ran, err
	}
	lookUp := sandbox.Exec{Argv: []string{"bash", "-c", `command -v "$0"`, b.language.Needs}, Env: e.Env}
	probe, err := b.execute(ctx, lookUp, new(sandbox.Capture).Add)
	if template := cmp.Or(b.language.Template, "base"); err == nil && probe.ExitCode != 0 {
		err = sandbox.Invalid.Errorf(
			`the sandbox lacks %s, which %s needs; install it, or create a sandbox with template %q, `+
				`which "sandbar setup %[3]s" builds`,
			b.language.Needs,
			b.language.Name,
			template,
		)
	}
	return ran, err
}

func (b build) timeoutMs() int64 { return int64(cmp.Or(b.run.TimeoutMs, sandbox.DefaultTimeoutMs)) }

func (b build) failure(who string, ran sandbox.ExecResult) *sandbox.RunError {
	switch {
	case ran.ExitCode == 0:
		return nil
	case ran.TimedOut:
		return sandbox.NewRunError(
			sandbox.RunTimeout,
			"%s ran for longer than its limit of %d ms; make it faster, or raise timeoutMs",
			who,
			b.timeoutMs(),
		)
	case strings.Contains(ran.Reason, "memory"):
		return sandbox.NewRunError(sandbox.RunMemory, "%s", ran.Reason)
	case ran.Signal != "":
		return sandbox.NewRunError(sandbox.RunCrashed, "%s ended with %s", who, ran.Signal)
	}
	failure := sandbox.NewRunError(sandbox.RunException, "%s exited with %d", who, ran.ExitCode)
	failure.Name = "ExitError"
	return failure
}
