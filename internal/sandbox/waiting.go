package sandbox

import "context"

// A client that sends "Prefer: processing" is told why its request waits, in the WaitingHeader of an interim answer
// with status 102. Other clients are not, since some would take that for the answer. A stream of events that has
// started says it in a comment, after WaitingComment.
const (
	PreferProcessing = "processing"
	WaitingHeader    = "Sandbar-Waiting"
	WaitingComment   = "waiting: "
)

type waitingKey struct{}

// OnWaiting returns the context of a request whose caller wants to hear why the request waits.
func OnWaiting(ctx context.Context, tell func(why string)) context.Context {
	return context.WithValue(ctx, waitingKey{}, tell)
}

// TellWaiting says why a request waits, if its caller has asked for that.
func TellWaiting(ctx context.Context, why string) {
	if tell, _ := ctx.Value(waitingKey{}).(func(string)); tell != nil {
		tell(why)
	}
}
