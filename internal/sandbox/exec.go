package sandbox

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	DefaultExecTimeoutMs = 600_000
	// maxArgument is Linux's limit for one argument. maxArguments bounds all arguments together, and leaves room for
	// the environment within Linux's limit for a whole command.
	maxArgument  = 128<<10 - 1
	maxArguments = 512 << 10
)

// An Exec asks for a command to be run in a sandbox's microVM.
type Exec struct {
	Command     string            `json:"command,omitempty" doc:"A command line for bash. Give either command or argv"`
	Argv        []string          `json:"argv,omitempty" maxItems:"8000" doc:"A program and its arguments, which run without a shell"`
	Cwd         string            `json:"cwd,omitempty" maxLength:"4096" doc:"The working directory. The default is /workspace, and a relative path starts there"`
	Env         map[string]string `json:"env,omitempty" doc:"Environment variables that are added to the sandbox's env"`
	User        string            `json:"user,omitempty" maxLength:"64" doc:"The name or numeric ID of the user who runs the command. The default is the user of the sandbox's template"`
	Stdin       string            `json:"stdin,omitempty"`
	StdinBase64 []byte            `json:"stdinBase64,omitempty" doc:"Standard input that is not text. Give it in place of stdin"`
	TimeoutMs   int64             `json:"timeoutMs,omitempty" minimum:"1" maximum:"2592000000" doc:"The time limit, which does not count booting the VM. The default is 600,000, and a background process has no limit by default"`
}

// Check refuses an exec that is malformed.
func (e *Exec) Check() error {
	words := append(slices.Clip(e.Argv), e.Command, e.Cwd, e.User)
	for key, value := range e.Env {
		words = append(words, key+"="+value)
	}
	size := 0
	for _, word := range words {
		size += len(word)
		if len(word) > maxArgument || size > maxArguments {
			return TooLarge.Errorf(
				"a command or an argument takes up to 128 KiB, and all of them 512 KiB; put more in a file",
			)
		}
		if strings.ContainsRune(word, 0) {
			return Invalid.Errorf("a command, its arguments and its env cannot hold NUL")
		}
	}
	switch {
	case (e.Command == "") == (len(e.Argv) == 0):
		return Invalid.Errorf("give either command, a line for bash, or argv")
	case e.Stdin != "" && len(e.StdinBase64) > 0:
		return Invalid.Errorf("give either stdin or stdinBase64")
	}
	return checkMap("env", e.Env, maxEnvBytes)
}

// Input returns the command's standard input.
func (e *Exec) Input() []byte { return append([]byte(e.Stdin), e.StdinBase64...) }

// Line returns the command as one line for people to read.
func (e *Exec) Line() string { return cmp.Or(e.Command, strings.Join(e.Argv, " ")) }

// An Exit is how a process ended.
type Exit struct {
	Signal   string `json:"signal,omitempty" doc:"The signal that ended the process, such as SIGKILL"`
	TimedOut bool   `json:"timedOut"`
	Reason   string `json:"reason,omitempty" doc:"The limit of the sandbox that the process ran into, if any"`
}

// An ExecResult is the outcome of an Exec.
type ExecResult struct {
	ExitCode int `json:"exitCode" doc:"The exit code, or 128 plus the signal's number if a signal ended the command"`
	Exit
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	Truncated  bool   `json:"truncated" doc:"Whether the output was cut off at its size limit"`
	Generation uint64 `json:"generation"`
	Usage      Usage  `json:"usage"`
}

// Background holds the options of a command that keeps running after its request has been answered.
type Background struct {
	KeepAwake bool `json:"keepAwake,omitempty"`
	// NoInput closes the process's standard input at once.
	NoInput bool `json:"noInput,omitempty"`
	// Held says that a reader is about to attach, and must not miss any output.
	Held bool `json:"held,omitempty"`
	// Terminal, if set, runs the process in a PTY of this size.
	Terminal *Window `json:"terminal,omitempty"`
}

// A Process is a command that runs in the background.
type Process struct {
	ID       string `json:"id" doc:"The ID of the process, which is never reused"`
	PID      int    `json:"pid"`
	State    string `json:"state" enum:"running,exited"`
	ExitCode *int   `json:"exitCode" doc:"The exit code, or null while the process runs"`
	Exit
	Command   string    `json:"command" doc:"The first 1,000 bytes of the command"`
	Argv      []string  `json:"argv,omitempty" doc:"The program and its arguments, if the process was started with argv and the field command was not cut short"`
	Cwd       string    `json:"cwd"`
	Terminal  bool      `json:"terminal,omitempty" doc:"Whether the process has a pseudo-terminal. The terminal's output is logged as stdout"`
	KeepAwake bool      `json:"keepAwake"`
	StartedAt time.Time `json:"startedAt"`
	LogBytes  int64     `json:"logBytes" doc:"The offset of the end of the process's log"`
	Usage     Usage     `json:"usage" doc:"The resources that the process used. They are set once the process has exited"`
}

// A Log is part of what a process printed. Offsets count the bytes of both streams.
type Log struct {
	// Offset is greater than the requested offset if the earlier output has been dropped.
	Offset  int64    `json:"offset"`
	Outputs []Output `json:"outputs"`
	Process Process  `json:"process"`
}

// End is the offset after the outputs.
func (l Log) End() int64 {
	end := l.Offset
	for _, output := range l.Outputs {
		end += int64(len(output.Data))
	}
	return end
}

// Finished reports whether the process has exited and this Log reaches the end of its output.
func (l Log) Finished() bool { return l.Process.ExitCode != nil && l.End() >= l.Process.LogBytes }

// A Size is what a microVM may use.
type Size struct {
	// MilliCPU is the VM's share of a busy host. On a host with spare processors, the VM may use four times as much.
	MilliCPU, MemoryMB, DiskGB int64
}

// Sizes maps each value of Spec.Size to its limits.
var Sizes = map[string]Size{
	"nano": {250, 256, 2}, "xs": {250, 512, 5}, "s": {500, 1 << 10, 10},
	"m": {1000, 2 << 10, 20}, "l": {2000, 4 << 10, 40}, "xl": {4000, 8 << 10, 80},
}
