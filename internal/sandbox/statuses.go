package sandbox

import "cmp"

// statuses maps error codes to HTTP statuses. A code that is not listed is the node's own fault, and gets 500.
var statuses = map[Code]int{
	Invalid: 400, InvalidPath: 400, OutsideWorkspace: 400, SymlinkLoop: 400, InvalidArchive: 400,
	Unauthorized: 401,
	Forbidden:    403, PolicyDenied: 403,
	NotFound: 404, SandboxNotFound: 404, FileNotFound: 404,
	MethodNotAllowed: 405,
	SandboxExists:    409, SpecConflict: 409, TierRequired: 409, Unplaceable: 409, LimitReached: 409, NodeBusy: 409,
	FileExists: 409, IsDirectory: 409, NotDirectory: 409, NotEmpty: 409,
	ProcessExited: 409, CannotSave: 409, TemplateInUse: 409,
	// WaitTimeout is not 408, because a browser repeats a request by itself after a 408.
	WaitTimeout: 409,
	GuestFailed: 502, PortClosed: 502,
	PreconditionFailed: 412,
	TooLarge:           413, QuotaExceeded: 413,
	BadRange:  416,
	KeyReused: 422, BuildFailed: 422, SetupFailed: 422,
	Overloaded:  429,
	Unavailable: 503, Interrupted: 503, StaleOwner: 503, OutcomeUnknown: 503,
	DiskFull: 507,
}

// HTTPStatus returns the status with which a door reports the code.
func (c Code) HTTPStatus() int { return cmp.Or(statuses[c], 500) }
