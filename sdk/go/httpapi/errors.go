package httpapi

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
)

// A Problem is a node's own report that a request failed.
type Problem struct {
	// Code is the stable name of the kind of failure, such as sandbox_not_found.
	Code   string `json:"code"`
	Detail string `json:"detail"`
	Status int    `json:"status"`
}

func (p *Problem) Error() string { return p.Detail }

// HasCode reports whether err is, or wraps, a Problem with the given code.
func HasCode[Code ~string](err error, code Code) bool {
	var problem *Problem
	return errors.As(err, &problem) && problem.Code == string(code)
}

// A StatusError is a failed response that is not a Problem, such as a proxy's error page.
type StatusError struct {
	// URL is the node's URL, and Status is the status line, such as "502 Bad Gateway".
	URL, Status string
	StatusCode  int
	Body        []byte
}

func (e *StatusError) Error() string { return e.URL + " answered " + e.Status }

// A ConnectionError says that a connection could not be made, or that it broke.
type ConnectionError struct {
	Err error
	// Sent is false only if the node cannot have seen the request.
	Sent bool
}

func (e *ConnectionError) Error() string { return e.Err.Error() }
func (e *ConnectionError) Unwrap() error { return e.Err }

// An EncodingError says that a request was not sent, because its URL or its JSON could not be encoded.
type EncodingError struct{ Err error }

func (e *EncodingError) Error() string { return e.Err.Error() }
func (e *EncodingError) Unwrap() error { return e.Err }

// maxErrorBytes bounds how much of a failed response is read.
const maxErrorBytes = 1 << 20

// responseError reads and closes a failed response, and returns a *Problem or a *StatusError.
func (n Node) responseError(response *http.Response) error {
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // The status alone says enough.
	var problem Problem
	if json.Unmarshal(body, &problem) == nil && problem.Code != "" {
		return &problem
	}
	return &StatusError{URL: n.URL, Status: response.Status, StatusCode: response.StatusCode, Body: body}
}

// neverConnected reports whether a request failed before any of it could reach the node.
func neverConnected(err error) bool {
	var network *net.OpError
	if errors.As(err, &network) && (network.Op == "dial" || network.Op == "proxyconnect") {
		return true
	}
	var certificate *tls.CertificateVerificationError
	return errors.As(err, &certificate)
}
