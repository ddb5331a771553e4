package sandbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The limits of a run.
const (
	DefaultTimeoutMs = 30_000
	DefaultMemoryMB  = 128
	MaxCodeBytes     = 1 << 20
	// MaxRunBytes bounds a whole request: code, input and modules.
	MaxRunBytes = 16 << 20
	// MaxOutputBytes cuts each of stdout and stderr in a JSON answer.
	MaxOutputBytes = 1 << 20
	// MaxStreamBytes cuts each of stdout and stderr in an event stream.
	MaxStreamBytes = 256 << 20
	// MaxResultBytes bounds the JSON of the result. It also bounds all the rich outputs together.
	MaxResultBytes = 8 << 20
)

// A Run asks for one cell of code to be evaluated.
type Run struct {
	Code      string            `json:"code" doc:"The code to run. It is evaluated like a notebook cell, so its last expression is the result"`
	Language  string            `json:"language,omitempty" doc:"The code's language: javascript (the default), typescript, python, or another language that /v1/languages lists"`
	Context   string            `json:"context,omitempty" pattern:"^[A-Za-z0-9_][A-Za-z0-9._-]{0,63}$" doc:"The context to run in, if the code runs in the VM. Each context has its own variables and its own queue. The default is main"`
	Cwd       string            `json:"cwd,omitempty" maxLength:"4096" doc:"The directory in which a program runs or a new context starts, if the code runs in the VM"`
	Stdin     string            `json:"stdin,omitempty" doc:"Standard input for Python code or for a program"`
	Args      []string          `json:"args,omitempty" maxItems:"1000" doc:"Command-line arguments for Python code or for a program"`
	Input     json.RawMessage   `json:"input,omitempty" doc:"Any JSON value. The code reads it from the variable input"`
	Env       map[string]string `json:"env,omitempty" doc:"Environment variables that are added to the sandbox's env for this run"`
	Modules   map[string]string `json:"modules,omitempty" doc:"Sources that the code can import, by path or package name. For a program, further files to put beside its source"`
	Bindings  []string          `json:"bindings,omitempty" maxItems:"256" doc:"The bindings that the code can call through env. For example, db allows the whole binding, and db.query allows one method"`
	Labels    map[string]string `json:"labels,omitempty" doc:"Labels that are recorded with the run in the audit log"`
	Tier      string            `json:"tier,omitempty" enum:"auto,isolate,vm" doc:"Where the code runs. With vm, JavaScript runs in Node in the VM, with separate variables. With isolate, Python runs in Pyodide. Other languages always run in the VM"`
	Fresh     bool              `json:"fresh,omitempty" doc:"Whether to run at once instead of queueing. A fresh run has the sandbox's files, but not its variables"`
	TimeoutMs int               `json:"timeoutMs,omitempty" minimum:"1" maximum:"600000" doc:"The limit on elapsed time, which does not count time in the queue. The default is 30,000"`
	CPUMs     int               `json:"cpuMs,omitempty" minimum:"1" maximum:"600000" doc:"The limit on processor time. By default only timeoutMs limits the run"`
	MemoryMB  int               `json:"memoryMb,omitempty" minimum:"16" maximum:"1024" doc:"The limit on the heap. The run may use as much again outside the heap. The default is 128"`
}

// Check refuses a run that is malformed.
func (r *Run) Check() error {
	switch {
	case len(r.Code) > MaxCodeBytes:
		return TooLarge.Errorf(
			"code has %d bytes, over the limit of %d; put libraries in modules or the workspace",
			len(r.Code),
			MaxCodeBytes,
		)
	case r.JavaScript() && (r.Stdin != "" || len(r.Args) > 0):
		return Invalid.Errorf("JavaScript takes neither stdin nor args; give it input")
	case !r.JavaScript():
		for name := range r.Modules {
			if !filepath.IsLocal(name) || strings.ContainsRune(name, 0) {
				return Invalid.Errorf("modules has %.80q; give a relative path, such as lib/util.h", name)
			}
		}
		if err := (&Exec{Argv: append([]string{r.Language}, r.Args...), Cwd: r.Cwd, Env: r.Env}).Check(); err != nil {
			return err
		}
	}
	for _, binding := range r.Bindings {
		if err := CheckBinding("bindings", binding); err != nil {
			return err
		}
	}
	return cmp.Or(checkMap("env", r.Env, maxEnvBytes), checkMap("labels", r.Labels, maxLabelBytes))
}

// InVM reports whether the run goes to the microVM of a sandbox that has the given spec. It fails if the run asks for
// something that its tier cannot do.
func (r *Run) InVM(spec Spec) (bool, error) {
	isolate := r.Tier == "isolate" || spec.Tier == "isolate"
	switch inVM := r.Tier == "vm" || spec.AllInVM() || !r.JavaScript() && !isolate; {
	case isolate && !r.JavaScript() && !r.Python():
		return false, TierRequired.Errorf(
			`%s needs a microVM, which tier "isolate" forbids; set that to "auto"`,
			r.Language,
		)
	case !inVM && (r.Cwd != "" || r.Context != "" && r.Context != MainContext):
		return false, Invalid.Errorf(
			`context and cwd are for a microVM, and this run is in an isolate; ` +
				`give it tier "vm", or use another sandbox`,
		)
	case inVM && r.Tier == "isolate":
		return false, TierRequired.Errorf(
			`the spec keeps all code in a microVM, so a run cannot have tier "isolate"; leave its tier out`,
		)
	case inVM && spec.Tier == "isolate":
		return false, TierRequired.Errorf(
			`the spec has tier "isolate", so a run cannot use a microVM; set that to "auto"`,
		)
	case inVM && (r.MemoryMB != 0 || r.CPUMs != 0):
		return false, Invalid.Errorf(
			"memoryMb and cpuMs limit an isolate, and this run is in a microVM, which its size limits; leave them out",
		)
	case inVM && len(r.Bindings) > 0:
		return false, Invalid.Errorf(
			"bindings are for an isolate, and this run is in a microVM; leave them out, or let it reach a webhook",
		)
	default:
		return inVM, nil
	}
}

// JavaScript reports whether the code is JavaScript or TypeScript.
func (r *Run) JavaScript() bool {
	return r.Language == "" || strings.EqualFold(r.Language, "javascript") || r.TypeScript()
}

// Python reports whether the code is Python. An alias such as "py" must already have been replaced by "python".
func (r *Run) Python() bool { return r.Language == "python" }

// TypeScript reports whether the code is TypeScript.
func (r *Run) TypeScript() bool { return strings.EqualFold(r.Language, "typescript") }

// A Result is the outcome of a Run.
type Result struct {
	Result     json.RawMessage `json:"result" doc:"The value of the last expression as JSON, or as readable text if JSON cannot express it"`
	Stdout     string          `json:"stdout"`
	Stderr     string          `json:"stderr"`
	Outputs    []RichOutput    `json:"outputs" nullable:"false"`
	Truncated  bool            `json:"truncated" doc:"Whether the output or the result was cut off at its size limit"`
	Error      *RunError       `json:"error,omitempty"`
	Tier       string          `json:"tier"`
	Generation uint64          `json:"generation" doc:"The sandbox's generation after the run, or 0 for a run without a sandbox"`
	Usage      Usage           `json:"usage"`

	Text           string       `json:"text,omitempty" doc:"For Python, the last expression as a notebook would print it"`
	ExecutionCount int          `json:"executionCount,omitempty" doc:"For Python, the number of the cell in its context"`
	ExitCode       *int         `json:"exitCode,omitempty" doc:"The exit code of a program that ran to its end"`
	Compile        *Compilation `json:"compile,omitempty" doc:"The outcome of compiling the program, in a compiled language"`
}

// A Compilation is the step before a program runs.
type Compilation struct {
	ExitCode int    `json:"exitCode"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	Usage    Usage  `json:"usage"`
}

// A RichOutput is something for display, such as a chart.
type RichOutput struct {
	MimeType string `json:"mimeType"`
	Data     string `json:"data" doc:"The content. It is base64 for PNG, JPEG, GIF and PDF, and text for other types"`
	Text     string `json:"text,omitempty" doc:"A plain-text form of the same output"`
	Display  int    `json:"display" doc:"Outputs with the same number are different forms of one object. The number 0 belongs to the last expression"`
}

// A Chart is an image that a run made.
type Chart struct {
	ID        string    `json:"id" doc:"The chart's ID. A later chart has a greater ID"`
	CreatedAt time.Time `json:"createdAt"`
	MimeType  string    `json:"mimeType" enum:"image/png,image/jpeg,image/svg+xml"`
	Data      string    `json:"data" doc:"The image. It is text for SVG, and base64 for other types"`
	Text      string    `json:"text"`
}

// Usage is what a run consumed.
type Usage struct {
	CPUMs  float64 `json:"cpuMs"`
	WallMs float64 `json:"wallMs"`
	// MemoryBytes is the memory of an isolate or a guest that ended together with the run.
	MemoryBytes int64 `json:"-"`
}

// The ways in which code fails.
const (
	RunSyntax    = "syntax"
	RunException = "exception"
	RunTimeout   = "timeout"
	RunMemory    = "memory"
	RunCancelled = "cancelled"
	RunCrashed   = "crashed"
)

// A RunError is a failure of the code, as opposed to a failure of the request.
type RunError struct {
	Code    string `json:"code" enum:"syntax,exception,timeout,memory,cancelled,crashed"`
	Name    string `json:"name"`
	Message string `json:"message"`
	Stack   string `json:"stack"`
}

// Report returns the error's name, message and stack as text for people.
func (e *RunError) Report() string {
	if strings.Contains(e.Stack, e.Message) && e.Stack != "" {
		return strings.TrimSpace(e.Stack)
	}
	return strings.TrimSpace(e.Name + ": " + e.Message + "\n" + e.Stack)
}

// Sendable reports whether a result, which may be empty, and an error are valid parts of a Result. Code that has
// tampered with its runtime can produce invalid values.
func Sendable(result []byte, failure *RunError) bool {
	codes := []string{RunSyntax, RunException, RunTimeout, RunMemory, RunCancelled, RunCrashed}
	return len(result) <= MaxResultBytes && (len(result) == 0 || json.Valid(result)) &&
		(failure == nil || slices.Contains(codes, failure.Code))
}

// Output is a piece of what a run printed.
type Output struct {
	Stderr bool   `json:"stderr,omitempty"`
	Data   []byte `json:"data"`
}

// Stream returns "stdout" or "stderr".
func (o Output) Stream() string {
	if o.Stderr {
		return "stderr"
	}
	return "stdout"
}

// NewRunError describes a failure that the code did not throw itself, such as a timeout.
func NewRunError(code, format string, args ...any) *RunError {
	return &RunError{
		Code:    code,
		Name:    strings.ToUpper(code[:1]) + code[1:] + "Error",
		Message: fmt.Sprintf(format, args...),
	}
}
