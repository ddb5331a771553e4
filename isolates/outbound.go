package isolates

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding/charmap"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

const (
	// maxTransfers is twice the number that the runtime keeps open, because the runtime does not wait for a transfer to
	// close.
	maxTransfers = 256
	// A response's body is read up to readAhead chunks ahead of the code.
	readAhead, chunkSize = 8, 32 << 10
	// smallWithin is how long a response's head waits for a small body, which saves the worker a second call.
	smallWithin = time.Millisecond
)

// outbound tracks a run's HTTP requests and calls of bindings. They all end with the run.
type outbound struct {
	mu        sync.Mutex
	ctx       context.Context
	end       context.CancelFunc
	tasks     int
	transfers map[uint64]*transfer
}

// A transfer is one HTTP request and its response. A fetch that is redirected has several.
type transfer struct {
	ctx    context.Context
	cancel context.CancelFunc
	// A streamed request body is written to upload, and the HTTP client reads it from uploaded.
	upload    *io.PipeWriter
	uploaded  *io.PipeReader
	requested sync.Once
	chunks    chan chunk
}

type chunk struct {
	data []byte
	err  error
}

var errNoTransfer = sandbox.Interrupted.Errorf("the request has ended")

// enter counts a task and returns the run's context. It fails if the run has ended or has too many tasks. Call leave in
// either case.
func (o *outbound) enter() (context.Context, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ctx == nil {
		o.ctx, o.end = context.WithCancel(context.Background())
		o.transfers = map[uint64]*transfer{}
	}
	o.tasks++
	if o.tasks > 2*wire.MaxTasks || o.ctx.Err() != nil {
		return nil, errNoRun
	}
	return o.ctx, nil
}

func (o *outbound) leave() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tasks--
}

var cancelledContext = sync.OnceValue(func() context.Context {
	ctx, end := context.WithCancel(context.Background())
	end()
	return ctx
})

func (o *outbound) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.end != nil {
		o.end()
	}
	o.ctx = cancelledContext()
}

func (o *outbound) transfer(id uint64, create bool) (*transfer, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if t := o.transfers[id]; t != nil {
		return t, nil
	}
	if !create || len(o.transfers) >= maxTransfers {
		return nil, errNoTransfer
	}
	t := &transfer{chunks: make(chan chunk, readAhead)}
	t.uploaded, t.upload = io.Pipe()
	ctx, cancel := context.WithCancel(o.ctx)
	context.AfterFunc(ctx, func() { t.upload.CloseWithError(errNoTransfer) })
	t.ctx = ctx
	t.cancel = func() {
		cancel()
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.transfers, id)
	}
	o.transfers[id] = t
	return t, nil
}

// out serves one wire.Out call. If the worker cancels the call, the transfer that it names ends.
func (s *runScope) out(ctx context.Context, m wire.Message) (wire.Message, error) {
	var r wire.Outbound
	run, err := s.outbound.enter()
	defer s.outbound.leave()
	if err != nil || json.Unmarshal(m.Header, &r) != nil || len(m.Body) > sandbox.MaxCallBytes {
		return wire.Message{}, cmp.Or(err, sandbox.Invalid.Errorf("the request is malformed"))
	}
	if r.Op == "call" {
		ctx, release := sandbox.Within(ctx, run)
		defer release()
		return s.bind(ctx, sandbox.Call{Binding: r.Binding, Method: r.Method, Args: m.Body})
	}
	t, err := s.outbound.transfer(r.ID, r.Op == "open" || r.Op == "request")
	if err != nil {
		return wire.Message{}, err
	}
	defer context.AfterFunc(ctx, t.cancel)()
	switch r.Op {
	case "open":
	case "request":
		return t.request(s.job.Fetch, r, m.Body)
	case "read":
		return t.read(wire.ResponseHead{}, nil)
	case "write":
		if r.End {
			err = t.upload.Close()
		} else if _, err = t.upload.Write(m.Body); err != nil {
			err = errNoTransfer
		}
	default:
		t.cancel()
	}
	return wire.Message{}, err
}

// bind calls a binding. It checks the call against the run's grants again, because the worker cannot be trusted.
func (s *runScope) bind(ctx context.Context, call sandbox.Call) (wire.Message, error) {
	if sandbox.CheckBinding("", call.Name()) != nil || strings.Contains(call.Binding, ".") ||
		!sandbox.Grants(s.job.Run.Bindings, call.Name()) ||
		s.job.Call == nil {
		return wire.Message{}, sandbox.Forbidden.Errorf(
			"this run was not handed env.%.200s; name it in the run's bindings",
			call.Name(),
		)
	}
	if !json.Valid(call.Args) || call.Args[0] != '[' {
		return wire.Message{}, sandbox.Invalid.Errorf("the arguments of env.%s must be JSON", call.Name())
	}
	value, err := s.job.Call(ctx, call)
	return wire.Message{Body: value}, err
}

// A header's bytes are characters of Latin-1 to JavaScript.
var latin1 = charmap.ISO8859_1

func newRequest(ctx context.Context, r wire.Outbound) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, r.Method, r.URL, nil)
	if err != nil {
		return nil, sandbox.Invalid.Errorf("%.500v", err)
	}
	for _, pair := range r.Headers {
		value, err := latin1.NewEncoder().String(pair[1])
		if err != nil || !httpguts.ValidHeaderFieldName(pair[0]) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, sandbox.Invalid.Errorf("the header %.64q is malformed", pair[0])
		}
		if !slices.Contains(
			[]string{"host", "content-length", "transfer-encoding", "expect", "trailer"},
			strings.ToLower(pair[0]),
		) {
			request.Header.Add(pair[0], value)
		}
	}
	return request, nil
}

func (t *transfer) request(
	fetch func(*http.Request) (*http.Response, error),
	r wire.Outbound,
	body []byte,
) (_ wire.Message, err error) {
	defer func() {
		if err != nil {
			t.cancel()
		}
	}()
	first := false
	t.requested.Do(func() { first = true })
	if !first || fetch == nil {
		return wire.Message{}, sandbox.PolicyDenied.Errorf("this code has no network")
	}
	request, err := newRequest(t.ctx, r)
	if err != nil {
		return wire.Message{}, err
	}
	request.ContentLength = max(r.Length, -1)
	if len(body) > 0 {
		// GetBody lets the client resend the request if a reused connection turns out to be closed.
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		request.Body, _ = request.GetBody()
	} else if r.Length != 0 {
		request.Body = t.uploaded
	}
	response, err := fetch(request)
	if err != nil {
		return wire.Message{}, err
	}
	go t.pump(response)
	head := wire.ResponseHead{Status: response.StatusCode, Headers: [][2]string{}}
	head.StatusText, _ = latin1.NewDecoder().String(
		strings.TrimSpace(strings.TrimPrefix(response.Status, strconv.Itoa(response.StatusCode))),
	)
	for _, name := range slices.Sorted(maps.Keys(response.Header)) {
		for _, value := range response.Header[name] {
			value, _ = latin1.NewDecoder().String(value)
			if httpguts.ValidHeaderFieldName(name) {
				head.Headers = append(head.Headers, [2]string{name, value})
			}
		}
	}
	if response.ContentLength < 0 || response.ContentLength > chunkSize {
		return wire.With(head, nil), nil
	}
	timeout := time.NewTimer(smallWithin)
	defer timeout.Stop()
	return t.read(head, timeout.C)
}

func (t *transfer) pump(response *http.Response) {
	defer response.Body.Close()
	size := int64(chunkSize)
	if response.ContentLength >= 0 {
		size = min(size, response.ContentLength+1)
	}
	for buffer, err := make([]byte, size), error(nil); err == nil; {
		var n int
		n, err = response.Body.Read(buffer)
		select {
		case t.chunks <- chunk{bytes.Clone(buffer[:n]), err}:
		case <-t.ctx.Done():
			return
		}
	}
}

// read returns the chunks of the body that have arrived, and waits for the first. With a timeout, it instead collects
// chunks until the body ends or the timeout fires.
func (t *transfer) read(head wire.ResponseHead, timeout <-chan time.Time) (wire.Message, error) {
	var data [][]byte
	for count := 0; count == 0 || count <= readAhead && (len(t.chunks) > 0 || timeout != nil); count++ {
		select {
		case next := <-t.chunks:
			data = append(data, next.data)
			if next.err == io.EOF {
				t.cancel()
				head.Done = true
			} else if next.err != nil && (count > 0 || len(next.data) > 0 || timeout != nil) {
				// Deliver the data first, and leave the error for the next read.
				t.chunks <- chunk{err: next.err}
			} else if next.err != nil {
				return wire.Message{}, next.err
			} else {
				continue
			}
		case <-timeout:
		case <-t.ctx.Done():
			return wire.Message{}, errNoTransfer
		}
		break
	}
	return wire.With(head, bytes.Join(data, nil)), nil
}
