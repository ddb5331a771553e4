package cli

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/term"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// A progress counts the bytes that are written to it. Once a copy has taken a second, it reports the count on standard
// error.
type progress struct {
	done, total atomic.Int64 // total is 0 if unknown
	stop, ended chan struct{}
}

func newProgress(report bool) *progress {
	p := &progress{stop: make(chan struct{}), ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		started := time.Now()
		shown := false
		for wait := time.Second; report; wait = 250 * time.Millisecond {
			select {
			case <-time.After(wait):
				fmt.Fprint(os.Stderr, "\r", p.line(time.Since(started)))
				shown = true
			case <-p.stop:
				if shown {
					fmt.Fprintln(os.Stderr, "\r"+p.line(time.Since(started)))
				}
				return
			}
		}
	}()
	return p
}

func (p *progress) line(elapsed time.Duration) string {
	done := float64(p.done.Load()) / (1 << 20)
	total := float64(p.total.Load()) / (1 << 20)
	amount := fmt.Sprintf("%.1f MiB", done)
	if total > 0 {
		amount = fmt.Sprintf("%.1f of %.1f MiB (%.0f%%)", min(done, total), total, 100*min(done/total, 1))
	}
	return fmt.Sprintf("%s, %.1f MiB/s   ", amount, done/elapsed.Seconds())
}

func (p *progress) Write(data []byte) (int, error) {
	p.done.Add(int64(len(data)))
	return len(data), nil
}

func (p *progress) finish() {
	close(p.stop)
	<-p.ended
}
