package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/placement"
)

func (t benchCluster) failovers(ctx context.Context) error {
	for _, role := range []string{"does not lead", "leads"} {
		times, err := t.failover(ctx, role == "leads")
		if err != nil {
			return err
		}
		fmt.Printf("  SIGKILL of an owner that %s, to the first good answer: median %.2f s, worst %.2f s, of %d\n",
			role, times.quantile(0.5)/1000, times.quantile(1)/1000, len(times))
	}
	return nil
}

// failover kills an owner, and times a read of a confirmed file and then a write.
func (t benchCluster) failover(ctx context.Context, leading bool) (times timings, _ error) {
	for range t.scale.kills {
		owner, followers, err := t.roles(ctx)
		if err != nil {
			return nil, err
		}
		if !leading {
			owner = followers[0]
		}
		name := fmt.Sprint("killed-", rand.Uint64())
		entry := followers[1]
		if err := errors.Join(place(ctx, owner, name), holds(ctx, entry, name, name)); err != nil {
			return nil, err
		}
		// Kill at a random point between two renewals of the lease.
		time.Sleep(time.Second + rand.N(500*time.Millisecond))
		err = times.measure(func() error {
			owner.Signal(syscall.SIGKILL)
			return lab.Until(ctx, time.Minute, func() error { return holds(ctx, entry, name, name) })
		})
		owner.Stop(syscall.SIGKILL)
		if err := errors.Join(err, entry.Write(ctx, name, "f", strings.NewReader("after")), t.Up(ctx)); err != nil {
			return nil, err
		}
		// The restarted node must catch up with the Raft log before another node is killed.
		if err := t.AwaitReplicated(ctx, time.Minute); err != nil {
			return nil, err
		}
	}
	return times, nil
}

// A load is background work. In each of several sandboxes, it runs code that appends to a file, and reads the file
// back.
type load struct {
	stopped          atomic.Bool
	all              sync.WaitGroup
	requests, failed atomic.Int64
	lost             atomic.Int64
}

func (t benchCluster) startLoad(
	ctx context.Context,
	sandboxes int,
	pause time.Duration,
	through []*lab.Node,
) (*load, error) {
	l := &load{}
	name := func(i int) string { return fmt.Sprint("load-", i) }
	if err := each(sandboxes, 32, func(i int) error {
		return place(ctx, through[i%len(through)], name(i))
	}); err != nil {
		return nil, err
	}
	for i := range sandboxes {
		l.all.Go(func() {
			for want := name(i); !l.stopped.Load(); time.Sleep(pause) {
				l.requests.Add(2)
				run := map[string]any{"code": "require('fs').appendFileSync('f', '.'); 1"}
				if err := expect(ctx, through[rand.N(len(through))].Client, lab.SandboxPath(name(i))+"/run", run,
					1); err != nil {
					l.fail(err)
				} else {
					want += "."
				}
				if got, err := through[rand.N(len(through))].Read(ctx, name(i), "f"); err != nil {
					l.fail(err)
				} else {
					want, got = got, want
					if len(want) < len(got) {
						l.lost.Add(1)
					}
				}
			}
		})
	}
	return l, nil
}

func (l *load) fail(err error) {
	if l.failed.Add(1) <= 3 {
		fmt.Fprintln(os.Stderr, "a request failed:", err)
	}
}

func (l *load) stop() string {
	l.stopped.Store(true)
	l.all.Wait()
	return fmt.Sprintf("%d requests, %d failed, %d writes lost", l.requests.Load(), l.failed.Load(), l.lost.Load())
}

// drain drains the leader under load.
func (t benchCluster) drain(ctx context.Context) error {
	leader, _, err := t.roles(ctx)
	if err != nil {
		return err
	}
	l, err := t.startLoad(ctx, 30, 0, t.Nodes)
	if err != nil {
		return err
	}
	time.Sleep(2 * time.Second)
	var took timings
	err = took.measure(func() error {
		if err := leader.JSON(ctx, "POST", "/v1/cluster/nodes/"+leader.Name+"/drain", nil, nil); err != nil {
			return err
		}
		return lab.Until(ctx, time.Minute, func() error {
			status, err := leader.Status(ctx)
			if !slices.ContainsFunc(status.Nodes, func(m placement.Member) bool {
				return m.Drained
			}) || status.Leader == leader.Name {
				return errors.Join(errors.New("the node has not drained"), err)
			}
			return nil
		})
	})
	time.Sleep(2 * time.Second)
	fmt.Printf("  drain of the leader, in %.2f s: %s\n", took[0]/1000, l.stop())
	return err
}

// leaseLapses returns how often the nodes' leases have lapsed since their processes started.
func (t benchCluster) leaseLapses(ctx context.Context) (total float64, err error) {
	for _, n := range t.Nodes {
		count, failure := n.Metric(ctx, "sandbar_lease_lapses_total")
		total, err = total+count, errors.Join(err, failure)
	}
	return total, err
}

// repair wipes a node that holds a copy of some large files, and has it join again.
func (t benchCluster) repair(ctx context.Context) error {
	const fileMiB = 256
	files := int(max(t.scale.repairMiB/fileMiB, 1))
	kept := t.Nodes[:2]
	wiped := t.Nodes[2]
	err := each(files, 2, func(i int) error {
		return kept[i%2].Write(
			ctx,
			fmt.Sprint("large-", i),
			"f",
			io.LimitReader(rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}), fileMiB<<20),
		)
	})
	if err := errors.Join(err, t.AwaitReplicated(ctx, 30*time.Minute)); err != nil {
		return err
	}
	l, err := t.startLoad(ctx, 20, 100*time.Millisecond, kept)
	if err != nil {
		return err
	}
	wiped.Stop(syscall.SIGKILL)
	var took timings
	if err = errors.Join(os.RemoveAll(wiped.DataDir()), t.Up(ctx)); err == nil {
		err = took.measure(func() error { return t.AwaitReplicated(ctx, 30*time.Minute) })
	}
	outcome := l.stop()
	lapses, failure := t.leaseLapses(ctx)
	if err := errors.Join(err, failure); err != nil {
		return err
	}
	var copied int64
	filepath.Walk(filepath.Join(wiped.DataDir(), "chunks", "packs"), func(_ string, info os.FileInfo, err error) error {
		if err == nil {
			copied += info.Size()
		}
		return nil
	})
	fmt.Printf(
		"  %d MiB copied in %.0f s; %.0f lease lapses, counting the upload; meanwhile %s\n",
		copied>>20,
		took[0]/1000,
		lapses,
		outcome,
	)
	return nil
}
