package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
)

func loadCommand() *cobra.Command {
	return &cobra.Command{
		Use: "load", Short: "Offer a node up to ten times the fresh runs that it can serve", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := startSandbar(cmd.Context())
			if err != nil {
				return err
			}
			defer s.stop()
			return overload(cmd.Context(), s.Client)
		},
	}
}

// Each load lasts for settleFor, which fills the queue, and is then counted for countFor.
const settleFor, countFor = 4 * time.Second, 8 * time.Second

func overload(ctx context.Context, c client.Client) error {
	runs, began := 1500*runtime.NumCPU(), time.Now()
	if err := each(runs, 4*runtime.NumCPU(), func(int) error { return freshRun(ctx, c, "") }); err != nil {
		return err
	}
	capacity := float64(runs) / time.Since(began).Seconds()
	fmt.Printf("Capacity: %.0f fresh runs a second\n", capacity)
	served, refused := series{name: "Served"}, series{name: "Refused with 429"}
	for _, times := range []float64{0.5, 1, 2, 5, 10} {
		o, err := offer(ctx, c, times*capacity)
		if err != nil {
			return err
		}
		fmt.Printf("%4.1f times: %5.0f served and %5.0f refused a second, %.2f of capacity; median %.0f ms; the client took %.0f%% of the cores\n",
			times, o.served, o.refused, o.served/capacity, o.waits.quantile(0.5), 100*o.ownShare)
		served.add(o.served+o.refused, o.served)
		refused.add(o.served+o.refused, o.refused)
	}
	return draw("load", "Fresh runs offered, a second", "Answers a second", served, refused)
}

type offered struct {
	served, refused, ownShare float64
	waits                     timings
}

// offer sends requests on time, whatever became of those before. Since it shares the cores that it
// measures, it writes them to its connections itself.
func offer(ctx context.Context, c client.Client, rate float64) (o offered, err error) {
	var all sync.WaitGroup
	var mu sync.Mutex
	var counting atomic.Bool
	due := make(chan struct{})
	caller := func() {
		conn, failure := net.Dial("tcp", strings.TrimPrefix(c.URL, "http://"))
		if failure == nil {
			defer conn.Close()
		}
		for answers, more := bufio.NewReader(conn), true; more; _, more = <-due {
			sent, status := time.Now(), 0
			if failure == nil {
				status, failure = rawFresh(conn, answers, c.Token)
			}
			mu.Lock()
			if err = cmp.Or(err, failure); counting.Load() && status == http.StatusOK {
				o.served, o.waits = o.served+1/countFor.Seconds(), append(o.waits, float64(time.Since(sent).Microseconds())/1000)
			} else if counting.Load() {
				o.refused += 1 / countFor.Seconds()
			}
			mu.Unlock()
		}
	}
	var before time.Duration
	for began, sent := time.Now(), 0; time.Since(began) < settleFor+countFor && ctx.Err() == nil; time.Sleep(4 * time.Millisecond) {
		if time.Since(began) > settleFor && !counting.Swap(true) {
			before = ownCPU()
		}
		for ; float64(sent) < rate*time.Since(began).Seconds(); sent++ {
			select {
			case due <- struct{}{}:
			default:
				all.Go(caller)
			}
		}
	}
	counting.Store(false)
	share := (ownCPU() - before).Seconds() / countFor.Seconds() / float64(runtime.NumCPU())
	close(due)
	all.Wait()
	o.ownShare = share
	return o, errors.Join(err, ctx.Err())
}

// rawFresh fails unless the answer is right, or a refusal that says when to try again.
func rawFresh(conn net.Conn, answers *bufio.Reader, token string) (status int, _ error) {
	code, want := freshCode("")
	body := fmt.Sprintf(`{"code":%q}`, code)
	fmt.Fprintf(conn, "POST /v1/run HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s", token, len(body), body)
	response, err := http.ReadResponse(answers, nil)
	if err != nil {
		return 0, err
	}
	text, err := io.ReadAll(response.Body)
	if refused := response.StatusCode == http.StatusTooManyRequests && response.Header.Get("Retry-After") != ""; !refused && !strings.Contains(string(text), fmt.Sprintf(`"result":%d,`, want)) {
		err = fmt.Errorf("the node answered %d: %s", response.StatusCode, text)
	}
	return response.StatusCode, err
}

func ownCPU() time.Duration {
	var used syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &used)
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
