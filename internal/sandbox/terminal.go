package sandbox

import (
	"regexp"
	"time"
)

// MainSession is the default terminal session. Activity is a read-only session that every sandbox has.
const (
	MainSession = "main"
	Activity    = "activity"
)

var sessionPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,63}$`)

// CheckSession refuses a name that a session cannot have.
func CheckSession(name string) error {
	if !sessionPattern.MatchString(name) {
		return Invalid.Errorf(
			"the session's name is %.80q; use 1 to 64 letters, digits, dots, hyphens or underscores",
			name,
		)
	}
	return nil
}

// A Window is a terminal's size. The zero Window means that no size was given.
type Window struct {
	Cols int `json:"cols,omitempty"`
	Rows int `json:"rows,omitempty"`
}

// Check refuses a size that no real screen has.
func (w Window) Check() error {
	if w.Cols < 2 || w.Cols > 1000 || w.Rows < 1 || w.Rows > 500 {
		return Invalid.Errorf(
			"a terminal cannot have %d columns and %d rows; give 2 to 1000 cols and 1 to 500 rows",
			w.Cols,
			w.Rows,
		)
	}
	return nil
}

// A Terminal describes a session.
type Terminal struct {
	Session string `json:"session"`
	ID      string `json:"id" doc:"The ID of the session's output stream. A session that is started again gets a new ID"`
	Shell   string `json:"shell" enum:"bash,js"`
	Window
	State     string    `json:"state" enum:"running,exited"`
	ExitCode  *int      `json:"exitCode" doc:"The exit code of the session's program, or null while the program runs"`
	Cursor    int64     `json:"cursor" doc:"The offset of the end of the session's output"`
	StartedAt time.Time `json:"startedAt"`
}

// A Position is a place in a session's output. An empty ID stands for the session's present output.
type Position struct {
	ID     string `json:"id,omitempty"`
	Cursor int64  `json:"cursor"`
}

// A Frame is part of a session's output. Its Position is where that part ends.
type Frame struct {
	Position
	Data []byte `json:"data,omitempty"`
	// Window is the size that the terminal had when Data was printed.
	Window Window `json:"window,omitzero"`
	// Screen says that Data redraws the whole screen as it is at the position.
	Screen bool `json:"screen,omitempty"`
	// Ending, if set, says that nothing follows.
	Ending *Ending `json:"ending,omitempty"`
}

// An Ending says how a session ended.
type Ending struct {
	Code int `json:"code"`
	// Reason is set if the session was lost with its processes.
	Reason string `json:"reason,omitempty"`
}

// A Pass limits a request to the sandbox whose ID is SandboxID, if that field is set. A Pass that comes from a ticket
// is valid only until the sandbox's tickets are next revoked.
type Pass struct {
	SandboxID   string `json:"sandboxId,omitempty"`
	Ticket      bool   `json:"ticket,omitempty"`
	Revocations uint64 `json:"revocations,omitempty"`
}

// Check fails if the pass is no longer valid. Now describes the sandbox as it is at present.
func (p Pass) Check(now Pass) error {
	switch {
	case p.SandboxID != "" && p.SandboxID != now.SandboxID:
		return SandboxNotFound.Errorf("the sandbox was deleted; another now has its name")
	case p.Ticket && p.Revocations < now.Revocations:
		return Unauthorized.Errorf("the ticket was revoked")
	}
	return nil
}

// A Recording is a stretch of a session, in asciicast v2.
type Recording struct {
	ID        string    `json:"id"`
	Session   string    `json:"session"`
	StartedAt time.Time `json:"startedAt"`
	Bytes     int64     `json:"bytes"`
}

// A Journal holds a sandbox's recordings and history. Forks and snapshots leave these files out, and restoring a
// snapshot does not change them.
type Journal interface {
	List() ([]FileInfo, error)
	// Open fails with NotFound if there is no such file.
	Open(name string) (File, error)
	// Write replaces a file's content, or appends to it if more is true. It creates a file that is missing.
	Write(name string, data []byte, more bool) error
	Remove(name string) error
}
