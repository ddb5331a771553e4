package route

import (
	"bytes"
	"io"
	"time"
)

// maxHead is how much of a body travels with its request, and is kept in case the request must go to another node.
// A longer body costs one more round trip.
const maxHead = 256 << 10

// A body is a request's content. It can be sent again until it is spent.
type body struct {
	head []byte
	rest io.Reader // It is nil if head is the whole body.
	// spent says that rest has been read from.
	spent bool
	// sent says that the last attempt sent the whole body to an owner.
	sent bool
}

// fill reads the head.
func (b *body) fill() (err error) {
	if b.head == nil {
		b.head, err = io.ReadAll(io.LimitReader(b.rest, maxHead))
		if err == nil && len(b.head) < maxHead {
			b.rest = nil
		}
	}
	return err
}

func (b *body) reader() io.Reader { return io.MultiReader(bytes.NewReader(b.head), b) }

// Read reads what follows the head.
func (b *body) Read(p []byte) (int, error) {
	if b.rest == nil {
		return 0, io.EOF
	}
	b.spent = true
	return b.rest.Read(p)
}

// await returns once the goroutine that reads the rest has ended. That goroutine may be waiting for a slow client, so
// after a moment await closes the body, if the body can be closed.
func (b *body) await(ended <-chan struct{}) {
	if closer, ok := b.rest.(io.Closer); ok {
		select {
		case <-ended:
		case <-time.After(100 * time.Millisecond):
			closer.Close()
		}
	}
	<-ended
}
