//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package rest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pace"
)

func (d *door) runSocketRoutes() {
	content[sandbox.Return](d, "") // so that no request adds it to the schemas
	describe := func(o *huma.Operation) {
		o.DefaultStatus = http.StatusSwitchingProtocols
		o.Description = "Messages are JSON. The client sends the run, and then {id, result} or {id, " +
			"error} for each call. " +
			"The server sends those of type stdout, stderr and call, and last one of type result or error."
	}
	register(
		d,
		route{
			"GET",
			"/v1/run",
			"runOnceWithBindings",
			"Run code in a fresh isolate, as a WebSocket that carries its calls of bindings",
		},
		func(context.Context, *struct{}) (*huma.StreamResponse, error) {
			return runOverSocket(d, op.Request{Kind: op.RunOnce}, func(r *op.Request, once *OneShot) {
				r.Run = &once.Run
				r.Patch.Set.Network = once.Network
			})
		},
		describe,
	)
	register(
		d,
		route{
			"GET",
			sandboxPath + "/run",
			"runWithBindings",
			"Run code in a sandbox, as a WebSocket that carries its calls of bindings",
		},
		func(_ context.Context, in *Named) (*huma.StreamResponse, error) {
			return runOverSocket(d, in.request(op.Run), func(r *op.Request, run *sandbox.Run) { r.Run = run })
		},
		describe,
	)
}

// A runSocket is one run's.
type runSocket struct {
	*door
	conn *websocket.Conn
	// lasting outlives the run, so that its end can be told.
	lasting context.Context
}

func runOverSocket[T any](d *door, r op.Request, fill func(*op.Request, *T)) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		if err := cmp.Or(d.checkSocket(x.r), caller(x.ctx).May(auth.Run, r.Key.Name)); err != nil {
			return err
		}
		conn := x.accept()
		if conn == nil {
			return nil
		}
		defer conn.CloseNow()
		conn.SetReadLimit(sandbox.MaxRunBytes)
		lasting, end := context.WithCancel(context.WithoutCancel(x.ctx))
		defer end()
		s := runSocket{d, conn, lasting}
		var body T
		late := time.AfterFunc(time.Minute, end)
		err := s.receive(&body, func() error {
			late.Stop()
			fill(&r, &body)
			return s.run(x.ctx, r)
		})
		if err != nil {
			s.send("error", map[string]any{"error": problemOf(err)})
		}
		conn.Close(websocket.StatusNormalClosure, "")
		return nil
	})
}

// receive reads the next message as a route's body is read, and holds it while use runs.
func (s runSocket) receive(into any, use func() error) (err error) {
	_, message, err := s.conn.Reader(s.lasting)
	if err != nil {
		return context.Canceled
	}
	c := caller(s.lasting)
	data := []byte(nil)
	data, err = io.ReadAll(io.LimitReader(message, 64<<10))
	if len(data) == 64<<10 {
		held := s.Holding(c, sandbox.MaxRunBytes, func() {
			data, err = io.ReadAll(io.MultiReader(bytes.NewReader(data), message))
		})
		if held != nil {
			return held
		}
	}
	if err != nil {
		return context.Canceled
	}
	held := s.Holding(c, int64(len(data)), func() {
		if err = s.decode(data, into); err == nil {
			err = use()
		}
	})
	return cmp.Or(held, err)
}

func (d *door) decode(data []byte, into any) error {
	var loose any
	if err := unmarshal(data, &loose); err != nil {
		return sandbox.Invalid.Errorf("a message cannot be read: %v", err)
	}
	schemas := d.api.OpenAPI().Components.Schemas
	result := &huma.ValidateResult{}
	huma.Validate(
		schemas,
		schemas.Schema(reflect.TypeOf(into).Elem(), false, ""),
		huma.NewPathBuffer(nil, 0),
		huma.ModeWriteToServer,
		loose,
		result,
	)
	if len(result.Errors) > 0 {
		return sandbox.Invalid.Errorf("%v", huma.NewError(http.StatusBadRequest, "", result.Errors...))
	}
	if err := unmarshal(data, into); err != nil {
		return sandbox.Invalid.Errorf("%v", err)
	}
	return nil
}

func (s runSocket) send(kind string, fields map[string]any) error {
	ctx, cancel := context.WithTimeout(s.lasting, pace.Stall)
	defer cancel()
	var text bytes.Buffer
	fields["type"] = kind
	if encode(&text, fields) != nil || s.conn.Write(ctx, websocket.MessageText, text.Bytes()) != nil {
		return context.Canceled
	}
	return nil
}

// run ends if its caller leaves, or sends what is no answer.
func (s runSocket) run(ctx context.Context, r op.Request) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	returns, answers := io.Pipe()
	defer returns.Close()
	var unanswered atomic.Int64
	go func() { cancel(s.passReturns(answers, &unanswered)) }()
	go sandbox.Every(ctx, pace.Heartbeat, func() { s.conn.Ping(s.lasting) })
	r.Stream = true
	r.Duplex = true
	return s.Do(ctx, caller(ctx), r, returns, func(e op.Event) error {
		switch {
		case e.Output != nil:
			return s.send(e.Output.Stream(), map[string]any{"data": e.Output.Data})
		case e.Call != nil:
			unanswered.Add(1)
			return s.send(
				"call",
				map[string]any{
					"id":      e.Call.ID,
					"binding": e.Call.Binding,
					"method":  e.Call.Method,
					"args":    e.Call.Args,
				},
			)
		case e.Result != nil:
			defer returns.Close() // or else its end would wait for this
			return s.send("result", map[string]any{"result": e.Result})
		}
		return nil
	})
}

// passReturns takes no more answers than there have been calls, since nothing would read those.
func (s runSocket) passReturns(to io.Writer, unanswered *atomic.Int64) (err error) {
	for err == nil {
		var answer sandbox.Return
		err = s.receive(&answer, func() error {
			if unanswered.Add(-1) < 0 {
				return sandbox.Invalid.Errorf("the caller answered a call that was not made")
			}
			if len(answer.Result) > sandbox.MaxCallBytes {
				answer.Result = nil
				answer.Error = new(
					fmt.Sprintf("its value is over the limit of %d MiB as JSON", sandbox.MaxCallBytes>>20),
				)
			}
			encode(to, answer) // which fails only once the run has ended
			return nil
		})
	}
	return err
}
