package httplimit

import (
	"bytes"
	"errors"
	"io"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestABodyOfUnknownLengthReservesTheLimitOnlyIfItIsLong(t *testing.T) {
	const limit = 1 << 20
	for size, want := range map[int]int64{10: 10, small: limit, limit + 1: limit} {
		r := httptest.NewRequest("POST", "/", bytes.NewReader(make([]byte, size)))
		r.ContentLength = -1
		if got, err := LimitBody(httptest.NewRecorder(), r, limit); got != want || err != nil {
			t.Errorf("%d bytes reserved %d, %v", size, got, err)
		}
		if read, err := io.ReadAll(r.Body); len(read) != min(size, limit) || (err != nil) != (size > limit) {
			t.Errorf("%d of %d bytes were read, with %v", len(read), size, err)
		}
	}
}

func TestABodyThatIsDeclaredTooLargeIsRefused(t *testing.T) {
	r := httptest.NewRequest("POST", "/", bytes.NewReader(make([]byte, 11)))
	if _, err := LimitBody(httptest.NewRecorder(), r, 10); !errors.Is(err, sandbox.TooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestHeartbeatsComeBetweenMessagesUntilStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent string
		record := func(message string) error {
			sent += message
			return nil
		}
		send, stop := WithHeartbeats(t.Context(), record, ".")
		send("a")
		time.Sleep(2*Heartbeat + time.Second)
		send("b")
		stop()
		time.Sleep(2 * Heartbeat)
		if sent != "a..b" {
			t.Errorf("sent %q", sent)
		}
	})
}
