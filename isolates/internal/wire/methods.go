package wire

import "github.com/sandbar-edge/sandbar/internal/sandbox"

// A Method is what a call asks for.
type Method byte

const (
	// Ready takes what Compile answered, or nothing. It is answered once the worker
	// is jailed and has an isolate.
	Ready Method = iota + 1
	// Compile is answered with the bytecode of the libraries that most runs need:
	// the length of each in the header, and all of them in the body.
	Compile
	// Probe has the worker try its jail. It is answered with a list of what it could do.
	Probe
	// Run takes a Job, and is answered with an Outcome.
	Run
	// Dispose takes the number of an isolate.
	Dispose
	// TypeScript takes a Source, and is answered with a typescript.Result. A worker
	// sends a large one to the node, which hands it to a worker that it can lose.
	TypeScript
	// Pyodide takes that package, and is answered once the worker has an interpreter.
	Pyodide
	// Reserve takes the number under which an interpreter is to wait for its first Run.
	Reserve

	// File takes a FileCall. Like Print, it is a worker's call on behalf of a Run.
	File
	// Print takes Printed.
	Print
	// Out takes Outside. A run may have MaxTasks of these in progress.
	Out
	// Waiting says that a run in a throwaway isolate has ended its first turn, and goes on.
	Waiting
)

// A Job is a run, as a worker gets it.
type Job struct {
	// Isolate numbers the isolate that keeps the variables. With 0 none does.
	Isolate      uint64
	Run          sandbox.Run
	FilesVersion string
	// Imports, if set, are the only packages and built-in modules that the code may import.
	Imports *[]string `json:",omitempty"`
	// Library, if set, is one of the runtime's, which is called with the run in place of any code.
	Library string `json:",omitempty"`
	// Stream has output sent as it comes, rather than with the Outcome.
	Stream bool
}

// Printed says what the body holds: stretches of output in order, each as its
// length, negated for stderr.
type Printed []int

// Each calls yield with each stretch of body, and returns what follows them. It
// returns false if they do not fit.
func (p Printed) Each(body []byte, yield func(sandbox.Output)) ([]byte, bool) {
	for _, n := range p {
		if n > len(body) || n < -len(body) {
			return nil, false
		}
		size := max(n, -n)
		yield(sandbox.Output{Stderr: n < 0, Data: body[:size]})
		body = body[size:]
	}
	return body, true
}

// An Outcome ends a run. Its body is the last of the output, then the result.
type Outcome struct {
	Printed   Printed           `json:",omitempty"`
	Error     *sandbox.RunError `json:",omitempty"`
	Truncated bool              `json:",omitempty"`
	Usage     sandbox.Usage
	// These are Python's, as in a sandbox.Result.
	Text           string `json:",omitempty"`
	ExecutionCount int    `json:",omitempty"`
	// Heap and OffHeap are the bytes that the isolate now holds.
	Heap, OffHeap int64
	// Lost says that the isolate and its variables are gone.
	Lost bool `json:",omitempty"`
	// GaveUp says that a thread could not be stopped, so the worker should be drained.
	GaveUp bool `json:",omitempty"`
}

// A Source names the TypeScript in the body. A cell has no Path.
type Source struct {
	Path string `json:"path"`
}

// MaxTasks is more than the runtime reaches: three for each fetch, and its calls of bindings.
const MaxTasks = 512

// Outside is a call of a binding, whose body is its arguments, or else a step of the transfer
// with an ID: open, request, write, read or close. Only one whose body is streamed is opened.
type Outside struct {
	Op      string      `json:"op"`
	ID      uint64      `json:"id"`
	Binding string      `json:"binding"`
	Method  string      `json:"method"`
	URL     string      `json:"url"`
	Headers [][2]string `json:"headers"`
	// Length is that of a request's body, or -1 if that is unknown.
	Length int64 `json:"length"`
	End    bool  `json:"end"`
}

// Answered comes with the next bytes of a transfer's answer. For a read it has only Done.
type Answered struct {
	Status     int         `json:"status,omitempty"`
	StatusText string      `json:"statusText"`
	Headers    [][2]string `json:"headers"`
	Done       bool        `json:"done"`
}

// MaxPiece is the most that a FileCall reads or writes.
const MaxPiece = 4 << 20

// A FileCall is one operation on a workspace, as the runtime's files.js asks for it.
type FileCall struct {
	Op        string        `json:"op"`
	Path      string        `json:"path"`
	To        string        `json:"to"`
	After     string        `json:"after"`
	Offset    int64         `json:"offset"`
	Length    int           `json:"length"`
	Mode      uint32        `json:"mode"`
	Follow    bool          `json:"follow"`
	Recursive bool          `json:"recursive"`
	Exclusive bool          `json:"exclusive"`
	Write     sandbox.Write `json:"write"`
	Attrs     sandbox.Attrs `json:"attrs"`
}
