package sandbox

import "context"

// A client that sends "Prefer: processing" is told why its request waits. The reason comes in the WaitingHeader of an
// interim response with status 102. Other clients get no interim response, because some would mistake it for the final
// response. An event stream that has already started gives the reason in a comment that begins with WaitingComment.
const (
	PreferProcessing = "processing"
	WaitingHeader    = "Sandbar-Waiting"
	WaitingComment   = "waiting: "
)

type waitingKey struct{}

// OnWaiting returns a context in which TellWaiting calls tell.
func OnWaiting(ctx context.Context, tell func(why string)) context.Context {
	return context.WithValue(ctx, waitingKey{}, tell)
}

// TellWaiting tells a request's client why the request waits, if the client has asked to be told.
func TellWaiting(ctx context.Context, why string) {
	if tell, _ := ctx.Value(waitingKey{}).(func(string)); tell != nil {
		tell(why)
	}
}
