package rest

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Problem is an error, as RFC 9457 has it.
type Problem struct {
	Title  string       `json:"title"`
	Status int          `json:"status"`
	Code   sandbox.Code `json:"code" doc:"Stable, and meant for programs"`
	Detail string       `json:"detail" doc:"The cause and the remedy"`
}

// statuses lacks the codes that are the node's own fault, which are 500.
var statuses = map[sandbox.Code]int{
	sandbox.Invalid: 400, sandbox.InvalidPath: 400, sandbox.OutsideWorkspace: 400, sandbox.SymlinkLoop: 400, sandbox.InvalidArchive: 400,
	sandbox.Unauthorized: 401,
	sandbox.Forbidden:    403, sandbox.PolicyDenied: 403,
	sandbox.NotFound: 404, sandbox.SandboxNotFound: 404, sandbox.FileNotFound: 404,
	methodNotAllowed:      405,
	sandbox.SandboxExists: 409, sandbox.SpecConflict: 409, sandbox.TierRequired: 409, sandbox.Unplaceable: 409, sandbox.LimitReached: 409, sandbox.NodeBusy: 409,
	sandbox.FileExists: 409, sandbox.IsDirectory: 409, sandbox.NotDirectory: 409, sandbox.NotEmpty: 409,
	sandbox.ProcessExited: 409, sandbox.CannotSave: 409,
	sandbox.WaitTimeout: 408,
	sandbox.GuestFailed: 502, sandbox.PortClosed: 502,
	sandbox.PreconditionFailed: 412,
	sandbox.TooLarge:           413, sandbox.QuotaExceeded: 413,
	sandbox.BadRange:    416,
	sandbox.KeyReused:   422,
	sandbox.Overloaded:  429,
	sandbox.Unavailable: 503, sandbox.Interrupted: 503, sandbox.StaleOwner: 503, sandbox.OutcomeUnknown: 503,
	sandbox.DiskFull: 507,
}

const methodNotAllowed sandbox.Code = "method_not_allowed"

func problemOf(err error) *Problem {
	e := sandbox.Public(err)
	status := cmp.Or(statuses[e.Code], 500)
	return &Problem{Title: http.StatusText(status), Status: status, Code: e.Code, Detail: e.Detail}
}

func (p *Problem) Error() string             { return p.Detail }
func (p *Problem) GetStatus() int            { return p.Status }
func (p *Problem) ContentType(string) string { return "application/problem+json" }

func (p *Problem) GetHeaders() http.Header {
	switch p.Status {
	case http.StatusUnauthorized:
		return http.Header{"Www-Authenticate": {"Bearer"}}
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		if p.Code != sandbox.OutcomeUnknown { // which is no invitation to repeat the request
			return http.Header{"Retry-After": {"1"}}
		}
	}
	return nil
}

func writeProblem(w http.ResponseWriter, err error) {
	p := problemOf(err)
	for name, values := range p.GetHeaders() {
		w.Header()[name] = values
	}
	w.Header().Set("Content-Type", p.ContentType(""))
	w.WriteHeader(p.Status)
	encode(w, p)
}

// noRoute turns the mux's own 404 or 405 into a problem.
func noRoute(w http.ResponseWriter, r *http.Request, fallback http.Handler) {
	verdict := httptest.NewRecorder()
	fallback.ServeHTTP(verdict, r)
	if allowed := verdict.Header().Get("Allow"); allowed != "" {
		w.Header().Set("Allow", allowed)
		writeProblem(w, methodNotAllowed.Errorf("this route takes %s", allowed))
		return
	}
	writeProblem(w, sandbox.NotFound.Errorf("there is no such route; see /v1/openapi.json, and percent-encode any slash in a sandbox's name"))
}

// Huma reports the requests that it refuses through this package-level hook.
func init() {
	huma.NewError = func(status int, message string, causes ...error) huma.StatusError {
		var details []string
		for _, cause := range causes[:min(len(causes), 10)] {
			if d, ok := errors.AsType[*huma.ErrorDetail](cause); ok {
				words := strings.Replace(d.Message, "unexpected property", "unknown field", 1)
				details = append(details, fmt.Sprintf("%.200s: %.200s", strings.TrimPrefix(d.Location, "body."), words))
			}
		}
		code := sandbox.Invalid
		if status == http.StatusRequestEntityTooLarge {
			code = sandbox.TooLarge
		}
		return problemOf(code.Errorf("%s", cmp.Or(strings.Join(details, "; "), message)))
	}
}
