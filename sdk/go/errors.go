package sandbar

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// A Code is the stable name of a kind of failure. It can be any of the HTTP API's codes, and not only those below.
// errors.Is matches an Error to its Code.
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
	// ErrUnavailable says that no node accepted the request in time. The request had no effect.
	ErrUnavailable Code = "unavailable"
	// ErrOutcomeUnknown says that the answer was lost. The request may have had its effect, so it was not repeated.
	ErrOutcomeUnknown Code = "outcome_unknown"
	// ErrCommandFailed says that a command which the SDK ran for you, such as git, failed.
	ErrCommandFailed Code = "command_failed"
)

func (c Code) Error() string { return string(c) }

func (c Code) errorf(format string, args ...any) error {
	return &Error{Code: c, Detail: fmt.Sprintf(format, args...)}
}

// An Error is the failure of a request. If a request's context ends, the error is the context's cause instead.
type Error struct {
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
	// Status is 0 if no node answered.
	Status int `json:"status"`
}

func (e *Error) Error() string { return e.Detail }
func (e *Error) Unwrap() error { return e.Code }

// A connectionError is the failure of a connection. Callers never see one: the SDK retries the request, or reports
// ErrUnavailable or ErrOutcomeUnknown.
type connectionError struct {
	cause error
	// sent is false only if the node cannot have seen the request.
	sent bool
}

func (e connectionError) Error() string { return e.cause.Error() }

func isConnectionError(err error) bool { return errors.As(err, new(connectionError)) }

// mayHaveBeenSent reports whether a connection failed after a node may have seen the request.
func mayHaveBeenSent(err error) bool {
	var failure connectionError
	return errors.As(err, &failure) && failure.sent
}

// isRefusal reports whether a node has said that it did nothing, and that another attempt may succeed.
func isRefusal(err error) bool {
	var e *Error
	return errors.As(err, &e) && e.Code != ErrOutcomeUnknown &&
		(e.Status == http.StatusTooManyRequests || e.Status == http.StatusServiceUnavailable)
}

// isTransient reports whether another attempt may succeed. An Error without a status is never transient, because it
// comes from a series of attempts that has already given up.
func isTransient(err error) bool {
	var e *Error
	nodeLostOutcome := errors.As(err, &e) && e.Code == ErrOutcomeUnknown && e.Status != 0
	return nodeLostOutcome || isConnectionError(err) || isRefusal(err)
}

func asOutcomeUnknown(cause error) error {
	return ErrOutcomeUnknown.errorf(
		"the answer was lost (%v), so the request may have had its effect; check, or give an IdempotencyKey",
		cause,
	)
}

// asUnavailable turns the failure of a connection into ErrUnavailable, and leaves a node's own error as it is.
func asUnavailable(cause error) error {
	if isConnectionError(cause) {
		return ErrUnavailable.errorf("no node answers: %v", cause)
	}
	return cause
}

// translate turns an error of package httpapi into an *Error or a connectionError. A failure of the caller's own
// reader comes back as the reader returned it.
func translate(err error) error {
	var content contentError
	if errors.As(err, &content) {
		return content.error
	}
	switch err := err.(type) {
	case *httpapi.Problem:
		return &Error{Code: Code(err.Code), Detail: err.Detail, Status: err.Status}
	case *httpapi.ConnectionError:
		return connectionError{cause: err, sent: err.Sent}
	case *httpapi.EncodingError:
		return ErrInvalidRequest.errorf("%v", err)
	case *httpapi.StatusError:
		page := strings.TrimSpace(string(err.Body))
		detail := fmt.Sprintf("something that is not a node answered %d: %.200s", err.StatusCode, page)
		if err.StatusCode >= http.StatusBadGateway && err.StatusCode <= http.StatusGatewayTimeout {
			// A proxy lost its own connection to the node.
			return connectionError{cause: errors.New(detail), sent: true}
		}
		return &Error{Code: "internal", Detail: detail, Status: err.StatusCode}
	}
	return err
}
