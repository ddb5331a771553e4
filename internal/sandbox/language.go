package sandbox

import "encoding/json"

// MainContext is the context of a run that names none.
const MainContext = "main"

// A Language says how to run source code. It runs either cells, which keep their variables, or whole programs.
type Language struct {
	Name     string   `json:"name" yaml:"name"`
	Aliases  []string `json:"aliases" yaml:"aliases" nullable:"false"`
	Cells    bool     `json:"cells" yaml:"-" doc:"Whether code runs like a notebook cell, which keeps its variables and has a result"`
	File     string   `json:"file" yaml:"file" doc:"The name of the file in which a program's source is saved"`
	Compile  string   `json:"compile,omitempty" yaml:"compile" doc:"The bash command that compiles a program. It runs in the directory $BUILD, which holds the source"`
	Run      string   `json:"run,omitempty" yaml:"run" doc:"The bash command that runs a program. It gets the program's arguments as $@"`
	Needs    string   `json:"needs,omitempty" yaml:"needs" doc:"The command that must be installed in the VM"`
	Template string   `json:"template,omitempty" yaml:"template" doc:"A template that has the needed command, if the template base does not"`
	// Interpreter is set if the language runs cells.
	Interpreter func() Interpreter `json:"-" yaml:"-"`
}

// An Interpreter is a program that evaluates runs in a microVM, and keeps their variables.
//
// It reads one line of JSON for each run from descriptor 3: {mark, maxResult, run}. The first line has an empty run,
// and also has setup. When a run has ended, the interpreter writes the mark twice to stdout and twice to stderr.
// Between the two marks on stdout come two lines: first {error, truncated, cpuMs, outputs, text, executionCount}, and
// then the result.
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
	Language string `json:"language" doc:"The context's language. TypeScript shares the contexts of JavaScript, and is listed as javascript"`
	Cwd      string `json:"cwd" doc:"The directory in which the context's interpreter was started"`
}
