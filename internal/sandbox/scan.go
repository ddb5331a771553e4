package sandbox

// A Source is code to be scanned.
type Source struct {
	Name string `json:"name"`
	// Language is javascript, typescript, python, bash, or argv for a list of words as JSON.
	Language string `json:"language"`
	Code     string `json:"code"`
	// Stdin is the standard input, if the source is a command.
	Stdin string `json:"stdin,omitempty"`
}

// A Fact is something that a scan found.
type Fact struct {
	Kind string `json:"kind" enum:"import,command,script,risk" doc:"What the scan found. A script is a file that a command passes to Python or Node"`
	Name string `json:"name" doc:"The name of the import, command or script, or a description of the risk. It is empty for a command whose name is computed at run time"`
	// Language is set if the fact is an import or a script.
	Language string `json:"language,omitempty"`
	Source   string `json:"source"`
	Line     int    `json:"line"`
}
