package sandbox

import (
	"errors"
	"fmt"
)

// A Code is the stable name of a kind of failure. errors.Is matches an Error to
// its Code.
type Code string

const (
	Invalid            Code = "invalid_request"
	TooLarge           Code = "too_large"
	Unauthorized       Code = "unauthorized"
	Forbidden          Code = "forbidden"
	NotFound           Code = "not_found"
	MethodNotAllowed   Code = "method_not_allowed"
	SandboxNotFound    Code = "sandbox_not_found"
	SandboxExists      Code = "sandbox_exists"
	SpecConflict       Code = "spec_conflict"
	TierRequired       Code = "tier_required"
	Unplaceable        Code = "unplaceable"
	LimitReached       Code = "limit_reached"
	NodeBusy           Code = "node_busy"
	KeyReused          Code = "idempotency_key_reused"
	Overloaded         Code = "overloaded"
	Unavailable        Code = "unavailable"
	Interrupted        Code = "interrupted"
	StaleOwner         Code = "stale_owner"
	OutcomeUnknown     Code = "outcome_unknown"
	Corrupt            Code = "corrupt"
	Internal           Code = "internal"
	FileNotFound       Code = "file_not_found"
	FileExists         Code = "file_exists"
	IsDirectory        Code = "is_directory"
	NotDirectory       Code = "not_directory"
	NotEmpty           Code = "directory_not_empty"
	InvalidPath        Code = "invalid_path"
	OutsideWorkspace   Code = "outside_workspace"
	SymlinkLoop        Code = "symlink_loop"
	InvalidArchive     Code = "invalid_archive"
	PreconditionFailed Code = "precondition_failed"
	BadRange           Code = "range_not_satisfiable"
	QuotaExceeded      Code = "quota_exceeded"
	DiskFull           Code = "disk_full"
	GuestFailed        Code = "guest_failed"
	CannotSave         Code = "cannot_save"
	PortClosed         Code = "port_closed"
	ProcessExited      Code = "process_exited"
	WaitTimeout        Code = "wait_timeout"
	PolicyDenied       Code = "policy_denied"
	Unreachable        Code = "unreachable"
	BindingFailed      Code = "binding_failed"
	BuildFailed        Code = "build_failed"
	TemplateInUse      Code = "template_in_use"
	SetupFailed        Code = "setup_failed"
)

func (c Code) Error() string { return string(c) }

// Errorf makes an error whose text is fit for users: it names the cause and,
// where there is one, the remedy.
func (c Code) Errorf(format string, args ...any) error {
	return &Error{Code: c, Detail: fmt.Sprintf(format, args...)}
}

// ErrShuttingDown refuses or ends work on a node that is closing.
var ErrShuttingDown = Unavailable.Errorf("the node is shutting down; try again")

// NotOwner returns the error for work on a sandbox that another node owns.
func NotOwner(key Key) error {
	return StaleOwner.Errorf("sandbox %q has another owner now; try again", key.Name)
}

// An Error is a failure that users may see.
type Error struct {
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
	// NeedsSetup passes only between nodes; see NotSetUp.
	NeedsSetup bool `json:"needsSetup,omitempty"`
}

// NotSetUp returns the error for a request that needs the parts that "sandbar setup" installs. The request must not
// have started, because the node may repeat it after the setup.
func NotSetUp(format string, args ...any) error {
	return &Error{Code: Unplaceable, Detail: fmt.Sprintf(format, args...), NeedsSetup: true}
}

// NeedsSetup reports whether an error came from NotSetUp.
func NeedsSetup(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.NeedsSetup
}

func (e *Error) Error() string { return e.Detail }
func (e *Error) Unwrap() error { return e.Code }

// Public returns the Error inside err. Any other error may reveal the node's paths, so Public replaces it with a
// generic error.
func Public(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Code: Internal, Detail: "the node failed; its log has the cause"}
}
