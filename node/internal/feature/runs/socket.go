//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package runs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/httplimit"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

// This file serves a run over a WebSocket, so that the client can answer the code's calls of bindings.

const (
	// firstMessageWait is how long a client has to send its run.
	firstMessageWait = time.Minute
	// smallMessage is how much of a message is read before the node must have room for the largest message.
	smallMessage = 64 << 10
)

func socketRoutes(a *rest.API) {
	messages := rest.WebSocket("Messages are JSON. The client sends the run, and then {id, result} or {id, error} " +
		"for each call. The server sends messages of the types stdout, stderr and call, " +
		"and ends with a message of the type result or error.")
	rest.Register(a, rest.Get("/v1/run", "runOnceWithBindings",
		"Run code in a fresh isolate, over a WebSocket that carries binding calls"),
		func(ctx context.Context, _ *struct{}) (*rest.Streamed, error) {
			return serveSocket(a, RunOnce, rest.Client(ctx).At(""), OneShot.input)
		}, messages, rest.Mentions[sandbox.Return]())
	rest.Register(a, rest.Get(rest.SandboxPath+"/run", "runWithBindings",
		"Run code in a sandbox, over a WebSocket that carries binding calls"),
		func(ctx context.Context, in *rest.Named) (*rest.Streamed, error) {
			return serveSocket(a, Run, in.Target(ctx), func(run sandbox.Run) sandbox.Run { return run })
		}, messages)
}

// A socket is the connection of one run.
type socket struct {
	api    *rest.API
	client *pipeline.Client
	conn   *websocket.Conn
	// open outlives the run, so that the client can be told how the run ended.
	open context.Context
	// unanswered counts the calls that the client has been sent, and has not answered.
	unanswered atomic.Int64
}

// serveSocket reads the first message as a Message, and runs the input that inputOf makes of it.
func serveSocket[Message, In any](
	a *rest.API, operation op.Typed[In, op.Finished], to op.Target, inputOf func(Message) In,
) (*rest.Streamed, error) {
	return a.Socket(func(ctx context.Context, x *rest.Exchange) error {
		client := rest.Client(ctx)
		if err := client.May(auth.Run, to.Key.Name); err != nil {
			return err
		}
		conn := x.Accept()
		if conn == nil {
			return nil
		}
		defer conn.CloseNow()
		conn.SetReadLimit(sandbox.MaxRunBytes)
		open, end := context.WithCancel(context.WithoutCancel(ctx))
		defer end()
		s := &socket{api: a, client: client, conn: conn, open: open}

		var first Message
		deadline := time.AfterFunc(firstMessageWait, end)
		err := s.receive(&first, func() error {
			deadline.Stop()
			ctx, streams, release := s.connect(ctx)
			defer release()
			_, err := operation.Stream(ctx, to, inputOf(first), streams)
			return err
		})
		if err != nil {
			s.send("error", map[string]any{"error": rest.ProblemOf(err)})
		}
		conn.Close(websocket.StatusNormalClosure, "")
		return nil
	})
}

// connect returns the run's streams. The context ends if the client leaves, or sends something that is no answer.
func (s *socket) connect(ctx context.Context) (_ context.Context, _ op.Streams[op.Finished], release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	returns, feed := io.Pipe()
	go func() { cancel(s.passReturns(feed)) }()
	go sandbox.Every(ctx, httplimit.Heartbeat, func() { s.conn.Ping(s.open) })
	streams := op.Streams[op.Finished]{
		Body:   returns,
		Duplex: true,
		Output: func(output sandbox.Output) error {
			return s.send(output.Stream(), map[string]any{"data": output.Data})
		},
		Binding: func(call sandbox.Call) error {
			s.unanswered.Add(1)
			return s.send(
				"call",
				map[string]any{"id": call.ID, "binding": call.Binding, "method": call.Method, "args": call.Args},
			)
		},
		Answer: func(finished op.Finished) error {
			defer returns.Close() // Otherwise the end of the request would wait for more of the body.
			return s.send("result", map[string]any{"result": finished.Result})
		},
	}
	return ctx, streams, func() {
		returns.Close()
		cancel(nil)
	}
}

// passReturns copies the client's answers to the run. It takes no more answers than there have been calls, since
// nothing would read the others.
func (s *socket) passReturns(to io.Writer) (err error) {
	for err == nil {
		var answer sandbox.Return
		err = s.receive(&answer, func() error {
			if s.unanswered.Add(-1) < 0 {
				return sandbox.Invalid.Errorf("the caller answered a call that was not made")
			}
			if len(answer.Result) > sandbox.MaxCallBytes {
				answer.Result = nil
				answer.Error = new(
					fmt.Sprintf("its value is over the limit of %d MiB as JSON", sandbox.MaxCallBytes>>20),
				)
			}
			rest.Encode(to, answer) // This fails only once the run has ended.
			return nil
		})
	}
	return err
}

// receive decodes the next message, and counts its memory until use has returned.
func (s *socket) receive(into any, use func() error) error {
	data, err := s.readMessage()
	if err != nil {
		return err
	}
	return s.client.HoldBody(int64(len(data)), func() error {
		if err := s.api.Decode(data, into); err != nil {
			return err
		}
		return use()
	})
}

func (s *socket) readMessage() ([]byte, error) {
	_, message, err := s.conn.Reader(s.open)
	if err != nil {
		return nil, context.Canceled
	}
	data, err := io.ReadAll(io.LimitReader(message, smallMessage))
	if len(data) == smallMessage {
		noRoom := s.client.HoldBody(sandbox.MaxRunBytes, func() error {
			data, err = io.ReadAll(io.MultiReader(bytes.NewReader(data), message))
			return nil
		})
		if noRoom != nil {
			return nil, noRoom
		}
	}
	if err != nil {
		return nil, context.Canceled
	}
	return data, nil
}

func (s *socket) send(kind string, fields map[string]any) error {
	ctx, cancel := context.WithTimeout(s.open, httplimit.Stall)
	defer cancel()
	var text bytes.Buffer
	fields["type"] = kind
	if rest.Encode(&text, fields) != nil || s.conn.Write(ctx, websocket.MessageText, text.Bytes()) != nil {
		return context.Canceled
	}
	return nil
}
