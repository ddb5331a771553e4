package sandbar

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// A Code is the stable name of a kind of failure: any of the HTTP API's. errors.Is matches an Error to its Code.
type Code string

// These are the codes that programs most often act on.
const (
	ErrInvalidRequest     Code = "invalid_request"
	ErrUnauthorized       Code = "unauthorized"
	ErrForbidden          Code = "forbidden"
	ErrPolicyDenied       Code = "policy_denied"
	ErrNotFound           Code = "not_found"
	ErrSandboxNotFound    Code = "sandbox_not_found"
	ErrFileNotFound       Code = "file_not_found"
	ErrSpecConflict       Code = "spec_conflict"
	ErrPreconditionFailed Code = "precondition_failed"
	ErrProcessExited      Code = "process_exited"
	ErrOverloaded         Code = "overloaded"
	// ErrUnavailable says that no node would take the request in time. It had no effect.
	ErrUnavailable Code = "unavailable"
	// ErrOutcomeUnknown says that the answer was lost. The request may have had its effect, so it was not repeated.
	ErrOutcomeUnknown Code = "outcome_unknown"
	// ErrCommandFailed is of a command that the SDK ran for you, such as git.
	ErrCommandFailed Code = "command_failed"
)

func (c Code) Error() string { return string(c) }

func (c Code) errorf(format string, args ...any) error {
	return &Error{Code: c, Detail: fmt.Sprintf(format, args...)}
}

// An Error is the failure of a request. One whose context ended fails with that one's cause instead.
type Error struct {
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
	// Status is 0 if no node answered.
	Status int `json:"status"`
}

func (e *Error) Error() string { return e.Detail }
func (e *Error) Unwrap() error { return e.Code }

// broken is the failure of a connection. Unless it was sent, the node cannot have seen the request.
type broken struct {
	error
	sent bool
}

func isBroken(err error) (b broken, is bool) {
	is = errors.As(err, &b)
	return b, is
}

// refused reports whether a node has said that it did nothing, and that another attempt may fare better.
func refused(err error) bool {
	var e *Error
	return errors.As(err, &e) && e.Code != ErrOutcomeUnknown &&
		(e.Status == http.StatusTooManyRequests || e.Status == http.StatusServiceUnavailable)
}

// transient is false of what a series of attempts has already given up on.
func transient(err error) bool {
	var e *Error
	_, is := isBroken(err)
	return is || refused(err) || errors.As(err, &e) && e.Code == ErrOutcomeUnknown && e.Status != 0
}

func unknownOutcome(cause error) error {
	return ErrOutcomeUnknown.errorf(
		"the answer was lost (%v), so the request may have had its effect; check, or give an IdempotencyKey",
		cause,
	)
}

func unavailable(cause error) error {
	if _, is := isBroken(cause); is {
		return ErrUnavailable.errorf("no node answers: %v", cause)
	}
	return cause
}

// refusal reads a node's problem, or a proxy's page.
func refusal(response *http.Response) error {
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if e := new(Error); json.Unmarshal(text, e) == nil && e.Code != "" {
		return e
	}
	e := &Error{
		"internal",
		fmt.Sprintf(
			"something that is not a node answered %d: %.200s",
			response.StatusCode,
			strings.TrimSpace(string(text)),
		),
		response.StatusCode,
	}
	if e.Status >= http.StatusBadGateway && e.Status <= http.StatusGatewayTimeout {
		return broken{errors.New(e.Detail), true}
	}
	return e
}
