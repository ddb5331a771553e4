package channel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	echo   Method[int, Nothing]          = "echo"
	refuse Method[sandbox.Code, Nothing] = "refuse"
)

// connect returns a function that starts the node's end of the next session.
func connect(t *testing.T) func() *Session {
	h := Handlers{}
	echo.Handle(h, func(_ int, stream *Stream) error { return SendDiff(stream, ReceiveDiff(stream)) })
	refuse.Answer(h, func(_ context.Context, code sandbox.Code) (Nothing, error) {
		return Nothing{}, code.Errorf("no")
	})
	node, guest := net.Pipe()
	t.Cleanup(func() { node.Close() })
	go func() {
		for New(guest, h).Run() == ErrParked {
		}
	}()
	return func() *Session {
		s := New(node, nil)
		go s.Run()
		return s
	}
}

func TestADiffArrivesWholePastAStalledStreamAndAfterEachPark(t *testing.T) {
	next := connect(t)
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for range 5 {
		s := next()
		flood := func(take func(sandbox.DiffPart) error) (err error) {
			for err == nil {
				err = take(sandbox.DiffPart{Data: make([]byte, sandbox.BlockSize)})
			}
			return err
		}
		stalled, _ := echo.Open(t.Context(), s, 0)
		ended := make(chan error)
		go func() { ended <- SendDiff(stalled, flood) }()

		sent := make([]byte, 3<<20)
		got := []byte{}
		source.Read(sent)
		stream, _ := echo.Open(t.Context(), s, 0)
		go SendDiff(stream, func(take func(sandbox.DiffPart) error) error {
			for rest := sent; len(rest) > 0; {
				n := min(len(rest), 1+random.IntN(1<<random.IntN(19)))
				take(sandbox.DiffPart{Data: rest[:n]})
				rest = rest[n:]
			}
			return nil
		})
		if err := ReceiveDiff(stream)(func(p sandbox.DiffPart) error {
			got = append(got, p.Data...)
			return nil
		}); err != nil || !bytes.Equal(got, sent) {
			t.Fatalf("%d bytes came back, and %v", len(got), err)
		}
		if err := s.Park(t.Context()); err != nil || <-ended != ErrParked {
			t.Fatal(err)
		}
	}
}

func TestAGuestCannotGiveTheNodesOwnErrors(t *testing.T) {
	s := connect(t)()
	for code, want := range map[sandbox.Code]sandbox.Code{sandbox.FileNotFound: sandbox.FileNotFound,
		sandbox.StaleOwner: sandbox.GuestFailed} {
		if _, err := refuse.Call(t.Context(), s, code); !errors.Is(err, want) {
			t.Errorf("%s came as %v", code, sandbox.Public(err).Code)
		}
	}
}

// hear has a node with one open stream read what a guest sends.
func hear(sent []byte) (*Stream, error) {
	s := New(struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(sent), io.Discard}, nil)
	stream := s.open("any", nil)
	return stream, s.Run()
}

func TestGarbageEndsTheSession(t *testing.T) {
	for name, sent := range map[string]string{
		"text": "hello, world", "huge": "\x02\x00\x00\x00\x01\xff\xff\xff\xff",
		"open": "\x01\x00\x00\x00\x02\x00\x00\x00\x00",
		"park": "\x05\x00\x00\x00\x00\x00\x00\x00\x00", "no such stream": "\x02\x00\x00\x00\x09\x00\x00\x00\x00",
		"flood": string(bytes.Repeat([]byte("\x02\x00\x00\x00\x01\x00\x00\x00\x00"), 5000)),
	} {
		if _, err := hear([]byte(sent)); !errors.Is(err, ErrProtocol) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzWhatAGuestSends(f *testing.F) {
	f.Add([]byte("\x02\x00\x00\x00\x01\x00\x00\x00\x04\x81\xa1\x02\x01\x03\x00\x00\x00\x01\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		stream, err := hear(sent)
		if err == nil || stream.unread > window+MaxMessage+overhead {
			t.Fatal(err, stream.unread)
		}
		ReceiveDiff(stream)(func(sandbox.DiffPart) error { return nil })
	})
}
