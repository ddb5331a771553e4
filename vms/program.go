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

// notFound is a shell's status for a command that it lacks.
const notFound = 127

// A build is the directory of one run of a program, outside the workspace.
type build struct {
	*Machine
	life     *life
	dir      string
	language sandbox.Language
	run      sandbox.Run
}

func (m *Machine) runProgram(
	ctx context.Context,
	l *life,
	language sandbox.Language,
	run sandbox.Run,
	print func(sandbox.Output) error,
) (sandbox.Result, error) {
	b := build{m, l, "/tmp/build-" + sandbox.NewID(), language, run}
	result := emptyResult()
	defer ask(m, l, channel.File, channel.FileOp{Op: "remove", Path: b.dir, Anywhere: true, Flag: true})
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
		if ran, err = b.step(
			ctx,
			language.Run,
			sandbox.Exec{Cwd: run.Cwd, Stdin: run.Stdin, Argv: run.Args},
			&result,
			print,
		); err == nil {
			result.ExitCode, result.Error = &ran.ExitCode, b.failure("the program", ran)
		}
	}
	if err != nil && (ctx.Err() != nil || errors.Is(err, sandbox.Interrupted)) {
		result.Error = sandbox.NewRunError(sandbox.RunCancelled, "the run was cancelled: %v", err)
		err = nil
	}
	return result, err
}

func (b build) write(name, source string) error {
	name, data := path.Join(b.dir, name), []byte(strings.TrimPrefix(source, "\ufeff"))
	_, err := ask(
		b.Machine,
		b.life,
		channel.File,
		channel.FileOp{Op: "mkdir", Path: path.Dir(name), Anywhere: true, Flag: true},
	)
	for more := err == nil; more; more = err == nil && len(data) > 0 {
		part := data[:min(len(data), sandbox.BlockSize)]
		_, err = ask(
			b.Machine,
			b.life,
			channel.File,
			channel.FileOp{
				Op:       "write",
				Path:     name,
				Anywhere: true,
				Data:     part,
				Write:    sandbox.Write{Create: true, Append: true},
			},
		)
		data = data[len(part):]
	}
	return err
}

func (b build) compile(ctx context.Context, into *sandbox.Result) error {
	var said sandbox.Capture
	ran, err := b.step(ctx, b.language.Compile, sandbox.Exec{Cwd: b.dir}, into, said.Add)
	if err != nil {
		return err
	}
	into.Compile = &sandbox.Compilation{
		ExitCode: ran.ExitCode,
		Stdout:   said.Stdout.String(),
		Stderr:   said.Stderr.String(),
		Usage:    ran.Usage,
	}
	into.Error = b.failure("the compiler", ran)
	into.Truncated = said.Truncated
	if into.Error != nil && into.Error.Code == sandbox.RunException {
		into.Error = sandbox.NewRunError(sandbox.RunSyntax, "the program does not compile")
		into.Error.Stack = fmt.Sprintf("%.100000s", into.Compile.Stdout+into.Compile.Stderr)
	}
	return nil
}

// step runs a line of the language's, with e.Argv as its arguments.
func (b build) step(
	ctx context.Context,
	line string,
	e sandbox.Exec,
	total *sandbox.Result,
	print func(sandbox.Output) error,
) (sandbox.ExecResult, error) {
	e.Argv, e.TimeoutMs = append([]string{"bash", "-c", line, b.language.Name}, e.Argv...), b.timeoutMs()
	e.Env = sandbox.MergeMaps(b.run.Env, map[string]string{"BUILD": b.dir})
	ran, err := b.execute(ctx, b.life, e, print)
	total.Usage.CPUMs = total.Usage.CPUMs + ran.Usage.CPUMs
	total.Usage.WallMs = total.Usage.WallMs + ran.Usage.WallMs
	if err != nil || ran.ExitCode != notFound {
		return ran, err
	}
	probe, err := b.execute(
		ctx,
		b.life,
		sandbox.Exec{Argv: []string{"bash", "-c", `command -v "$0"`, b.language.Needs}, Env: e.Env},
		new(sandbox.Capture).Add,
	)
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
