package channel

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Version rises when a node can no longer talk to the agent in an older snapshot. A new
// method or field needs no new version.
const Version = 2

// TransportVariable is the environment variable that tells the agent which kind of connection leads to the node.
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

// These methods start, freeze and watch a guest.
const (
	// Hello starts each session, and is repeated as a heartbeat. It returns the agent's Version.
	Hello Method[Greeting, int] = "hello"
	// Mount makes the volume, laid over the image, the guest's root. A guest that has an old disk copies the disk to
	// the volume instead; if the argument is true, it copies the disk's workspace too.
	Mount Method[bool, Nothing] = "mount"
	// Freeze stops the users' processes, and Thaw continues them. If its argument is true, Thaw first kills the
	// foreground commands, whose callers are gone.
	Freeze Method[Nothing, Nothing] = "freeze"
	Thaw   Method[bool, Nothing]    = "thaw"
	// Prepare readies a frozen guest for a snapshot of its memory. It returns a description of the processes that
	// cannot be saved, or "".
	Prepare Method[PrepareRequest, string] = "prepare"
	// KillLargest kills the process that holds the most memory. A guest with a kernel does that by itself.
	KillLargest Method[Nothing, Nothing] = "relieve"
	// ShareHome makes the workspace the user's home too.
	ShareHome Method[Nothing, Nothing] = "home"
	// ApplyTemplate sets up a guest of a namespace's own template, and returns whether it copied any files.
	ApplyTemplate Method[TemplateSetup, bool] = "furnish"
	// WatchStatus sends a Status at once and after each change, for as long as the stream lasts.
	WatchStatus Method[Nothing, Status] = "follow"
)

// A Greeting gives a restored guest the current time and fresh entropy.
type Greeting struct {
	Now     time.Time
	Entropy []byte
}

// A PrepareRequest says what to do about processes that hold a deleted file.
type PrepareRequest struct {
	// SavesDeleted says that the VMM can save such processes. Force says to kill them if it cannot.
	SavesDeleted, Force bool
}

// A TemplateSetup is what a guest must know about a namespace's own template.
type TemplateSetup struct {
	// Owner owns the files that the file API creates.
	Owner sandbox.Owner
	// Workdir is created whenever a command should start there and the directory is missing.
	Workdir string
	// Copy says to copy the image's workspace files into the workspace. Files that already exist there are kept.
	Copy bool
}

// A Status describes the guest's processes.
type Status struct {
	// Processes says that any process is running.
	Processes bool
	// KeepAwake says that a process with that setting is running.
	KeepAwake bool
}

// These methods control processes.
const (
	Start          Method[Command, sandbox.Process]   = "start"
	Read           Method[ReadRequest, sandbox.Log]   = "read"
	Write          Method[WriteRequest, int]          = "write"
	Signal         Method[SignalRequest, Nothing]     = "signal"
	ListBackground Method[Nothing, []sandbox.Process] = "processes"
	// ListForeground lists the processes that ListBackground does not.
	ListForeground Method[Nothing, []sandbox.Process] = "foreground"
	// Release ends a hold on a process's log.
	Release Method[string, Nothing] = "release"
	// Forget kills a foreground process if it is still running, and drops its log.
	Forget Method[string, Nothing] = "forget"
	// MarkIdle says that a foreground process has no caller until it is next written to, so that Thaw does not kill it.
	MarkIdle Method[string, Nothing] = "spare"
	// Resize changes the window of a process's terminal.
	Resize Method[ResizeRequest, Nothing] = "resize"
	// Dial answers once it has connected to a TCP port. Both ends then send bytes, and each ends its direction with an
	// empty message.
	Dial Method[int, Nothing] = "dial"
)

// A Command is a request to start a process. The input is sent separately, with Write.
type Command struct {
	ID string
	sandbox.Exec
	// A background process drops its oldest output when its log is full. A foreground process waits for a reader.
	Background, KeepAwake bool
	// Held starts the process with its log held, as after a ReadRequest with Hold.
	Held bool
	// Input says that there will be Writes.
	Input bool
	// Terminal, if set, runs the process in a pseudo-terminal with this window.
	Terminal *sandbox.Window
}

// A ResizeRequest gives a new window to a process that has a terminal.
type ResizeRequest struct {
	ID     string
	Window sandbox.Window
}

// A ReadRequest asks for a process's log from Offset on. With Wait, the answer comes only when there is such output or
// the process has exited.
type ReadRequest struct {
	ID     string
	Offset int64
	Wait   bool
	// Take drops a foreground process's output before Offset. Only the process's single reader may set it.
	Take bool
	// Hold makes a background process wait for the next Read, for a limited time, instead of dropping output past
	// Offset.
	Hold bool
}

// A WriteRequest is answered promptly, with the number of bytes that the process took. Close closes the input only if
// the process took them all.
type WriteRequest struct {
	ID    string
	Data  []byte
	Close bool
}

// A SignalRequest names a signal for a process and its group.
type SignalRequest struct {
	ID, Signal string
}

// These methods carry a guest's outgoing traffic.
const (
	// Accept waits until the guest has an Outbound. For a question, the node replies with a sandbox.Answer. A
	// connection continues as after Dial, and is reset if the stream ends before the node has ended its direction.
	Accept Method[AcceptRequest, Outbound] = "accept"
	// AddCertificates adds certificates, in PEM, to those that the system trusts.
	AddCertificates Method[[]byte, Nothing] = "trust"
)

// An AcceptRequest says whether an Accept takes a DNS question or a connection. The two have separate limits, so that
// open connections never keep a question waiting.
type AcceptRequest struct{ Questions bool }

// An Outbound is a DNS question, or else a connection to a host name or an address.
type Outbound struct {
	Question *sandbox.Question
	Host     string
	Port     int
}

// These methods read and change files.
const (
	File Method[FileOp, FileAnswer] = "file"
	// Pull sends the file or the directory at a path with SendDiff. The paths start with its base name.
	Pull Method[string, Nothing] = "pull"
	// Place moves what the node has staged into place.
	Place Method[PlaceRequest, Nothing] = "place"
	// WriteMapped writes what running processes have changed through their mappings of files.
	WriteMapped Method[Nothing, Nothing] = "mapped"
)

// A PlaceRequest has the arguments of a sandbox.Placer.
type PlaceRequest struct{ Staged, To string }

// A FileOp is a call of the method of sandbox.FileOps that Op names. Each method uses only some of the fields.
type FileOp struct {
	Op       string
	Path, To string
	// Anywhere allows paths outside the workspace.
	Anywhere bool
	// Flag means "follow" for stat, "parents" for mkdir, and "recursive" for remove.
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
	// Path has its symbolic links resolved.
	Path string
	// More says that a listing was cut short and has further entries.
	More    bool
	Stamp   string
	Entries []sandbox.FileInfo
	Data    []byte
}
