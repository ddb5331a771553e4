//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package route

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type doer func(context.Context, io.Reader, op.Emit) error

func (do doer) Do(ctx context.Context, _ op.Request, body io.Reader, emit op.Emit) error {
	return do(ctx, body, emit)
}

// anything is never handled, since each test's doer takes the handler's place.
var anything = op.Define(op.Traits{Name: "anything", Scope: "read"}, op.Steps[string, []string]{
	OnHost: func(context.Context, *host.Host, *op.Call[string, []string]) error { return nil },
})

func request(duplex bool) op.Request {
	return op.Request{Op: anything.Operation, Input: new("input"), Envelope: op.Envelope{Duplex: duplex}}
}

func asData(emit op.Emit) io.Writer {
	return op.WriterFunc(func(data []byte) error { return emit(op.Event{Data: data}) })
}

// ownerDoing returns the way to another node, which carries out every request with do.
func ownerDoing(t *testing.T, do doer) owner {
	key := mesh.NewKey()
	open := func(id string) *mesh.Mesh {
		port := rig.NewPort(t)
		m, err := mesh.Open(
			mesh.Config{
				Self: mesh.Peer{ID: id, Cluster: "c", Address: port.LocalAddr().String()},
				Keys: []mesh.Key{key},
				Conn: port,
				Log:  slog.Default(),
			},
		)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { m.Close() })
		return m
	}
	here := open("here")
	there := open("there")
	here.Learn("there", there.Self().Address)
	serve(there, do)
	return owner{here, "there", t.Context(), t.Context()}
}

func TestAWebSocketIsCarriedBothWaysUntilItsClientLeaves(t *testing.T) {
	ended := make(chan error, 1)
	to := ownerDoing(t, func(ctx context.Context, body io.Reader, emit op.Emit) error {
		io.WriteString(asData(emit), "hello") // before the client has said anything
		io.Copy(asData(emit), body)
		<-ctx.Done()
		ended <- context.Cause(ctx)
		return nil
	})
	door := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ws, _ := websocket.Accept(w, r, nil)
		defer ws.CloseNow()
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		frames, feed := io.Pipe()
		conn := websocket.NetConn(ctx, ws, websocket.MessageBinary)
		go func() {
			io.Copy(feed, conn)
			feed.Close()
			cancel()
		}()
		to.forward(ctx, request(true), &body{rest: frames}, func(e op.Event) error {
			_, err := conn.Write(e.Data)
			return err
		})
	}))
	defer door.Close()

	ws, _, err := websocket.Dial(t.Context(), door.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	conn := websocket.NetConn(t.Context(), ws, websocket.MessageBinary)
	for i, want := range []string{"hello", "a", "\x00\xff", strings.Repeat("large", 100_000)} {
		if i > 0 {
			go conn.Write([]byte(want))
		}
		got := make([]byte, len(want))
		if _, err := io.ReadFull(conn, got); string(got) != want {
			t.Fatalf("message %d: %.20q, %v", i, got, err)
		}
	}
	conn.Close()
	if err := <-ended; err != context.Canceled {
		t.Error(err)
	}
}

func TestABodyIsKeptForAnotherNodeUntilAnOwnerAsksForIt(t *testing.T) {
	refusing := ownerDoing(t, func(context.Context, io.Reader, op.Emit) error {
		return sandbox.StaleOwner.Errorf("not mine")
	})
	taking := ownerDoing(t, func(_ context.Context, body io.Reader, emit op.Emit) error {
		all, err := io.ReadAll(body)
		asData(emit).Write(all)
		return err
	})
	for _, size := range []int{0, maxHead - 1, maxHead, 5 * maxHead} {
		want := strings.Repeat("0123456789", size)[:size]
		got := ""
		b := &body{rest: strings.NewReader(want)}
		if err := refusing.forward(
			t.Context(),
			request(false),
			b,
			nil,
		); !errors.Is(err, sandbox.StaleOwner) ||
			b.spent {
			t.Fatal(size, err)
		}
		if err := taking.forward(t.Context(), request(false), b, func(e op.Event) error {
			got += string(e.Data)
			return nil
		}); err != nil || got != want {
			t.Error(size, len(got), err)
		}
	}

	cut, broken := io.Pipe()
	go func() {
		broken.Write(make([]byte, 2*maxHead))
		broken.CloseWithError(sandbox.Invalid.Errorf("cut off"))
	}()
	if err := taking.forward(t.Context(), request(false), &body{rest: cut}, func(op.Event) error {
		return nil
	}); !errors.Is(err, sandbox.Invalid) {
		t.Errorf("a body that broke off ended as %v", err)
	}
}
