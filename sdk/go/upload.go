package sandbar

import (
	"io"
	"sync"
)

// An upload is a caller's reader, as the body of one attempt after another.
type upload struct {
	mu      sync.Mutex
	content io.Reader
	read    int64
	// current is the only attempt that may read: net/http can go on with a body after its answer has come.
	current *attempt
}

type attempt struct{ *upload }

// unreadable is a failure of the caller's reader.
type unreadable struct{ error }

func (u *upload) attempt() io.Reader {
	if u == nil {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.current = &attempt{u}
	return u.current
}

func (a *attempt) Read(p []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.current != a {
		return 0, io.ErrClosedPipe
	}
	n, err := a.content.Read(p)
	a.read += int64(n)
	if err != nil && err != io.EOF {
		err = unreadable{err}
	}
	return n, err
}

// rewind reports whether there can be another attempt.
func (u *upload) rewind() bool {
	if u == nil {
		return true
	}
	seeker, seeks := u.content.(io.Seeker)
	if seeks {
		u.mu.Lock()
	} else if !u.mu.TryLock() { // a read is waiting, perhaps for ever
		return false
	}
	defer u.mu.Unlock()
	u.current = nil
	if seeks && u.read > 0 {
		if _, err := seeker.Seek(-u.read, io.SeekCurrent); err == nil {
			u.read = 0
		}
	}
	return u.read == 0
}
