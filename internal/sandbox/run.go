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
	Code      string            `json:"code" doc:"Evaluated like a notebook cell: its last expression is the result"`
	Language  string            `json:"language,omitempty" doc:"javascript (the default), typescript, python, or another from /v1/languages"`
	Context   string            `json:"context,omitempty" pattern:"^[A-Za-z0-9_][A-Za-z0-9._-]{0,63}$" doc:"In a microVM: a set of variables apart from main, with a queue of its own"`
	Cwd       string            `json:"cwd,omitempty" maxLength:"4096" doc:"In a microVM: where a program runs, or a context starts"`
	Stdin     string            `json:"stdin,omitempty" doc:"For Python or a program"`
	Args      []string          `json:"args,omitempty" maxItems:"1000" doc:"For Python or a program"`
	Input     json.RawMessage   `json:"input,omitempty" doc:"Any JSON value, which the code sees as input"`
	Env       map[string]string `json:"env,omitempty" doc:"Added to the sandbox's env for this run"`
	Modules   map[string]string `json:"modules,omitempty" doc:"Sources that the code can import, by path or package name. For a program, more files beside it"`
	Bindings  []string          `json:"bindings,omitempty" maxItems:"256" doc:"What the code can call through env: db for all of that binding, or db.query for one method"`
	Labels    map[string]string `json:"labels,omitempty" doc:"Recorded in the audit log"`
	Tier      string            `json:"tier,omitempty" enum:"auto,isolate,vm" doc:"With vm, JavaScript runs in Node, in the microVM, among variables of its own. With isolate, Python runs in Pyodide. Other languages are always in the microVM"`
	Fresh     bool              `json:"fresh,omitempty" doc:"Run at once, on the same files, without the variables"`
	TimeoutMs int               `json:"timeoutMs,omitempty" minimum:"1" maximum:"600000" doc:"Wall time, not counting queueing. 30,000 by default"`
	CPUMs     int               `json:"cpuMs,omitempty" minimum:"1" maximum:"600000" doc:"Processor time. By default only timeoutMs bounds it"`
	MemoryMB  int               `json:"memoryMb,omitempty" minimum:"16" maximum:"1024" doc:"Limits the heap, and as much again outside it. 128 by default"`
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
	Result     json.RawMessage `json:"result" doc:"The last expression, as JSON or else as readable text"`
	Stdout     string          `json:"stdout"`
	Stderr     string          `json:"stderr"`
	Outputs    []RichOutput    `json:"outputs" nullable:"false"`
	Truncated  bool            `json:"truncated" doc:"Output or the result was cut at its limit"`
	Error      *RunError       `json:"error,omitempty"`
	Tier       string          `json:"tier"`
	Generation uint64          `json:"generation" doc:"The sandbox's generation after the run; 0 without a sandbox"`
	Usage      Usage           `json:"usage"`

	Text           string       `json:"text,omitempty" doc:"In Python: the last expression as a notebook prints it"`
	ExecutionCount int          `json:"executionCount,omitempty" doc:"In Python: the cell's number in its context"`
	ExitCode       *int         `json:"exitCode,omitempty" doc:"Of a program, if that ran to its end"`
	Compile        *Compilation `json:"compile,omitempty" doc:"Of a program that is compiled"`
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
	Data     string `json:"data" doc:"Base64 for PNG, JPEG, GIF and PDF, and otherwise text"`
	Text     string `json:"text,omitempty" doc:"The same thing in plain words"`
	Display  int    `json:"display" doc:"Outputs with one number are forms of one thing. 0 is the last expression"`
}

// A Chart is an image that a run made.
type Chart struct {
	ID        string    `json:"id" doc:"Rises with time"`
	CreatedAt time.Time `json:"createdAt"`
	MimeType  string    `json:"mimeType" enum:"image/png,image/jpeg,image/svg+xml"`
	Data      string    `json:"data" doc:"Base64, but for SVG"`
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
