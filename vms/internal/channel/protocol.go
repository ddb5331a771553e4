package channel

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Version rises when a node can no longer talk to the agent in an older snapshot. A new
// method or field needs no new version.
const Version = 2

// TransportVariable is the one in the agent's environment that names its end of the channel.
const (
	TransportVariable = "SANDBAR_CHANNEL"
	OverVsock         = "vsock"
	OverPort          = "port"  // virtio-serial
	OverStdin         = "stdin" // under gVisor, where the node has mounted everything
)

// A Port is one of a guest's connections. Under gVisor there is only the agent's.
type Port int

const (
	AgentPort Port = 1
	FilesPort Port = 2
)

// Vsock is the port's number over vsock.
func (p Port) Vsock() uint32 { return 51 + uint32(p) }

// Nothing is the argument or the answer of a method that needs none.
type Nothing struct{}

// The life of a guest.
const (
	// Hello starts each session, and is repeated to learn that the agent lives. It answers
	// with the agent's Version.
	Hello Method[Greeting, int] = "hello"
	// Mount makes the volume, over the image, the guest's root. A guest that has an old disk copies that
	// to the volume instead, and with true its workspace too.
	Mount Method[bool, Nothing] = "mount"
	// Freeze stops the users' processes, and Thaw lets them go on. With true, Thaw first
	// kills those that were run for callers of an earlier session.
	Freeze Method[Nothing, Nothing] = "freeze"
	Thaw   Method[bool, Nothing]    = "thaw"
	// Prepare readies a frozen guest for a snapshot of its memory. It answers with words that name the
	// processes which cannot be saved, if there are any.
	Prepare Method[PrepareRequest, string] = "prepare"
	// KillLargest kills the process that holds the most memory. A guest with a kernel does that by itself.
	KillLargest Method[Nothing, Nothing] = "relieve"
	// ShareHome makes the workspace the user's home too.
	ShareHome Method[Nothing, Nothing] = "home"
	// ApplyTemplate readies a guest of a namespace's own template, and answers whether it has copied any files.
	ApplyTemplate Method[TemplateSetup, bool] = "furnish"
	// WatchStatus sends News for as long as the stream lasts.
	WatchStatus Method[Nothing, Status] = "follow"
)

// A Greeting gives a guest what a snapshot got wrong.
type Greeting struct {
	Now     time.Time
	Entropy []byte
}

// A PrepareRequest says what to do about processes that hold a deleted file.
type PrepareRequest struct {
	// SavesDeleted says that the VMM can save them, and Force that they are to be killed if it cannot.
	SavesDeleted, Force bool
}

// A TemplateSetup is what such a guest lacks.
type TemplateSetup struct {
	// Owner gets what the file API makes.
	Owner sandbox.Owner
	// Workdir is made whenever a command is to start there and it is missing.
	Workdir string
	// Copy puts sandbox.Furniture in the workspace, whose own files win.
	Copy bool
}

// Status is what has happened since the last.
type Status struct {
	// Processes says that any process is running.
	Processes bool
	// KeepAwake says that a process with that setting is running.
	KeepAwake bool
}

// Processes.
const (
	Start          Method[Command, sandbox.Process]   = "start"
	Read           Method[ReadRequest, sandbox.Log]   = "read"
	Write          Method[WriteRequest, int]          = "write"
	Signal         Method[SignalRequest, Nothing]     = "signal"
	ListBackground Method[Nothing, []sandbox.Process] = "processes"
	// ListForeground lists the processes that Processes does not.
	ListForeground Method[Nothing, []sandbox.Process] = "foreground"
	// Release ends a hold on a process's log.
	Release Method[string, Nothing] = "release"
	// Forget kills a foreground process if it is still running, and drops its log.
	Forget Method[string, Nothing] = "forget"
	// MarkIdle says that a foreground process has no caller until it is next written to, so that
	// Thaw leaves it.
	MarkIdle Method[string, Nothing] = "spare"
	// Resize gives a terminal another window.
	Resize Method[ResizeRequest, Nothing] = "resize"
	// Dial answers once it has reached a port. Then both ends send bytes, and an empty
	// message for the end of theirs.
	Dial Method[int, Nothing] = "dial"
)

// A Command is an exec, without its input.
type Command struct {
	ID string
	sandbox.Exec
	// A background process's log drops its oldest part. Another's output waits to be read.
	Background, KeepAwake bool
	// Held starts it as a Read with Hold leaves it.
	Held bool
	// Input says that there will be Writes.
	Input bool
	// Terminal, if set, is the window of the one that it runs in.
	Terminal *sandbox.Window
}

// ResizeRequest names a process that has a terminal.
type ResizeRequest struct {
	ID     string
	Window sandbox.Window
}

// A ReadRequest asks for a log from an offset on. With Wait, the answer waits for more, or for
// the exit.
type ReadRequest struct {
	ID     string
	Offset int64
	Wait   bool
	// Take says that a foreground process's one reader has all before Offset, which is then dropped.
	Take bool
	// Hold has a background process wait for the next Read, for a while, rather than drop what is past Offset.
	Hold bool
}

// WriteRequest is answered soon, with how much the process took. Close counts only if that was all.
type WriteRequest struct {
	ID    string
	Data  []byte
	Close bool
}

// SignalRequest names a signal for a process's whole group.
type SignalRequest struct {
	ID, Signal string
}

// The way out.
const (
	// Accept waits for a Call. A question is sent its sandbox.Answer. A connection goes on as a
	// Dial does, and is reset if the stream ends before the node's bytes have.
	Accept Method[AcceptRequest, Outbound] = "accept"
	// AddCertificates adds certificates, as PEM, to the system's.
	AddCertificates Method[[]byte, Nothing] = "trust"
)

// A Outbound is a question, or else a connection to a name or an address.
type Outbound struct {
	Question *sandbox.Question
	Host     string
	Port     int
}

// Files.
const (
	File Method[FileOp, FileAnswer] = "file"
	// Pull sends the file or the directory at a path as pieces, under its own name.
	Pull Method[string, Nothing] = "pull"
	// Place moves what the node has staged into place.
	Place Method[PlaceRequest, Nothing] = "place"
	// WriteMapped writes what running processes have changed through their mappings of files.
	WriteMapped Method[Nothing, Nothing] = "mapped"
)

// A PlaceRequest has the arguments of a sandbox.Placer.
type PlaceRequest struct{ Staged, To string }

// A FileOp is a method of sandbox.FileOps, with the fields that it uses.
type FileOp struct {
	Op       string
	Path, To string
	// Anywhere allows paths outside the workspace.
	Anywhere bool
	// Flag is follow, parents or recursive.
	Flag  bool
	Mode  uint32
	Limit int
	Write sandbox.Write
	Attrs sandbox.Attrs
	Owner *sandbox.Owner
	Data  []byte
}

// A FileAnswer has the fields that the method returns.
type FileAnswer struct {
	// Path is resolved.
	Path string
	// More says that a listing was cut to fit.
	More    bool
	Stamp   string
	Entries []sandbox.FileInfo
	Data    []byte
}

// AcceptRequest says which calls an Accept takes, so that open connections keep no question waiting.
type AcceptRequest struct{ Questions bool }
