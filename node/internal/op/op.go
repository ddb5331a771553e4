// Package op describes every operation on a sandbox as a request and a stream of
// events. Both are plain data, so that an operation can be sent to another node.
package op

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// A Kind is a kind of operation. It is also the action that the audit log names.
type Kind string

const (
	RunOnce      Kind = "run.once"
	Run          Kind = "run"
	Exec         Kind = "exec"
	Spawn        Kind = "process.start"
	Processes    Kind = "process.list"
	Process      Kind = "process.get"
	Logs         Kind = "process.logs"
	Wait         Kind = "process.wait"
	Stdin        Kind = "process.stdin"
	Signal       Kind = "process.signal"
	Resize       Kind = "process.resize"
	Interrupt    Kind = "run.interrupt"
	Contexts     Kind = "context.list"
	DropContext  Kind = "context.delete"
	Charts       Kind = "chart.list"
	Expose       Kind = "port.expose"
	Unexpose     Kind = "port.unexpose"
	Ports        Kind = "port.list"
	Dial         Kind = "port.dial"
	Wake         Kind = "sandbox.wake"
	Create       Kind = "sandbox.create"
	Get          Kind = "sandbox.get"
	Patch        Kind = "sandbox.update"
	Delete       Kind = "sandbox.delete"
	Sleep        Kind = "sandbox.sleep"
	Restart      Kind = "sandbox.restart"
	Commit       Kind = "sandbox.commit"
	Fork         Kind = "sandbox.fork"
	Move         Kind = "sandbox.move"
	ReadFile     Kind = "file.read"
	WriteFile    Kind = "file.write"
	Remove       Kind = "file.delete"
	Stat         Kind = "file.stat"
	Rename       Kind = "file.rename"
	List         Kind = "dir.list"
	Mkdir        Kind = "dir.create"
	Export       Kind = "archive.read"
	Import       Kind = "archive.write"
	Watch        Kind = "watch"
	KeepWatch    Kind = "watch.create"
	PollWatch    Kind = "watch.poll"
	Snapshot     Kind = "snapshot.create"
	Snapshots    Kind = "snapshot.list"
	DropSnapshot Kind = "snapshot.delete"
	Restore      Kind = "snapshot.restore"
	Metrics      Kind = "sandbox.metrics"

	Attach        Kind = "terminal.attach"
	StartTerminal Kind = "terminal.start"
	KillTerminal  Kind = "terminal.kill"
	Type          Kind = "terminal.input"
	Terminals     Kind = "terminal.list"
	Frames        Kind = "terminal.read"
	Follow        Kind = "terminal.follow"
	Recordings    Kind = "recording.list"
	Recording     Kind = "recording.read"
	DropRecording Kind = "recording.delete"
	Ticket        Kind = "ticket.create"
	RevokeTickets Kind = "ticket.revoke"

	// These are steps of a template's build, and no door's.
	Unpack Kind = "template.unpack"
	Bake   Kind = "template.bake"
	// Turn is no door's either. It answers once no other lasts, and lasts until it is cancelled.
	Turn Kind = "kit.turn"
)

// Reads reports whether an operation changes nothing, and so can be repeated.
func (k Kind) Reads() bool {
	return slices.Contains(
		[]Kind{
			Get,
			ReadFile,
			Stat,
			List,
			Export,
			Watch,
			KeepWatch,
			PollWatch,
			Contexts,
			Charts,
			Snapshots,
			Processes,
			Process,
			Logs,
			Wait,
			Ports,
			Wake,
			Turn,
			Metrics,
			Terminals,
			Frames,
			Follow,
			Recordings,
			Recording,
		},
		k,
	)
}

// Frees reports whether an operation only ends or removes something, so that a lack of room must not stop it.
func (k Kind) Frees() bool {
	return slices.Contains([]Kind{
		Delete, Remove, DropSnapshot, DropRecording, DropContext, Sleep, Restart, Signal, Interrupt, KillTerminal,
		Unexpose, RevokeTickets,
	}, k)
}

// Creates reports whether an operation creates its sandbox on first use.
func (r Request) Creates() bool {
	return !r.Existing &&
		slices.Contains(
			[]Kind{Create, Run, Exec, Spawn, WriteFile, Mkdir, Import, Expose, Attach, StartTerminal},
			r.Kind,
		) &&
		r.Pass.SandboxID == ""
}

// Wakes reports whether an operation needs its sandbox awake.
func (k Kind) Wakes() bool {
	return !slices.Contains(
		[]Kind{
			Create,
			Get,
			Patch,
			Sleep,
			Delete,
			Move,
			Watch,
			KeepWatch,
			PollWatch,
			Interrupt,
			Charts,
			Snapshots,
			DropSnapshot,
			Expose,
			Unexpose,
			Ports,
			Metrics,
			Ticket,
			RevokeTickets,
		},
		k,
	) &&
		!k.AtDesk()
}

// AtDesk reports whether an operation needs no more than its sandbox's terminals, at least at first.
func (k Kind) AtDesk() bool {
	return slices.Contains([]Kind{Attach, Terminals, Frames, Follow, Recordings, Recording}, k)
}

// NotFound is the error for a sandbox that does not exist.
func NotFound(key sandbox.Key) error {
	return sandbox.SandboxNotFound.Errorf("there is no sandbox %q; a run, a write or a PUT creates it", key.Name)
}

// An Actor is who asked, for the node that carries a request out and audits it.
type Actor struct {
	ID     string `json:"id"`
	Client string `json:"client,omitempty"`
	// Token is the hash of its secret. It is zero for the admin, a JWT and a clock. Until is when it expires, if ever.
	Token sandbox.Hash `json:"token,omitzero"`
	Until time.Time    `json:"until,omitzero"`
	// Trace is a W3C traceparent, if there is one.
	RequestID string `json:"requestId,omitempty"`
	Trace     string `json:"trace,omitempty"`
}

// A Request holds the fields that its Kind uses.
type Request struct {
	Kind  Kind        `json:"kind"`
	Key   sandbox.Key `json:"key"`
	Actor Actor       `json:"actor"`
	// IdempotencyKey is for Create, Run, RunOnce and Exec.
	IdempotencyKey string `json:"idempotencyKey,omitempty"`
	// Duplex says that the body goes on while events come back, as a WebSocket's does.
	// It must be an io.Closer.
	Duplex bool `json:"duplex,omitempty"`
	// Existing keeps a request from creating its sandbox.
	Existing bool `json:"existing,omitempty"`
	// KeepNetwork says that a Patch is a client's standing spec, which leaves a pinned network alone.
	KeepNetwork bool `json:"keepNetwork,omitempty"`
	// Record, if set, is the answer to a Get or a Create, which routing has found.
	Record  *placement.Record `json:"record,omitempty"`
	Created bool              `json:"created,omitempty"`

	Run    *sandbox.Run `json:"run,omitempty"`
	Stream bool         `json:"stream,omitempty"` // send a run's output as it comes
	// also a fork's; for Create only its Set, and for RunOnce only that one's Network
	Patch sandbox.Patch `json:"patch,omitzero"`

	Exec *sandbox.Exec `json:"exec,omitempty"`
	// Background is for a Spawn, and its Terminal for a Resize. With Held, Logs miss nothing, and end only once the
	// process's files are confirmed.
	Background sandbox.Background `json:"background,omitzero"`
	Offset     int64              `json:"offset,omitempty"` // in a log
	Signal     string             `json:"signal,omitempty"`
	// a process's input, after the body, or a watch that is polled
	Close       bool   `json:"close,omitempty"`
	Until       *Until `json:"until,omitempty"`
	ResetSystem bool   `json:"resetSystem,omitempty"`
	Port        int    `json:"port,omitempty"`
	Public      bool   `json:"public,omitempty"`
	// Visitor limits a Dial to a port with a preview that admits them.
	Visitor *sandbox.Visitor `json:"visitor,omitempty"`

	// Build says where an Unpack finds the image for Template.
	Build    *sandbox.Build          `json:"build,omitempty"`
	Template *sandbox.StoredTemplate `json:"template,omitempty"`

	Terminal *Terminal    `json:"terminal,omitempty"`
	Pass     sandbox.Pass `json:"pass,omitzero"`

	Path      string      `json:"path,omitempty"`
	Put       sandbox.Put `json:"put,omitzero"`
	Range     string      `json:"range,omitempty"`   // as in HTTP
	IfRange   string      `json:"ifRange,omitempty"` // as in HTTP
	HeadOnly  bool        `json:"headOnly,omitempty"`
	Recursive bool        `json:"recursive,omitempty"`
	Resolve   bool        `json:"resolve,omitempty"` // a link in last place
	After     string      `json:"after,omitempty"`
	Limit     int         `json:"limit,omitempty"`

	// Name is a fork's name, a new snapshot's label, the ID of a snapshot, a process, a
	// recording or a watch, a context, a file's new path, or the node to move to.
	Name   string `json:"name,omitempty"`
	Region string `json:"region,omitempty"`
	// Language limits a DropContext.
	Language string `json:"language,omitempty"`
	// AtOnce keeps a Sleep from waiting for requests in progress.
	AtOnce bool `json:"atOnce,omitempty"`
	// IfExpired limits a Delete to a sandbox that is past its deleteAfter or its deleteAt.
	IfExpired bool `json:"ifExpired,omitempty"`
}

// A Terminal names a session, with what an operation on it uses.
type Terminal struct {
	Session string `json:"session"`
	// ID, if set, limits the operation to the session while its output has that ID.
	ID     string            `json:"id,omitempty"`
	Shell  string            `json:"shell,omitempty"`
	Window sandbox.Window    `json:"window,omitzero"`
	From   *sandbox.Position `json:"from,omitempty"`
	Input  []byte            `json:"input,omitempty"`
	// Control is for a Ticket.
	Control bool `json:"control,omitempty"`
}

// Until is what a Wait is for. It has one of its first three fields.
type Until struct {
	Exit      bool   `json:"exit,omitempty"`
	Log       string `json:"log,omitempty" maxLength:"1000" doc:"A regular expression (RE2) for a line of either stream, from the start of the log"`
	Port      int    `json:"port,omitempty" minimum:"1" maximum:"65535" doc:"A TCP port that takes connections"`
	TimeoutMs int64  `json:"timeoutMs,omitempty" minimum:"1" maximum:"2592000000" doc:"60,000 by default"`
}

// Keyed returns the entry for the request's idempotency key, or nil if it has none.
func (r Request) Keyed() *placement.Keyed {
	if r.IdempotencyKey == "" {
		return nil
	}
	hash := func(parts ...any) sandbox.Hash {
		data, _ := json.Marshal(parts) // a request was JSON
		return sha256.Sum256(data)
	}
	return &placement.Keyed{
		Namespace: r.Key.Namespace,
		Hash:      hash(r.Key, r.IdempotencyKey),
		Request:   hash(r.Kind, r.Run, r.Patch, r.Exec),
	}
}

// An Event is part of an operation's answer.
type Event struct {
	// Started says that a stream has been accepted, and more will follow.
	Started   bool                `json:"started,omitempty"`
	Sandbox   *sandbox.Sandbox    `json:"sandbox,omitempty"`
	Created   bool                `json:"created,omitempty"`
	Output    *sandbox.Output     `json:"output,omitempty"`
	Result    *sandbox.Result     `json:"result,omitempty"`
	Call      *sandbox.Call       `json:"call,omitempty"` // which the body answers
	Changed   Changed             `json:"-"`              // beside a Result, for the audit log
	Exited    *sandbox.ExecResult `json:"exited,omitempty"`
	Processes []sandbox.Process   `json:"processes,omitempty"`
	Log       *sandbox.Log        `json:"log,omitempty"`
	// that a Wait found, the path that a Stat did, or a new watch's ID
	Line string `json:"line,omitempty"`
	// Ports are those of the sandbox with SandboxID.
	Ports     []sandbox.Exposed       `json:"ports,omitempty"`
	SandboxID string                  `json:"sandboxId,omitempty"`
	File      *File                   `json:"file,omitempty"`
	Data      []byte                  `json:"data,omitempty"` // valid until the Emit returns
	Entries   []sandbox.FileInfo      `json:"entries,omitempty"`
	Change    *sandbox.Change         `json:"change,omitempty"`
	Snapshots []sandbox.Snapshot      `json:"snapshots,omitempty"`
	Metrics   *sandbox.Metrics        `json:"metrics,omitempty"`
	Contexts  []sandbox.Context       `json:"contexts,omitempty"`
	Charts    []sandbox.Chart         `json:"charts,omitempty"`
	Template  *sandbox.StoredTemplate `json:"template,omitempty"`

	Terminals  []sandbox.Terminal  `json:"terminals,omitempty"`
	Recordings []sandbox.Recording `json:"recordings,omitempty"`
	Frames     []sandbox.Frame     `json:"frames,omitempty"`
	// Pass is the one that a ticket would now have. It comes with an Attach's Frames, or a Follow's start.
	Pass sandbox.Pass `json:"pass,omitzero"`
}

// Changed are paths in a workspace, and how many more changes there were.
type Changed struct {
	Paths   []string
	Omitted int
}

// A File describes the Data that follows it: Length bytes from Offset.
type File struct {
	Info    sandbox.FileInfo `json:"info"`
	ETag    string           `json:"etag"`
	Offset  int64            `json:"offset"`
	Length  int64            `json:"length"`
	Partial bool             `json:"partial,omitempty"`
}

// An Emit takes events, one at a time. Its error ends the operation.
type Emit func(Event) error

// Write emits Data.
func (emit Emit) Write(p []byte) (int, error) { return len(p), emit(Event{Data: p}) }

// A Doer carries out a request. Body is the content of a write, or nil. It fails with
// sandbox.StaleOwner only if nothing was done, so that another node may be asked.
type Doer interface {
	Do(ctx context.Context, r Request, body io.Reader, emit Emit) error
}
