package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// An agentStep is a command that prints the same output wherever it runs. Its weight is how often a whole task runs the
// step.
type agentStep struct {
	name, command string
	weight        int
}

// agentSteps are one round of a coding agent's work. Their weights follow recorded runs, in which about seven
// commands in ten read or edit a file, and two run Python.
var agentSteps = []agentStep{
	{"ls", "ls django/db/models", 2},
	{"nl | sed -n", "nl -ba django/db/models/query.py | sed -n 100,140p", 12},
	{"grep -r", "grep -rnI get_queryset $(ls -d django copy*/django 2>/dev/null) | wc -l", 5},
	{"find", "find . -name '*.py' | wc -l", 1},
	{"cat >file", "cat >reproduce.py <<'END'\nimport django.db.models\nprint(django.VERSION)\nEND", 6},
	{"sed -i", "sed -i '$a # edited' django/db/models/query.py", 2},
	{"python", "python3 reproduce.py", 7},
	{"test run", "python3 tests/runtests.py --parallel 1 basic 2>&1 | tail -n 2", 2},
	{"git status", "git status --short", 1},
	{"git commit", "git commit --quiet --all --message edit && git log --oneline | wc -l", 1},
	{"unpack node_modules", "tar -xzf node_modules.tar.gz && ls node_modules", 1},
	{"rm -r node_modules", "rm -r node_modules", 1},
}

// stepEnvironment is put before each step's command.
const stepEnvironment = "export PATH=/usr/bin:/bin LC_ALL=C.UTF-8 " +
	"PYTHONPATH=.:site-packages GIT_CONFIG_GLOBAL=/dev/null; "

// plainEnvironment keeps the user's own settings from changing what a step does on the host.
var plainEnvironment = []string{"PATH=/usr/bin:/bin"}

// makeRepository is a script that builds the benchmark's git repository from Django's source and some packages. It adds
// further copies of the source to make the repository larger.
const makeRepository = `set -e; cd "$1"
tar -xzf "$2"/[Dd]jango-*.tar.gz --strip-components 1 --no-same-owner
mkdir site-packages node_modules
for wheel in "$2"/*.whl; do python3 -m zipfile -e "$wheel" site-packages; done
for package in "$2"/*.tgz; do
	mkdir "node_modules/$(basename "$package" .tgz)"
	tar -xzf "$package" -C "node_modules/$(basename "$package" .tgz)" --strip-components 1 --no-same-owner
done
tar -czf node_modules.tar.gz node_modules; rm -r node_modules
for copy in $(seq 2 "$3"); do
	mkdir copy$copy
	tar -xzf "$2"/[Dd]jango-*.tar.gz -C copy$copy --strip-components 1 --no-same-owner
done
printf '%s\n' __pycache__ node_modules node_modules.tar.gz >.gitignore
git init --quiet; git config user.name agent; git config user.email agent@example.com; git config gc.auto 0
git add --all; git commit --quiet --message first; git gc --quiet`

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "agent DRIVER", Short: "Replay a coding agent's steps on a real repository, in a sandbox and on the host",
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		ValidArgs: []string{"firecracker", "qemu", "gvisor"},
	}
	inputs := cmd.Flags().String("inputs", "bin/agent-inputs",
		`Django's source and some packages, as "make bench" fetches them`)
	copies := cmd.Flags().IntSlice("copies", []int{1, 10},
		"of the repository in the workspace; the costs of size are measured with the last")
	rounds := cmd.Flags().Int("rounds", 3,
		"of the steps, after a first one that finds the caches cold; 0 skips the steps")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		driver := args[0]
		for i, count := range *copies {
			err := withRepository(ctx, *inputs, count, func(repository string) error {
				measures := []func(vmNode) error{}
				if *rounds > 0 {
					measures = append(measures, func(n vmNode) error { return n.replay(driver, repository, *rounds) })
				}
				if i == len(*copies)-1 {
					measures = append(measures, func(n vmNode) error { return n.costsOfSize(repository) })
				}
				return withVMs(ctx, driver, 0, measures...)
			})
			if err != nil {
				return err
			}
		}
		return withVMs(ctx, driver, 0, vmNode.storedBytes, vmNode.appends)
	}
	return cmd
}

func withRepository(ctx context.Context, inputs string, copies int, use func(dir string) error) error {
	inputs, err := filepath.Abs(inputs)
	if err != nil {
		return err
	}
	top, err := os.MkdirTemp("/var/tmp", "sandbar-bench-") // /tmp may be in memory
	if err != nil {
		return err
	}
	defer os.RemoveAll(top)
	dir := filepath.Join(top, "repository")
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	script := exec.CommandContext(ctx, "bash", "-c", makeRepository, "make", dir, inputs, fmt.Sprint(copies))
	if _, err := output(script); err != nil {
		return fmt.Errorf("make the repository: %w", err)
	}
	return use(dir)
}

func output(cmd *exec.Cmd) (string, error) {
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	return string(out), err
}

// upload creates a sandbox of the default size, and copies dir into its workspace unless dir is "".
func (n vmNode) upload(name, dir string) error {
	if err := n.JSON(n.ctx, "PUT", lab.SandboxPath(name), map[string]string{"size": "m"}, nil); err != nil ||
		dir == "" {
		return err
	}
	pack := exec.CommandContext(n.ctx, "tar", "-C", dir, "-c", ".")
	archive, err := pack.StdoutPipe()
	if err := errors.Join(err, pack.Start()); err != nil {
		return err
	}
	defer pack.Wait()
	response, err := n.Send(n.ctx, "PUT", lab.FilePath(name, "archive", ""), archive)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// A runner runs a step on its own copy of the repository, and returns the step's output.
type runner func(command string) (string, error)

func (n vmNode) inSandbox(name string) runner {
	return func(command string) (string, error) {
		var result sandbox.ExecResult
		step := sandbox.Exec{Command: command, TimeoutMs: 3_600_000}
		err := n.JSON(n.ctx, "POST", lab.SandboxPath(name)+"/exec", step, &result)
		if err == nil && result.ExitCode != 0 {
			err = fmt.Errorf("%+v", result)
		}
		return result.Stdout, err
	}
}

func onHost(ctx context.Context, dir string) runner {
	return func(command string) (string, error) {
		cmd := exec.CommandContext(ctx, "bash", "-c", command)
		cmd.Dir = dir
		cmd.Env = plainEnvironment
		return output(cmd)
	}
}

// inBareRunsc starts gVisor directly on the host's files, with its fastest flags. That setup commits nothing and gives
// wrong sizes for hard links, so it shows the best that gVisor can do, and is not a fair rival.
func inBareRunsc(ctx context.Context, dir string) (_ runner, stop func(), _ error) {
	parts, err := disk.Parts()
	var descriptors syscall.Rlimit
	if err := errors.Join(err, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors)); err != nil {
		return nil, nil, err
	}
	const serve = `ulimit -n 1024
		while read -r -d '' command; do bash -c "$command" </dev/null; printf '\0%s\0' $?; done`
	cmd := exec.CommandContext(ctx, filepath.Join(parts, "runsc"),
		"--root", dir+".state", "--platform=systrap", "--network=none", "--ignore-cgroups", "--overlay2=none",
		fmt.Sprint("--dcache=", (min(descriptors.Max, 1<<20)-2000)/4),
		"do", "--force-overlay=false", "--cwd", dir, "bash", "-c", serve)
	cmd.Env = plainEnvironment
	in, _ := cmd.StdinPipe() // The pipes can fail only once the command has started.
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		return nil, nil, err
	}
	answers := bufio.NewReader(out)
	run := func(command string) (string, error) {
		io.WriteString(in, command+"\x00")
		printed, _ := answers.ReadString(0)
		if status, err := answers.ReadString(0); status != "0\x00" {
			return "", errors.Join(fmt.Errorf("it exited with %q", status), err)
		}
		return strings.TrimSuffix(printed, "\x00"), nil
	}
	stop = func() {
		in.Close()
		cmd.Wait()
	}
	return run, stop, nil
}

// replay runs each step in turn on the host, in a sandbox and, if the driver is gVisor, in bare gVisor.
func (n vmNode) replay(driver, repository string, rounds int) error {
	count, err := onHost(n.ctx, repository)("git ls-files | wc -l")
	if err == nil {
		err = errors.Join(n.upload("agent", repository), n.hello("agent"))
	}
	if err != nil {
		return err
	}
	defer n.do("DELETE", "agent", "")
	hostDir := repository + ".host"
	bareDir := repository + ".bare"
	if _, err := onHost(n.ctx, repository)(fmt.Sprintf("cp -a . %q; cp -a . %q; sync", hostDir, bareDir)); err != nil {
		return err
	}
	places := []runner{onHost(n.ctx, hostDir), n.inSandbox("agent")}
	if driver == "gvisor" {
		bare, stop, err := inBareRunsc(n.ctx, bareDir)
		if err != nil {
			return err
		}
		defer stop()
		places = append(places, bare)
	}
	times := make([][3]timings, len(agentSteps))
	for range 1 + rounds {
		for i, step := range agentSteps {
			if err := takeTurns(step, places, &times[i]); err != nil {
				return err
			}
		}
	}
	fmt.Printf("%s, with %s files in git:\n", driver, strings.TrimSpace(count))
	return reportSteps(times, len(places))
}

// takeTurns times a step with each runner, and checks that they all print the same output.
func takeTurns(step agentStep, places []runner, times *[3]timings) error {
	var want string
	for i, run := range places {
		var got string
		err := times[i].measure(func() (err error) {
			got, err = run(stepEnvironment + step.command)
			return err
		})
		if i == 0 {
			want = got
		}
		if err != nil || got != want {
			wrong := fmt.Errorf("%s printed %.500q in place %d, and %.500q on the host", step.name, got, i, want)
			return errors.Join(wrong, err)
		}
	}
	return nil
}

// reportSteps prints the time of the first round, and the median of the later rounds.
func reportSteps(times [][3]timings, places int) error {
	const host, inSandbox, bare = 0, 1, 2
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "step\thost ms\tsandbox ms\t÷ host\t÷ bare runsc\tfirst round ÷ host\t")
	row := func(name string, median, first [3]float64) {
		ofBare := "-"
		if places > bare {
			ofBare = fmt.Sprintf("%.2f", median[inSandbox]/median[bare])
		}
		fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.1f\t%s\t%.1f\t\n",
			name, median[host], median[inSandbox], median[inSandbox]/median[host], ofBare, first[inSandbox]/first[host])
	}
	var wholeMedian, wholeFirst [3]float64
	for i, step := range agentSteps {
		var median, first [3]float64
		for p, t := range times[i][:places] {
			median[p] = t[1:].quantile(0.5)
			first[p] = t[0]
			wholeMedian[p] += float64(step.weight) * median[p]
			wholeFirst[p] += first[p] + float64(step.weight-1)*median[p]
		}
		row(step.name, median, first)
	}
	row("the whole task", wholeMedian, wholeFirst)
	return table.Flush()
}
