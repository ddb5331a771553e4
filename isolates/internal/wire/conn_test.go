package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestACallBackHasItsScopeOnlyWhileItsCallLasts(t *testing.T) {
	a, b := net.Pipe()
	node := NewConn(a)
	worker := NewConn(b)
	defer node.Close()
	go node.Serve(func(_ context.Context, call *Call) { call.Reply(With(call.Scope, nil), nil) })
	scopes := make(chan string, 2)
	go worker.Serve(func(ctx context.Context, call *Call) {
		ask := func() {
			answer, _ := call.Back(context.Background(), File, Message{})
			scopes <- string(answer.Header)
		}
		ask()
		<-ctx.Done()
		call.Reply(Message{}, sandbox.Forbidden.Errorf("cancelled"))
		ask()
	})
	call := node.Start(Run, Message{}, "mine")
	during := <-scopes
	call.Cancel()
	_, err := call.Wait(t.Context())
	if during != `"mine"` || <-scopes != "null" ||
		!errors.Is(err, sandbox.Forbidden) {
		t.Errorf("scope %s, %v", during, err)
	}
}

func FuzzNoBytesFromAPeerLeaveACallWaiting(f *testing.F) {
	for _, p := range []prefix{{1, kindReply, 0, 1, 0, 2, 1}, {1, kindCall, File, 7, 1, 0, 3},
		{1, kindFailure, 0, 1, 0, 3, 0}, {1, kindCall, 0, 0, 0, 1 << 31, 1 << 31}} {
		frame, _ := binary.Append(nil, binary.LittleEndian, p)
		f.Add(append(frame, "{}x"...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		ours, theirs := net.Pipe()
		go io.Copy(io.Discard, theirs)
		c := NewConn(ours)
		call := c.Start(Run, Message{}, nil)
		go func() {
			theirs.Write(data)
			theirs.Close()
		}()
		c.Serve(func(_ context.Context, call *Call) { call.Reply(Message{}, nil) })
		select {
		case <-call.Done:
		default:
			t.Error("the call still waits")
		}
	})
}
