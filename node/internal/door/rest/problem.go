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
	Code   sandbox.Code `json:"code" doc:"A stable error code for programs to test"`
	Detail string       `json:"detail" doc:"The cause and the remedy, for a person to read"`
}

// ProblemOf returns an error as clients see it.
func ProblemOf(err error) *Problem {
	e := sandbox.Public(err)
	status := e.Code.HTTPStatus()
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
		if p.Code != sandbox.OutcomeUnknown { // A request that may have run must not be repeated blindly.
			return http.Header{"Retry-After": {"1"}}
		}
	}
	return nil
}

// WriteProblem answers with an error.
func WriteProblem(w http.ResponseWriter, err error) {
	p := ProblemOf(err)
	for name, values := range p.GetHeaders() {
		if w.Header()[name] == nil { // A header that the door has set is more specific.
			w.Header()[name] = values
		}
	}
	w.Header().Set("Content-Type", p.ContentType(""))
	w.WriteHeader(p.Status)
	Encode(w, p)
}

// noRoute turns the mux's own 404 or 405 into a problem.
func noRoute(w http.ResponseWriter, r *http.Request, fallback http.Handler) {
	verdict := httptest.NewRecorder()
	fallback.ServeHTTP(verdict, r)
	if allowed := verdict.Header().Get("Allow"); allowed != "" {
		w.Header().Set("Allow", allowed)
		WriteProblem(w, sandbox.MethodNotAllowed.Errorf("this route takes %s", allowed))
		return
	}
	const detail = "there is no such route; see /v1/openapi.json, and percent-encode any slash in a sandbox's name"
	WriteProblem(w, sandbox.NotFound.Errorf(detail))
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
		return ProblemOf(code.Errorf("%s", cmp.Or(strings.Join(details, "; "), message)))
	}
}
