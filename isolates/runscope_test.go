package isolates

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
	"github.com/sandbar-edge/sandbar/storage"
)

func FuzzWhatABrokenWorkerAsksAndAnswers(f *testing.F) {
	for _, header := range []string{
		`{"op":"read","path":"f","offset":1,"length":9}`,
		`{"op":"read","path":"f","offset":-9223372036854775808,"length":9}`,
		`{"op":"write","path":"f","write":{"offset":9223372036854775807,"truncate":true,"mode":7}}`,
		`{"op":"rename","path":"d","to":"d/e"}`,
		`{"op":"copy","path":"f","to":"l"}`,
		`{"op":"attrs","path":"l","attrs":{"mode":4294967295,"modifiedAt":"9999-01-01T00:00:00Z"}}`,
		`{"op":"list","path":"","after":"d"}`,
		`{"op":"request","id":1,"method":"GET","url":"http://a.test/","headers":[["a","b"]],"length":-1}`,
		`{"op":"call","binding":"db","method":"query"}`,
		`{"Printed":[1,-1],"Error":{"code":"timeout"},"Heap":-1,"Usage":{"cpuMs":1}}`, `[1,-9223372036854775808]`,
	} {
		f.Add(header, "[1]")
	}
	f.Fuzz(func(t *testing.T, header, body string) {
		files := storage.Scratch()
		files.Mkdir("d", 0, false)
		files.Symlink("../..", "l")
		files.WriteAt("f", []byte("text"), sandbox.Write{Create: true})
		s := &runScope{job: Job{
			Run: sandbox.Run{Bindings: []string{"db.query"}}, Files: func() sandbox.Workspace { return files },
			Fetch: func(r *http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: 200, Body: io.NopCloser(strings.NewReader(r.URL.Path))}, nil
			},
			Call: func(_ context.Context, call sandbox.Call) (json.RawMessage, error) {
				if call.Name() != "db.query" || !json.Valid(call.Args) {
					t.Errorf("%+v was let through", call)
				}
				return nil, nil
			},
		}}
		defer s.end()
		m := wire.Message{Header: []byte(header), Body: []byte(body)}
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		s.out(ctx, m)
		s.file(m)
		var printed wire.Printed
		json.Unmarshal(m.Header, &printed)
		s.print(ctx, printed, m.Body)
		outcome, result, ok := s.decode(&wire.Pending{Answer: m})
		if ok &&
			(outcome.Heap < 0 || !sandbox.Sendable(result, outcome.Error)) {
			t.Errorf("%+v and %q were taken", outcome, result)
		}
	})
}
