package sandbox

import (
	"regexp"
	"time"
)

// The names of two terminal sessions. Activity is every sandbox's, and can only be watched.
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

// A Window is a terminal's size. The zero one says nothing.
type Window struct {
	Cols int `json:"cols,omitempty"`
	Rows int `json:"rows,omitempty"`
}

// Check refuses one that no screen has.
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
	ID      string `json:"id" doc:"Of its output. A session that is started again gets another"`
	Shell   string `json:"shell" enum:"bash,js"`
	Window
	State     string    `json:"state" enum:"running,exited"`
	ExitCode  *int      `json:"exitCode" doc:"Null while it runs"`
	Cursor    int64     `json:"cursor" doc:"The offset of the end of its output"`
	StartedAt time.Time `json:"startedAt"`
}

// A Position is a place in a session's output. Without an ID it is in whichever there is now.
type Position struct {
	ID     string `json:"id,omitempty"`
	Cursor int64  `json:"cursor"`
}

// A Frame is some of a session's output, and where that ends.
type Frame struct {
	Position
	Data []byte `json:"data,omitempty"`
	// Window is the one that Data was printed in.
	Window Window `json:"window,omitzero"`
	// Screen says that Data draws all that is to be seen at the position.
	Screen bool `json:"screen,omitempty"`
	// Ending, if set, says that nothing follows.
	Ending *Ending `json:"ending,omitempty"`
}

// An Ending is that of a session.
type Ending struct {
	Code int `json:"code"`
	// Reason is set if the session was lost with its processes.
	Reason string `json:"reason,omitempty"`
}

// A Pass limits a request to the sandbox with an ID, if that is set. A ticket's is good only
// until the sandbox's tickets are next revoked.
type Pass struct {
	SandboxID   string `json:"sandboxId,omitempty"`
	Ticket      bool   `json:"ticket,omitempty"`
	Revocations uint64 `json:"revocations,omitempty"`
}

// Check compares it with the sandbox's as that is now.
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

// A Journal has the files that are a sandbox's own: no fork or snapshot has them, and no
// rollback changes them.
type Journal interface {
	List() ([]FileInfo, error)
	// Open fails with NotFound if there is no such file.
	Open(name string) (File, error)
	// Write replaces a file, or with more adds to it. It makes one that is missing.
	Write(name string, data []byte, more bool) error
	Remove(name string) error
}
