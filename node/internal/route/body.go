package route

import (
	"bytes"
	"io"
	"time"
)

// maxHead is how much of a body travels with its request, and is kept in case the
// request must go elsewhere. A longer one costs a round trip more.
const maxHead = 256 << 10

// A body is a request's content, which can be read again until it is spent.
type body struct {
	head []byte
	rest io.Reader // nil if head is all
	// spent says that rest has been read from, and sent that the last try's owner was
	// sent it all.
	spent, sent bool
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

// await returns once a goroutine that reads the rest has ended. If that is waiting for a
// slow client, a body that can be closed is.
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
