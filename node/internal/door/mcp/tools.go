package mcp

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/commands"
	"github.com/sandbar-edge/sandbar/node/internal/feature/runs"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func addTools(server *mcp.Server, table languages.Table) {
	var programs []string
	for _, l := range table {
		if !l.Cells {
			programs = append(programs, l.Name)
		}
	}
	programList := strings.Join(programs, ", ")
	reads := &mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	tool(server, &mcp.Tool{
		Name: "run_code",
		Description: `Run code as a notebook cell, and get what it printed, the value of its last expression and any charts.
		Variables stay between calls. Python is IPython, with numpy, pandas, matplotlib and openpyxl; matplotlib's figures come back as images.
		JavaScript and TypeScript start at once, and have fs and fetch. Where the sandbox has their tools, these run as whole programs: ` + programList + ".",
	}, runCode)
	tool(server, &mcp.Tool{
		Name: "run_command",
		Description: `Run a line of bash in /workspace, and get its output and exit code. Each call has a new shell, so cd and
		variables do not carry over. git, curl, pip, npm and sudo are there. Long output is cut in the middle.`,
	}, runCommand)
	tool(server, &mcp.Tool{
		Name:        "read_file",
		Annotations: reads,
		Description: `Read a text file, a part at a time if it is long, or look at a PNG, JPEG, GIF or WebP image.
		Open other kinds of file with run_code.`,
	}, readFile)
	tool(server, &mcp.Tool{
		Name:        "write_file",
		Annotations: &mcp.ToolAnnotations{IdempotentHint: true, OpenWorldHint: new(false)},
		Description: "Create a text file, or replace all of one. Missing directories are made.",
	}, writeFile)
	tool(server, &mcp.Tool{
		Name:        "list_files",
		Annotations: reads,
		Description: "List a directory, with the size of each file.",
	}, listFiles)
}

func milliseconds(seconds int) (int, error) {
	if seconds < 0 || seconds > 600 {
		return 0, sandbox.Invalid.Errorf("timeout_seconds is from 1 to 600")
	}
	return 1000 * cmp.Or(seconds, 50), nil // Clients commonly give up after a minute.
}

func runCode(ctx context.Context, s *session, in struct {
	Code     string `json:"code"`
	Language string `json:"language,omitempty" jsonschema:"python by default"`
	Timeout  int    `json:"timeout_seconds,omitempty" jsonschema:"50 by default, and 600 at most"`
}, a *answer) error {
	limit, err := milliseconds(in.Timeout)
	if err != nil {
		return err
	}
	run := sandbox.Run{Code: in.Code, Language: cmp.Or(in.Language, "python"), TimeoutMs: limit}
	finished, err := runs.Run.Stream(ctx, s.target, run, op.Streams[op.Finished]{Output: a.print})
	if err == nil {
		report(finished.Result, a)
	}
	return err
}

func report(r *sandbox.Result, a *answer) {
	var displays excerpt
	shown := map[int]bool{0: true}
	for _, output := range r.Outputs {
		if image, err := base64.StdEncoding.DecodeString(output.Data); err == nil && isImage(output.MimeType) {
			a.show(output.MimeType, image)
		}
		text := output.Text
		if output.MimeType == "application/json" || output.MimeType == "text/markdown" {
			text = output.Data
		}
		if !shown[output.Display] {
			displays.add([]byte(text + "\n"))
		}
		shown[output.Display] = true
	}
	if displays.total > 0 {
		a.say("%s", &displays)
	}
	if value := cmp.Or(r.Text, string(r.Result)); value != "null" && value != "" {
		a.say("Result: %s", cut(value))
	}
	if r.Truncated {
		a.say("[Some output was over its limit, and is left out.]")
	}
	if r.Error != nil {
		a.fail(r.Error.Report())
	}
}

func runCommand(ctx context.Context, s *session, in struct {
	Command    string `json:"command"`
	Timeout    int    `json:"timeout_seconds,omitempty" jsonschema:"50 by default, and 600 at most"`
	Background bool   `json:"background,omitempty" jsonschema:"For a server: answer at once, and leave it running. Send its output to a file to read it later"`
}, a *answer) error {
	limit, err := milliseconds(in.Timeout)
	if err != nil {
		return err
	}
	if in.Background {
		start := commands.StartInput{
			Exec:       sandbox.Exec{Command: in.Command},
			Background: sandbox.Background{NoInput: true},
		}
		p, err := commands.Start.Call(ctx, s.target, start)
		if err == nil {
			a.say("Started, with pid %d.", p.PID)
		}
		return err
	}
	command := sandbox.Exec{Command: in.Command, TimeoutMs: int64(limit)}
	finished, err := commands.Exec.Stream(ctx, s.target, command, op.Streams[op.Finished]{Output: a.print})
	switch exited := finished.Exited; {
	case err != nil:
		return err
	case exited.TimedOut:
		a.fail("the command was killed at its time limit; give a longer timeout_seconds, or run it in the background")
	case exited.ExitCode != 0:
		a.say("%s", strings.TrimSpace(fmt.Sprintf("Exit code %d. %s", exited.ExitCode, cut(exited.Reason))))
		a.failed = true
	}
	return nil
}
