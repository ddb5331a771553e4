package op

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/placement"
)

// An Actor is who asked, for the node that carries a request out and audits it.
type Actor struct {
	ID     string `json:"id"`
	Client string `json:"client,omitempty"`
	// Token is the hash of the token's secret. It is zero for the admin, for a JWT and for the node itself.
	Token sandbox.Hash `json:"token,omitzero"`
	// Until is when the token expires, if ever.
	Until     time.Time `json:"until,omitzero"`
	RequestID string    `json:"requestId,omitempty"`
	// Trace is a W3C traceparent, if there is one.
	Trace string `json:"trace,omitempty"`
}

// ActorOf returns the part of a caller that travels with its requests.
func ActorOf(c auth.Caller) Actor {
	return Actor{ID: c.ID, Client: c.Address, Token: c.Hash, Until: c.ExpiresAt, RequestID: c.RequestID, Trace: c.Trace}
}

// An Envelope is what every request has, whatever its operation.
type Envelope struct {
	Key   sandbox.Key `json:"key"`
	Actor Actor       `json:"actor"`
	// IdempotencyKey makes a creation, a run or a command safe to repeat.
	IdempotencyKey string `json:"idempotencyKey,omitempty"`
	// Existing keeps the request from creating its sandbox.
	Existing bool `json:"existing,omitempty"`
	// Pass limits the request to one incarnation of the sandbox, and to a ticket that has not been revoked.
	Pass sandbox.Pass `json:"pass,omitzero"`
	// Stream asks for output as it comes, and not as part of the answer.
	Stream bool `json:"stream,omitempty"`
	// Duplex says that the body goes on while events come back, as a WebSocket's does. The body must then be an
	// io.Closer.
	Duplex bool `json:"duplex,omitempty"`

	// Record is set by the router if the sandbox's record is enough to answer the request.
	Record *placement.Record `json:"record,omitempty"`
	// Created is set by the router if the request has created that record.
	Created bool `json:"created,omitempty"`
}

// A Request asks for one operation.
type Request struct {
	Op *Operation
	// Input points to a value of the operation's input type.
	Input any
	Envelope
}

// Creates reports whether the request creates its sandbox if that is missing.
func (r Request) Creates() bool {
	creates := r.Op.WhenMissing == CreateOnFirstUse || r.Op.WhenMissing == CreateWithSettings
	return creates && !r.Existing && r.Pass.SandboxID == ""
}

// Keyed returns the cluster's entry for the request's idempotency key, or nil if the request has no key.
func (r Request) Keyed() *placement.IdempotencyKey {
	if r.IdempotencyKey == "" {
		return nil
	}
	hash := func(parts ...any) sandbox.Hash {
		data, _ := json.Marshal(parts) // These are plain data.
		return sha256.Sum256(data)
	}
	// The cluster stores these hashes, so their parts and their order are a stored format.
	var settings sandbox.Patch
	if given := r.Settings(); given != nil {
		settings = *given
	}
	code := r.Code()
	return &placement.IdempotencyKey{
		Namespace: r.Key.Namespace,
		Hash:      hash(r.Key, r.IdempotencyKey),
		Request:   hash(r.Op.Name, code.Run, settings, code.Exec),
	}
}

// An Event is one part of what an operation sends back. Only Started and Answer can be set together.
type Event struct {
	// Started says that a stream has been accepted, and that more will follow.
	Started bool `json:"started,omitempty"`
	// Output is text that code has printed.
	Output *sandbox.Output `json:"output,omitempty"`
	// Data is the content of a file or a connection. It is valid only until the Emit returns.
	Data []byte `json:"data,omitempty"`
	// Binding is code's call of a binding. The request's body carries the return value.
	Binding *sandbox.Call `json:"binding,omitempty"`
	// Answer is a value of the operation's output type.
	Answer any `json:"-"`
}

// An Emit takes events, one at a time. Its error ends the operation.
type Emit func(Event) error

// A Doer carries out a request. Body is the content of an upload, or nil. Do fails with sandbox.StaleOwner only if
// nothing was done, so that another node may be asked.
type Doer interface {
	Do(ctx context.Context, r Request, body io.Reader, emit Emit) error
}

// NotFound is the error for a sandbox that does not exist.
func NotFound(key sandbox.Key) error {
	return sandbox.SandboxNotFound.Errorf("there is no sandbox %q; a run, a write or a PUT creates it", key.Name)
}

// FindRecord returns a sandbox's record, or NotFound.
func FindRecord(ctx context.Context, sandboxes *placement.Sandboxes, key sandbox.Key) (*placement.Record, error) {
	record, err := sandboxes.Find(ctx, key)
	if err == nil && record == nil {
		return nil, NotFound(key)
	}
	return record, err
}
