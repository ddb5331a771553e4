package wire

import "github.com/sandbar-edge/sandbar/internal/sandbox"

// A Method is what a call asks for.
type Method byte

const (
	// Ready takes the answer of Compile, or nothing. It is answered once the worker is jailed and has an isolate.
	Ready Method = iota + 1
	// Compile is answered with the bytecode of the libraries that most runs need:
	// the length of each in the header, and all of them in the body.
	Compile
	// Probe makes the worker attempt what its jail forbids. It is answered with a list of the attempts that succeeded.
	Probe
	// Run takes a Job, and is answered with an Outcome.
	Run
	// Dispose takes the number of an isolate, and frees that isolate.
	Dispose
	// TypeScript takes a Source, and is answered with a typescript.Result. A worker sends a large source to the node,
	// which passes it to a spare worker whose crash would cost nothing.
	TypeScript
	// Pyodide takes Pyodide's npm package, and is answered once the worker has an interpreter.
	Pyodide
	// Reserve takes an isolate's number, and keeps a Python interpreter under that number for its first Run.
	Reserve

	// The remaining methods are a worker's calls on behalf of a Run. File takes a FileCall.
	File
	// Print takes Printed.
	Print
	// Out takes an Outbound. A run may have MaxTasks of these calls in progress.
	Out
	// Waiting says that a one-shot run has finished its first turn of the event loop, and is not done yet.
	Waiting
)

// A Job is a run, as a worker gets it.
type Job struct {
	// Isolate is the number of the isolate that keeps the variables, or 0 for a one-shot run.
	Isolate      uint64
	Run          sandbox.Run
	FilesVersion string
	// Imports, if set, are the only packages and built-in modules that the code may import.
	Imports *[]string `json:",omitempty"`
	// Library, if set, names a library of the runtime that is called instead of the run's code.
	Library string `json:",omitempty"`
	// Stream says to send output as it is printed, instead of with the Outcome.
	Stream bool
}

// Printed describes a body of output. It has the length of each segment in order, negated for stderr.
type Printed []int

// Each calls yield with each segment of body, and returns the bytes after the last. It returns false if the segments do
// not fit in body.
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
	// These are set only for Python, as in a sandbox.Result.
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

// MaxTasks is more than the runtime has in progress for one run: three for each fetch, plus its calls of bindings.
const MaxTasks = 512

// An Outbound is a call of a binding, with the arguments as its body. Or it is one step of the HTTP transfer with an
// ID: open, request, write, read or close. Only a transfer with a streamed body starts with open.
type Outbound struct {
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

// A ResponseHead is the header of the answer to a request or a read, whose body has the next bytes of the HTTP
// response. For a read, only Done is set.
type ResponseHead struct {
	Status     int         `json:"status,omitempty"`
	StatusText string      `json:"statusText"`
	Headers    [][2]string `json:"headers"`
	Done       bool        `json:"done"`
}

// MaxFileIO is the most bytes that one FileCall reads or writes.
const MaxFileIO = 4 << 20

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
