package mesh

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

var repeat = Transfer[int]{Name: "repeat"}

// serveRepeat starts two nodes. The server answers with the bytes that it gets, repeated, and refuses a count above 2.
func serveRepeat(t *testing.T) (client *Mesh) {
	client, _ = open(t, Peer{ID: "client", Cluster: "one"}, key)
	server, _ := open(t, Peer{ID: "server", Cluster: "one"}, key)
	client.Learn("server", server.Self().Address)
	repeat.Serve(server, func(_ context.Context, count int, r io.Reader, w io.Writer) error {
		if count > 2 {
			return sandbox.TooLarge.Errorf("too many")
		}
		data, err := io.ReadAll(r)
		w.Write(bytes.Repeat(data, count))
		return err
	})
	return client
}

func TestATransferCarriesSeveralFramesEachWayOrARefusal(t *testing.T) {
	client := serveRepeat(t)
	sent := bytes.Repeat([]byte("abc"), bytesPerFrame)
	var got bytes.Buffer
	err := repeat.Call(t.Context(), client, "server", 2, bytes.NewReader(sent), &got)
	if err != nil || !bytes.Equal(got.Bytes(), bytes.Repeat(sent, 2)) {
		t.Errorf("got %d bytes, %v; want the %d that were sent, twice", got.Len(), err, len(sent))
	}
	// The handler refuses without reading, and the caller must still get the refusal.
	err = repeat.Call(t.Context(), client, "server", 3, bytes.NewReader(sent), nil)
	if !errors.Is(err, sandbox.TooLarge) {
		t.Errorf("got %v, want too_large", err)
	}
}

func TestAStreamThatBreaksBetweenFramesIsNotTakenForItsEnd(t *testing.T) {
	var wire []byte
	wire, _ = appendFrame(wire, []byte("part"))
	data, err := io.ReadAll(&byteFrames{s: &Stream{in: bufio.NewReader(bytes.NewReader(wire))}})
	if string(data) != "part" || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %q, %v", data, err)
	}
}
