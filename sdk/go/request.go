package sandbar

import (
	"context"
	"iter"
	"strings"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// A request is a call of the API, with what the SDK must know to retry the call.
type request struct {
	httpapi.Request
	// upload is the body, if the body is not JSON.
	upload         *upload
	idempotencyKey string
	// repeatable says that the request may be carried out twice. A GET always may.
	repeatable bool
	// createsSandbox says that the request needs its sandbox to be created, if that does not exist.
	createsSandbox bool
	// checkExists says that the request cannot be repeated once it has learned that its sandbox is gone. The SDK
	// therefore checks that the sandbox exists first.
	checkExists bool
	// skipSpec says that the handle's spec need not be applied first.
	skipSpec bool
}

// A sender carries requests to the cluster. There are two: cluster, and sandboxSender, which wraps a cluster.
type sender interface {
	// perform has attempt send the request to one node after another, until a node serves the request.
	perform(ctx context.Context, r request, attempt attemptFunc) error
	newBackoff() *backoff
}

// An attemptFunc sends a request to one node, once.
type attemptFunc func(httpapi.Node, httpapi.Request) error

// nextAttempt returns what to send in the next attempt.
func (r request) nextAttempt() httpapi.Request {
	next := r.Request
	if r.upload != nil {
		next = next.WithBody(r.upload.newReader())
	}
	if r.idempotencyKey != "" {
		next = next.WithHeader("Idempotency-Key", r.idempotencyKey)
	}
	return next
}

func isPrintableASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

// callInto makes a request, and decodes the response into result unless result is nil.
func callInto(ctx context.Context, s sender, r request, result any) error {
	return s.perform(ctx, r, func(node httpapi.Node, r httpapi.Request) error { return node.Call(ctx, r, result) })
}

// call makes a request whose response is JSON.
func call[T any](ctx context.Context, s sender, r request) (*T, error) {
	result := new(T)
	if err := callInto(ctx, s, r, result); err != nil {
		return nil, err
	}
	return result, nil
}

// do makes a request whose response does not matter.
func do(ctx context.Context, s sender, r request) error { return callInto(ctx, s, r, nil) }

// items goes through every page of a list.
func items[T any](ctx context.Context, s sender, list httpapi.Request) iter.Seq2[T, error] {
	return httpapi.Items[T](list, func(r httpapi.Request, page any) error {
		return callInto(ctx, s, request{Request: r}, page)
	})
}

// list returns a whole list.
func list[T any](ctx context.Context, s sender, r httpapi.Request) ([]T, error) {
	return httpapi.Collect(items[T](ctx, s, r))
}
