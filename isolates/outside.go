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
	// maxTransfers is twice what the runtime keeps open, since it does not wait for one to close.
	maxTransfers = 256
	// An answer is read up to readAhead pieces ahead of its run.
	readAhead, readPiece = 8, 32 << 10
	// smallWithin is how long an answer's head waits for a small body, to spare a second call.
	smallWithin = time.Millisecond
)

// outside is what a run has in progress beyond its node. It ends with the run.
type outside struct {
	mu        sync.Mutex
	ctx       context.Context
	end       context.CancelFunc
	tasks     int
	transfers map[uint64]*transfer
}

// A transfer is one step of a fetch.
type transfer struct {
	ctx    context.Context
	cancel context.CancelFunc
	// A body that is streamed goes from upload to uploaded.
	upload    *io.PipeWriter
	uploaded  *io.PipeReader
	requested sync.Once
	pieces    chan piece
}

type piece struct {
	data []byte
	err  error
}

var errNoTransfer = sandbox.Interrupted.Errorf("the request has ended")

// enter counts a task, and returns the context of the run, unless there are too many.
func (o *outside) enter() (context.Context, error) {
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

func (o *outside) leave() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tasks--
}

var over = sync.OnceValue(func() context.Context {
	ctx, end := context.WithCancel(context.Background())
	end()
	return ctx
})

func (o *outside) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.end != nil {
		o.end()
	}
	o.ctx = over()
}

func (o *outside) transfer(id uint64, create bool) (*transfer, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if t := o.transfers[id]; t != nil {
		return t, nil
	}
	if !create || len(o.transfers) >= maxTransfers {
		return nil, errNoTransfer
	}
	t := &transfer{pieces: make(chan piece, readAhead)}
	t.uploaded, t.upload = io.Pipe()
	ctx, cancel := context.WithCancel(o.ctx)
	context.AfterFunc(ctx, func() { t.upload.CloseWithError(errNoTransfer) })
	t.ctx, t.cancel, o.transfers[id] = ctx, func() {
		cancel()
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.transfers, id)
	}, t
	return t, nil
}

// out serves a task. If the worker cancels that, its transfer ends.
func (s *scope) out(ctx context.Context, m wire.Message) (wire.Message, error) {
	var r wire.Outside
	run, err := s.outside.enter()
	defer s.outside.leave()
	if err != nil || json.Unmarshal(m.Header, &r) != nil || len(m.Body) > sandbox.MaxCallBytes {
		return wire.Message{}, cmp.Or(err, sandbox.Invalid.Errorf("the request is malformed"))
	}
	if r.Op == "call" {
		ctx, release := sandbox.Within(ctx, run)
		defer release()
		return s.bind(ctx, sandbox.Call{Binding: r.Binding, Method: r.Method, Args: m.Body})
	}
	t, err := s.outside.transfer(r.ID, r.Op == "open" || r.Op == "request")
	if err != nil {
		return wire.Message{}, err
	}
	defer context.AfterFunc(ctx, t.cancel)()
	switch r.Op {
	case "open":
	case "request":
		return t.request(s.job.Fetch, r, m.Body)
	case "read":
		return t.read(wire.Answered{}, nil)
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

// bind checks the call against the run, whatever the runtime has let through.
func (s *scope) bind(ctx context.Context, call sandbox.Call) (wire.Message, error) {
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

func newRequest(ctx context.Context, r wire.Outside) (*http.Request, error) {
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
	r wire.Outside,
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
		// With GetBody it is sent again if a kept connection turns out to have closed.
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
	head := wire.Answered{Status: response.StatusCode, Headers: [][2]string{}}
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
	if response.ContentLength < 0 || response.ContentLength > readPiece {
		return wire.With(head, nil), nil
	}
	patience := time.NewTimer(smallWithin)
	defer patience.Stop()
	return t.read(head, patience.C)
}

func (t *transfer) pump(response *http.Response) {
	defer response.Body.Close()
	size := int64(readPiece)
	if response.ContentLength >= 0 {
		size = min(size, response.ContentLength+1)
	}
	for buffer, err := make([]byte, size), error(nil); err == nil; {
		var n int
		n, err = response.Body.Read(buffer)
		select {
		case t.pieces <- piece{bytes.Clone(buffer[:n]), err}:
		case <-t.ctx.Done():
			return
		}
	}
}

// read answers with all that has come, once there is any; or with patience, once that or the body ends.
func (t *transfer) read(head wire.Answered, patience <-chan time.Time) (wire.Message, error) {
	var data [][]byte
	for count := 0; count == 0 || count <= readAhead && (len(t.pieces) > 0 || patience != nil); count++ {
		select {
		case next := <-t.pieces:
			data = append(data, next.data)
			if next.err == io.EOF {
				t.cancel()
				head.Done = true
			} else if next.err != nil && (count > 0 || len(next.data) > 0 || patience != nil) { // it is the next read's
				t.pieces <- piece{err: next.err}
			} else if next.err != nil {
				return wire.Message{}, next.err
			} else {
				continue
			}
		case <-patience:
		case <-t.ctx.Done():
			return wire.Message{}, errNoTransfer
		}
		break
	}
	return wire.With(head, bytes.Join(data, nil)), nil
}
