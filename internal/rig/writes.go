package rig

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// Writers are four goroutines that each keep rewriting one file, alternately through the file API and through a run.
// They remember the last version that the node acknowledged.
type Writers struct {
	sent, acknowledged [4]atomic.Int64
	// Total counts the acknowledgements.
	Total atomic.Int64
}

// version describes version n of a file, which is the number n on many lines. Some versions span several chunks.
func version(n int64) (line string, repeats int) { return fmt.Sprintln(n), 1 + int(n%5)*20_000 }

// place returns a writer's sandbox and file. Two writers share each sandbox, and therefore its commits.
func place(writer int) (box, file string) {
	return fmt.Sprint("box-", writer/2), fmt.Sprint("file-", writer)
}

// Start writes until stop is called or the node fails. Stop waits for the writers.
func (w *Writers) Start(a API) (stop func()) {
	var all sync.WaitGroup
	var stopped atomic.Bool
	for i := range w.sent {
		all.Go(func() {
			for box, file := place(i); !stopped.Load(); {
				n := w.sent[i].Add(1)
				line, repeats := version(n)
				var ok bool
				if n%2 == 0 {
					ok = a.Try("PUT S/"+box+"/files?path="+file, strings.Repeat(line, repeats)).
						Status == http.StatusNoContent
				} else {
					code := fmt.Sprintf("require('fs').writeFileSync(%q, %q.repeat(%d)); 'done'", file, line, repeats)
					ok = a.Try("POST S/"+box+"/run", fmt.Sprintf(`{"code": %q}`, code)).Get("result") == "done"
				}
				if !ok {
					return
				}
				w.acknowledged[i].Store(n)
				w.Total.Add(1)
			}
		})
	}
	return func() {
		stopped.Store(true)
		all.Wait()
	}
}

// Acknowledged returns the version of each file that must survive from now on.
func (w *Writers) Acknowledged() (versions []int64) {
	for i := range w.acknowledged {
		versions = append(versions, w.acknowledged[i].Load())
	}
	return versions
}

// Check fails if a file is older than the given version, or torn.
func Check(a API, versions []int64) error {
	for i, want := range versions {
		box, file := place(i)
		reply := a.Try("GET S/"+box+"/files?path="+file, "")
		if want == 0 && reply.Status == http.StatusNotFound {
			continue
		}
		first, _, _ := strings.Cut(reply.Body, "\n")
		got, _ := strconv.ParseInt(first, 10, 64)
		if line, repeats := version(got); got < want || reply.Body != strings.Repeat(line, repeats) {
			return fmt.Errorf(
				"%s should be version %d or later, and is %d bytes of %.200q",
				file,
				want,
				len(reply.Body),
				first,
			)
		}
	}
	return nil
}

// Forget resets the acknowledged versions. Use it when a node went on writing after its disk was copied.
func (w *Writers) Forget(versions []int64) {
	for i, n := range versions {
		w.acknowledged[i].Store(n)
	}
}
