package main

// A publicSchema is a schema of the OpenAPI document that the SDKs export as a type.
type publicSchema struct {
	// schema is the name in the document.
	schema string
	// exportAs is the type's name, if that differs from the schema's.
	exportAs string
	// input says that requests carry the schema. Python makes a dictionary of an input, and a dataclass of any other.
	input bool
	// doc completes the sentence that starts with the type's name.
	doc string
}

// publicSchemas lists the types that the SDKs export. Each name is a promise to users. Every other schema gets a
// private type in the tables of routes, so a new route needs no entry here.
//
// Sandbox, Process and Terminal are exported under other names, because the SDKs' handles have the plain ones.
var publicSchemas = []publicSchema{
	{schema: "BasicAuth", input: true, doc: "is a user name and a password that a network rule adds to requests"},
	{schema: "Exec", input: true, doc: "is a command to run in a sandbox's VM"},
	{schema: "Network", input: true, doc: "is the policy that says which hosts a sandbox's code may reach"},
	{schema: "OAuth2", input: true, doc: "is the client credentials with which a network rule gets an access token"},
	{schema: "OneShot", input: true, doc: "is code to run without a sandbox, with the settings for that run"},
	{schema: "ProcessRequest", input: true, doc: "is a command to start in the background"},
	{schema: "Rule", input: true, doc: "is one rule of a network policy"},
	{schema: "Run", input: true, doc: "is code to run in a sandbox, with the settings for that run"},
	{schema: "SecretRequest", input: true, doc: "is a secret's value, and the limits on where the secret is used"},
	{schema: "Spec", input: true, doc: "is the settings of a sandbox"},
	{schema: "SpecPatch", input: true, doc: "is a set of changes to a sandbox's settings"},
	{schema: "TerminalRequest", input: true, doc: "says what a new terminal session runs"},
	{schema: "TicketRequest", input: true, doc: "says what a terminal ticket allows, and for how long"},

	{schema: "Change", doc: "is one change to a watched file or directory"},
	{schema: "Compilation", doc: "is the outcome of compiling a program"},
	{schema: "Context", exportAs: "CodeContext", doc: "is a named set of variables in a sandbox's VM"},
	{schema: "ExecResult", doc: "is the outcome of a command"},
	{schema: "FileInfo", doc: "describes a file, a directory or a symbolic link"},
	{schema: "IssuedTicket", exportAs: "Ticket", doc: "is a credential with which a web page attaches to a terminal"},
	{schema: "Language", doc: "describes a language in which code can be run"},
	{schema: "Logs", doc: "is a part of a background process's output"},
	{schema: "Port", doc: "describes a port that has a preview URL"},
	{schema: "Process", exportAs: "ProcessInfo", doc: "describes a background process"},
	{schema: "Result", doc: "is the outcome of running code"},
	{schema: "RichOutput", doc: "is an image, a table or other formatted output of a run"},
	{schema: "RunError", doc: "says why the code of a run failed"},
	{schema: "Sandbox", exportAs: "SandboxInfo", doc: "describes a sandbox's state and settings"},
	{schema: "Secret", doc: "describes a secret, without its value"},
	{schema: "Snapshot", doc: "describes a saved copy of a sandbox's files and processes"},
	{schema: "Terminal", exportAs: "TerminalInfo", doc: "describes a terminal session"},
	{schema: "Usage", doc: "is the time that a run or a command took"},
}
