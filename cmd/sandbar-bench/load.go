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
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

func loadCommand() *cobra.Command {
	return &cobra.Command{
		Use: "load", Short: "Offer a node up to ten times the fresh runs that it can serve", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var all, lower, upper unix.CPUSet
			if err := unix.SchedGetaffinity(0, &all); err != nil {
				return err
			}
			for cpu := 0; lower.Count()+upper.Count() < all.Count(); cpu++ {
				if all.IsSet(cpu) && lower.Count() < all.Count()/2 {
					lower.Set(cpu)
				} else if all.IsSet(cpu) {
					upper.Set(cpu)
				}
			}
			shared, err := overloadOn(cmd.Context(), "The client on the node's processors", all, all)
			if err != nil || all.Count() == 1 {
				return err
			}
			apart, err := overloadOn(cmd.Context(), "Half of them each", lower, upper)
			if err != nil {
				return err
			}
			return draw("load", "Fresh runs offered ÷ the peak", "Served ÷ the peak", shared, apart)
		},
	}
}

func overloadOn(ctx context.Context, name string, nodes, clients unix.CPUSet) (series, error) {
	fmt.Println(name)
	served := series{name: name}
	if err := runOn(nodes); err != nil { // A child process inherits this set of CPUs.
		return served, err
	}
	s, err := startSandbar(ctx)
	if err != nil {
		return served, err
	}
	defer s.stop()
	if err = runOn(clients); err == nil {
		err = overload(ctx, s.Client, &served)
	}
	return served, err
}

// runOn confines every thread of this process to the given CPUs.
func runOn(cpus unix.CPUSet) error {
	threads, err := procfs.AllThreads(os.Getpid())
	for _, thread := range threads {
		err = errors.Join(err, unix.SchedSetaffinity(thread.PID, &cpus))
	}
	return err
}

// Each load first runs for settleFor, which fills the node's queue, and is then measured for countFor.
const settleFor, countFor = 3 * time.Second, 4 * time.Second

// peak returns the most fresh runs a second that a node serves, when each client waits for its response before it sends
// again.
func peak(ctx context.Context, c lab.Client) (float64, error) {
	const runs = 125 // Each client makes this many runs.
	clients := 4 * runtime.NumCPU()
	began := time.Now()
	err := each(clients, clients, func(int) error {
		conn, err := net.Dial("tcp", strings.TrimPrefix(c.URL, "http://"))
		if err != nil {
			return err
		}
		defer conn.Close()
		answers := bufio.NewReader(conn)
		return each(runs, 1, func(int) error {
			status, err := rawFresh(conn, answers, c.Token)
			if err == nil && status != http.StatusOK {
				err = errors.New("the node refused a run below its peak")
			}
			return err
		})
	})
	return float64(runs*clients) / time.Since(began).Seconds(), err
}

// overload offers a node several loads. It measures the peak before and after each load, because a machine's speed
// drifts.
func overload(ctx context.Context, c lab.Client, served *series) error {
	before, err := peak(ctx, c)
	if err != nil {
		return err
	}
	for _, times := range []float64{0.5, 1, 2, 5, 10} {
		var answered, rates, kept, waits, own timings
		for range 1 + int(times)/5*3 {
			lasting, cancel := context.WithTimeout(ctx, settleFor+countFor)
			o, err := offer(lasting, c, times*before)
			cancel()
			after, err2 := peak(ctx, c)
			if err := errors.Join(err, err2, ctx.Err()); err != nil {
				return err
			}
			mean := (before + after) / 2
			answered = append(answered, (o.served+o.refused)/mean)
			rates = append(rates, o.served)
			kept = append(kept, o.served/mean)
			waits = append(waits, o.waits...)
			own = append(own, o.ownShare)
			before = after
		}
		fmt.Printf(
			"  %4.1f times the peak answered: %4.0f served a second, %.2f of the peak (%.2f to %.2f); "+
				"median %.0f ms; the client took %.0f%% of the machine\n",
			answered.quantile(
				0.5,
			),
			rates.quantile(0.5),
			kept.quantile(0.5),
			kept.quantile(0),
			kept.quantile(1),
			waits.quantile(0.5),
			100*own.quantile(0.5),
		)
		served.add(answered.quantile(0.5), kept.quantile(0.5))
	}
	return nil
}

type loadResult struct {
	served, refused, ownShare float64
	waits                     timings
}

// offer sends requests at a fixed rate until ctx ends, without waiting for earlier responses. It shares its cores with
// the node, so it saves processor time by writing HTTP to the connections itself.
func offer(ctx context.Context, c lab.Client, rate float64) (o loadResult, err error) {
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
			sent := time.Now()
			status := 0
			if failure == nil {
				status, failure = rawFresh(conn, answers, c.Token)
			}
			mu.Lock()
			err = cmp.Or(err, failure)
			if counting.Load() && status == http.StatusOK {
				o.served, o.waits = o.served+1, append(o.waits, float64(time.Since(sent).Microseconds())/1000)
			} else if counting.Load() {
				o.refused++
			}
			mu.Unlock()
		}
	}
	var before time.Duration
	began := time.Now()
	for sent := 0; ctx.Err() == nil; time.Sleep(4 * time.Millisecond) {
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
	counted := (time.Since(began) - settleFor).Seconds()
	share := (ownCPU() - before).Seconds() / counted / float64(runtime.NumCPU())
	close(due)
	all.Wait()
	o.served = o.served / counted
	o.refused = o.refused / counted
	o.ownShare = share
	return o, err
}

// rawFresh makes a fresh run over a raw connection. It fails unless the response is the right result, or a refusal that
// says when to retry.
func rawFresh(conn net.Conn, answers *bufio.Reader, token string) (status int, _ error) {
	code, want := freshCode("")
	body := fmt.Sprintf(`{"code":%q}`, code)
	fmt.Fprintf(
		conn,
		"POST /v1/run HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s",
		token,
		len(body),
		body,
	)
	response, err := http.ReadResponse(answers, nil)
	if err != nil {
		return 0, err
	}
	text, err := io.ReadAll(response.Body)
	if refused := response.StatusCode == http.StatusTooManyRequests &&
		response.Header.Get("Retry-After") != ""; !refused &&
		!strings.Contains(string(text), fmt.Sprintf(`"result":%d,`, want)) {
		err = fmt.Errorf("the node answered %d: %s", response.StatusCode, text)
	}
	return response.StatusCode, err
}

func ownCPU() time.Duration {
	var used syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &used)
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
