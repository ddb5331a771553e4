package sandbar

import (
	"io"
	"sync"
)

// An upload lets the caller's reader be the body of one attempt after another.
type upload struct {
	mu        sync.Mutex
	content   io.Reader
	bytesRead int64
	// current is the only reader that may read. Net/http can go on reading a body after the response has come.
	current *uploadReader
}

// An uploadReader is the body of one attempt.
type uploadReader struct{ *upload }

// A contentError is a failure of the caller's reader, and not of the connection.
type contentError struct{ error }

// newReader returns the body for the next attempt, and cuts off the body of the last attempt.
func (u *upload) newReader() io.Reader {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.current = &uploadReader{u}
	return u.current
}

func (r *uploadReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != r {
		return 0, io.ErrClosedPipe
	}
	n, err := r.content.Read(p)
	r.bytesRead += int64(n)
	if err != nil && err != io.EOF {
		err = contentError{err}
	}
	return n, err
}

// rewind goes back to the start of the content, and reports whether that was possible. A nil upload always rewinds.
func (u *upload) rewind() bool {
	if u == nil {
		return true
	}
	seeker, canSeek := u.content.(io.Seeker)
	if canSeek {
		u.mu.Lock()
	} else if !u.mu.TryLock() { // A read is waiting for the caller's reader, perhaps for ever.
		return false
	}
	defer u.mu.Unlock()
	u.current = nil
	if canSeek && u.bytesRead > 0 {
		if _, err := seeker.Seek(-u.bytesRead, io.SeekCurrent); err == nil {
			u.bytesRead = 0
		}
	}
	return u.bytesRead == 0
}
