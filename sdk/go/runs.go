package sandbar

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// An Option changes how a run or a command is carried out.
type Option func(*job)

// Stdout sends standard output to w as it arrives, byte for byte. The result's Stdout is then empty.
func Stdout(w io.Writer) Option { return func(j *job) { j.stdout.writer = w } }

// Stderr sends standard error to w as it arrives, byte for byte. The result's Stderr is then empty.
func Stderr(w io.Writer) Option { return func(j *job) { j.stderr.writer = w } }

// IdempotencyKey lets the work go on if its connection breaks. The SDK then fetches the result over a new connection.
func IdempotencyKey(key string) Option { return func(j *job) { j.idempotencyKey = key } }

const (
	// maxKeptBytes is how much of each output a result holds. A node's own JSON responses have the same limit.
	maxKeptBytes = 1 << 20
	// maxPlainMs is the longest run that is sent as a plain request. A plain request is faster than a stream, but
	// only a stream has heartbeats, without which a proxy may take a long wait for a dead connection.
	maxPlainMs = 30_000
)

// An output receives a job's standard output or standard error.
type output struct {
	// writer is the caller's. Without a writer, the output is kept for the result.
	writer    io.Writer
	kept      bytes.Buffer
	truncated bool
	// received counts the bytes of this attempt, and delivered counts the bytes that have been passed on. A node
	// replays a repeated request from the first byte, so received can be the smaller.
	received, delivered int64
}

// add passes on the part of data that no earlier attempt has delivered.
func (o *output) add(data []byte) (err error) {
	seen := min(max(o.delivered-o.received, 0), int64(len(data)))
	fresh := data[seen:]
	o.received += int64(len(data))
	o.delivered += int64(len(fresh))
	if o.writer == nil {
		o.truncated = o.delivered > maxKeptBytes
		o.kept.Write(fresh[:min(len(fresh), maxKeptBytes-o.kept.Len())])
	} else if len(fresh) > 0 {
		_, err = o.writer.Write(fresh)
	}
	return err
}

// A job is one run or one command.
type job struct {
	sender         sender
	idempotencyKey string
	stdout, stderr output
	functions      map[string]Binding
}

func newJob(s sender, options []Option) *job {
	j := &job{sender: s, functions: map[string]Binding{}}
	for _, option := range options {
		option(j)
	}
	return j
}

// bindingNames returns the names of the operator's bindings, followed by the names of the caller's functions.
func (j *job) bindingNames(registered []string) []string {
	return slices.Concat(registered, slices.Sorted(maps.Keys(j.functions)))
}

func (j *job) request(r httpapi.Request) request {
	return request{
		Request:        r,
		idempotencyKey: j.idempotencyKey,
		repeatable:     j.idempotencyKey != "",
		createsSandbox: true,
	}
}

// run runs code with the request post. If the code can call the caller's functions, run opens the WebSocket of
// upgrade instead, and sends the body of post over that.
func (j *job) run(ctx context.Context, post, upgrade httpapi.Request, timeoutMs int64) (*Result, error) {
	if timeoutMs <= maxPlainMs && len(j.functions) == 0 && j.stdout.writer == nil && j.stderr.writer == nil {
		return call[Result](ctx, j.sender, j.request(post))
	}
	start := func() (readFunc, error) { return j.startOverEvents(ctx, post) }
	if len(j.functions) > 0 {
		start = func() (readFunc, error) { return j.startOverSocket(ctx, upgrade, post.JSON) }
	}
	result := new(Result)
	if err := j.stream(ctx, start, result); err != nil {
		return nil, err
	}
	j.fillOutput(&result.Stdout, &result.Stderr, &result.Truncated)
	return result, nil
}

func (j *job) exec(ctx context.Context, post httpapi.Request) (*ExecResult, error) {
	if len(j.functions) > 0 {
		return nil, ErrInvalidRequest.errorf("bindings are for runs, and not for commands")
	}
	start := func() (readFunc, error) { return j.startOverEvents(ctx, post) }
	result := new(ExecResult)
	if err := j.stream(ctx, start, result); err != nil {
		return nil, err
	}
	j.fillOutput(&result.Stdout, &result.Stderr, &result.Truncated)
	return result, nil
}

// fillOutput copies the output that was kept into the fields of a result.
func (j *job) fillOutput(stdout, stderr *string, truncated *bool) {
	*stdout = j.stdout.kept.String()
	*stderr = j.stderr.kept.String()
	*truncated = *truncated || j.stdout.truncated || j.stderr.truncated
}

// A readFunc delivers the output of one attempt, and then returns the JSON of the result.
type readFunc func() ([]byte, error)

// stream starts the job, delivers its output, and decodes its result. It starts the job again only where that cannot
// run the job twice: with an idempotency key, or after a node has refused the job.
func (j *job) stream(ctx context.Context, start func() (readFunc, error), result any) error {
	backoff := j.sender.newBackoff()
	for {
		read, err := start()
		if backoff.sent && (isRefusal(err) || errors.Is(err, ErrUnavailable)) {
			return asOutcomeUnknown(err) // An earlier attempt may have run.
		}
		if err != nil {
			return err
		}
		final, err := read()
		refusedBeforeOutput := isRefusal(err) && j.stdout.delivered+j.stderr.delivered == 0
		switch {
		case err == nil:
			return json.Unmarshal(final, result)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case isConnectionError(err) && j.idempotencyKey == "":
			return asOutcomeUnknown(err)
		case !isConnectionError(err) && !refusedBeforeOutput:
			return err
		}
		if err := backoff.wait(ctx, err, true); err != nil {
			return err
		}
		j.stdout.received = 0
		j.stderr.received = 0
	}
}

func (j *job) startOverEvents(ctx context.Context, post httpapi.Request) (readFunc, error) {
	s, err := openStream(ctx, j.sender, j.request(post.AsEvents()))
	if err != nil {
		return nil, err
	}
	return func() ([]byte, error) { return s.readEvents("result", j.deliver) }, nil
}

// deliver passes on a stdout or stderr event. It ignores any other event, which a later release of the node may send.
func (j *job) deliver(event string, data []byte) error {
	var to *output
	switch event {
	case "stdout":
		to = &j.stdout
	case "stderr":
		to = &j.stderr
	default:
		return nil
	}
	var c chunk
	if err := json.Unmarshal(data, &c); err != nil {
		return err
	}
	return to.add(c.Data)
}
