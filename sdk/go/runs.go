package sandbar

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
)

// An Option changes how a run or a command is carried out.
type Option func(*job)

// Stdout sends that stream to w as it comes, byte for byte, in place of the result's.
func Stdout(w io.Writer) Option { return func(j *job) { j.outputs["stdout"].to = w } }

// Stderr is as Stdout.
func Stderr(w io.Writer) Option { return func(j *job) { j.outputs["stderr"].to = w } }

// IdempotencyKey lets the work go on if its connection breaks. Its answer is then fetched through another.
func IdempotencyKey(key string) Option { return func(j *job) { j.key, j.safe = key, key != "" } }

// maxKept is as in a node's own JSON answers.
const maxKept = 1 << 20

// An output is stdout or stderr.
type output struct {
	to        io.Writer
	kept      bytes.Buffer
	truncated bool
	// A repeat starts from the first byte, so it can have received less than was delivered.
	received, delivered int64
}

func (o *output) add(data []byte) (err error) {
	fresh := data[min(max(o.delivered-o.received, 0), int64(len(data))):]
	o.received = o.received + int64(len(data))
	o.delivered = o.delivered + int64(len(fresh))
	if o.to == nil {
		o.truncated = o.delivered > maxKept
		o.kept.Write(fresh[:min(len(fresh), maxKept-o.kept.Len())])
	} else if len(fresh) > 0 {
		_, err = o.to.Write(fresh)
	}
	return err
}

// A job is a run or an exec.
type job struct {
	link
	request
	outputs   map[string]*output
	functions map[string]Binding
}

func newJob(l link, path string, options []Option) *job {
	j := &job{
		l,
		request{method: "POST", path: path, creates: true},
		map[string]*output{"stdout": {}, "stderr": {}},
		map[string]Binding{},
	}
	for _, option := range options {
		option(j)
	}
	return j
}

func (j *job) granted(registered []string) []string {
	return slices.Concat(registered, slices.Sorted(maps.Keys(j.functions)))
}

func (j *job) run(ctx context.Context, body any, timeoutMs int64) (*Result, error) {
	// A plain request is the faster, but only a stream has heartbeats for a long wait.
	j.json = body
	if timeoutMs <= 30_000 && len(j.functions) == 0 && j.outputs["stdout"].to == nil && j.outputs["stderr"].to == nil {
		return call[Result](ctx, j.link, j.request)
	}
	r := new(Result)
	if err := j.stream(ctx, r, &r.Stdout, &r.Stderr, &r.Truncated); err != nil {
		return nil, err
	}
	return r, nil
}

func (j *job) stream(ctx context.Context, result any, stdout, stderr *string, truncated *bool) error {
	out := j.outputs["stdout"]
	errs := j.outputs["stderr"]
	begin := j.overEvents
	if len(j.functions) > 0 {
		begin = j.overSocket
	}
	for patience := (patience{cluster: j.via()}); ; out.received, errs.received = 0, 0 {
		follow, err := begin(ctx)
		if patience.sent && (refused(err) || errors.Is(err, ErrUnavailable)) {
			return unknownOutcome(err)
		}
		if err != nil {
			return err
		}
		final, err := follow()
		switch _, broke := isBroken(err); {
		case err == nil:
			err = json.Unmarshal(final, result)
			*stdout, *stderr, *truncated = out.kept.String(), errs.kept.String(), *truncated || out.truncated ||
				errs.truncated
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case broke && !j.safe:
			return unknownOutcome(err)
		case !broke && !(refused(err) && out.delivered+errs.delivered == 0):
			return err
		}
		if err := patience.pause(ctx, err, true); err != nil {
			return err
		}
	}
}

func (j *job) overEvents(ctx context.Context) (follow func() ([]byte, error), _ error) {
	j.header = wantEvents
	s, err := open(ctx, j.link, j.request)
	return func() ([]byte, error) { return s.events("result", j.print) }, err
}

func (j *job) print(stream string, data []byte) error {
	var c chunk
	if j.outputs[stream] == nil { // a later node may send more
		return nil
	}
	if err := json.Unmarshal(data, &c); err != nil {
		return err
	}
	return j.outputs[stream].add(c.Data)
}
