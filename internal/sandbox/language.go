package sandbox

import "encoding/json"

// MainContext has the variables of the runs that name no other.
const MainContext = "main"

// A Language is one of cells, which keep their variables, or else one of whole programs.
type Language struct {
	Name     string   `json:"name" yaml:"name"`
	Aliases  []string `json:"aliases" yaml:"aliases" nullable:"false"`
	Cells    bool     `json:"cells" yaml:"-" doc:"Runs keep their variables, and have a result"`
	File     string   `json:"file" yaml:"file" doc:"The name that a program's source is given"`
	Compile  string   `json:"compile,omitempty" yaml:"compile" doc:"A line for bash, in the directory $BUILD that has the source"`
	Run      string   `json:"run,omitempty" yaml:"run" doc:"A line for bash, with the arguments as $@"`
	Needs    string   `json:"needs,omitempty" yaml:"needs" doc:"The command that the VM must have"`
	Template string   `json:"template,omitempty" yaml:"template" doc:"One that has it, if base does not"`
	// Interpreter is set for cells.
	Interpreter func() Interpreter `json:"-" yaml:"-"`
}

// An Interpreter is a program that evaluates runs in a microVM, and keeps their variables.
//
// It reads lines of JSON from descriptor 3: {mark, maxResult, run}, of which the first has an
// empty run, and setup. When a run has ended it writes the mark twice to each of stdout and
// stderr. Between those on stdout are {error, truncated, cpuMs, outputs, text, executionCount}
// and the result, a line each.
type Interpreter struct {
	Name  string
	Argv  []string
	Setup json.RawMessage
	// Interrupts says that SIGINT ends a run, and leaves the variables.
	Interrupts bool
}

// A Context is a set of variables in a microVM.
type Context struct {
	Name     string `json:"name"`
	Language string `json:"language" doc:"TypeScript shares those of javascript"`
	Cwd      string `json:"cwd" doc:"Where its interpreter was started"`
}
