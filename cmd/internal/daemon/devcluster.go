package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandbar-edge/sandbar/cmd/internal/cli"
	"github.com/sandbar-edge/sandbar/cmd/internal/settings"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

const (
	maxDevNodes = 9
	// devRestartAfter is long enough for a user to see how the cluster copes without a node.
	devRestartAfter = 15 * time.Second
)

// devRegions are given to the nodes in turn. A region's jurisdiction is the first two letters of its name.
var devRegions = []string{"us-east", "eu-west", "ap-south"}

// A devNode runs in a process of its own, so that a user can kill it and see what happens. It uses one port number for
// both its API, on TCP, and its peers, on UDP.
type devNode struct {
	name, region, url, peers, dir string
	args                          []string
	pid                           int
}

func (d *dev) serveCluster(cmd *cobra.Command) (err error) {
	key := strings.TrimSpace(os.Getenv("SANDBAR_CLUSTER_KEY"))
	if key == "" {
		if key, err = d.secret("cluster-key", mesh.NewKey().Text()); err != nil {
			return err
		}
	}
	nodes, err := d.plan(cmd)
	if err != nil {
		return err
	}
	pool, err := isolates.Start(isolates.Config{AllowNoJail: true, Log: slog.Default()})
	if err != nil {
		return err
	}
	jail := pool.Jail()
	pool.Close()

	ctx, fail := context.WithCancelCause(cmd.Context())
	defer fail(nil)
	var stops []func()
	defer func() {
		// Stop one node at a time, so that each has a quorum to tell that it is leaving.
		for _, stop := range slices.Backward(stops) {
			stop()
		}
	}()
	env := []string{
		"SANDBAR_TOKEN=" + d.AdminToken,
		"SANDBAR_CLUSTER_KEY=" + key,
		"SANDBAR_SECRETS_KEY=" + d.SecretsKey,
	}
	nodeCommand().Flags().VisitAll(func(f *pflag.Flag) {
		if cmd.Flags().Lookup(f.Name) == nil { // The variable is meant for a production node, so clear it.
			env = append(env, settings.Variable(f.Name)+"=")
		}
	})
	ready := make(chan struct{})
	for _, n := range nodes {
		stop, err := n.run(env, ready, fail)
		if err != nil {
			return err
		}
		stops = append(stops, stop)
	}
	if d.awaitCluster(ctx, nodes) {
		list := ""
		for _, n := range nodes {
			list += fmt.Sprintf("  Node     %s  %-8s  %s  pid %d\n", n.name, n.region, n.url, n.pid)
		}
		close(ready)
		if err := d.announce(ctx, nodes[0].url, jail, list); err != nil {
			return err
		}
	}
	<-ctx.Done()
	if cmd.Context().Err() != nil {
		return nil
	}
	return context.Cause(ctx)
}

// plan returns the nodes with their arguments. The nodes get consecutive ports from --listen on, or free ports if that
// port is 0.
func (d *dev) plan(cmd *cobra.Command) (nodes []*devNode, _ error) {
	first, err := net.ResolveTCPAddr("tcp", d.Listen)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	var join []string
	for i := range d.nodes {
		address := *first
		if address.Port != 0 {
			address.Port += i
		}
		free, err := net.ListenTCP("tcp", &address)
		if err != nil {
			return nil, fmt.Errorf("%w; each node takes the next port, so choose another first one with --listen", err)
		}
		defer free.Close()
		n := &devNode{
			name:   devName(i),
			region: devRegions[i%len(devRegions)],
			url:    localURL(free.Addr()),
			dir:    filepath.Join(d.dir, devName(i)),
		}
		n.peers = "127.0.0.1:" + strconv.Itoa(free.Addr().(*net.TCPAddr).Port)
		n.args = []string{
			"node",
			"--name", n.name,
			"--region", n.region,
			"--jurisdiction", n.region[:2],
			"--data", n.dir,
			"--listen", free.Addr().String(),
			"--peer-listen", n.peers,
			"--insecure-no-jail",
			"--log-level", d.logLevel,
			"--log-format", d.logFormat,
		}
		cmd.Flags().Visit(func(f *pflag.Flag) {
			if list, ok := f.Value.(pflag.SliceValue); ok {
				n.args = append(n.args, "--"+f.Name+"="+strings.Join(list.GetSlice(), ","))
			} else if !slices.Contains([]string{"nodes", "setup", "data", "listen"}, f.Name) {
				n.args = append(n.args, "--"+f.Name+"="+f.Value.String())
			}
		})
		nodes = append(nodes, n)
		join = append(join, n.peers)
	}
	for _, n := range nodes {
		n.args = append(
			n.args,
			"--join",
			strings.Join(join, ","),
			"--identity-issuer",
			cmp.Or(d.IdentityIssuer, nodes[0].url),
		)
	}
	nodes[0].args = append(nodes[0].args, "--bootstrap")
	return nodes, nil
}

// run starts the node's process. Once ready is closed, run restarts the process whenever it ends. If the process ends
// before that, run calls fail.
func (n *devNode) run(env []string, ready <-chan struct{}, fail func(error)) (stop func(), _ error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	start := func() (*exec.Cmd, error) {
		process := exec.CommandContext(ctx, self, n.args...)
		process.Env = append(os.Environ(), env...)
		process.Stderr = os.Stderr
		process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
		process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
		return process, process.Start()
	}
	process, err := start()
	if err != nil {
		cancel()
		return nil, err
	}
	n.pid = process.Process.Pid
	var running sync.WaitGroup
	running.Go(func() {
		for process.Wait(); ctx.Err() == nil; process.Wait() {
			if !n.mayRestart(ctx, process.ProcessState, ready, fail) {
				return
			}
			if process, err = start(); err != nil {
				fail(err)
				return
			}
			fmt.Fprintf(os.Stderr, "%s has started again, with pid %d.\n", n.name, process.Process.Pid)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}, nil
}

func (n *devNode) mayRestart(
	ctx context.Context,
	ended *os.ProcessState,
	ready <-chan struct{},
	fail func(error),
) bool {
	if ended.ExitCode() == exitRemoved {
		fmt.Fprintf(os.Stderr, "%s joins as a new node, with an empty data directory.\n", n.name)
		return os.RemoveAll(n.dir) == nil
	}
	select {
	case <-ready:
	default:
		fail(errors.New(n.name + " did not start"))
		return false
	}
	if ended.ExitCode() == cli.ExitError { // The node has printed its reason.
		return false
	}
	fmt.Fprintf(os.Stderr, "%s has ended (%v), and starts again in %v.\n", n.name, ended, devRestartAfter)
	return sandbox.Pause(ctx, devRestartAfter)
}

// awaitCluster waits until every node has its lease, and enough of them vote.
func (d *dev) awaitCluster(ctx context.Context, nodes []*devNode) bool {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		var status placement.Cluster
		httpapi.Node{URL: nodes[0].url, Token: d.AdminToken}.Call(ctx, httpapi.GetCluster(), &status)
		up, voters := 0, 0
		for _, n := range nodes {
			m := member(status, n.name)
			ready := httpapi.Request{Method: "GET", Path: "/readyz"}
			if m.Status == "draining" || (httpapi.Node{URL: n.url}).Call(ctx, ready, nil) == nil {
				up++
			}
			if m.Voter {
				voters++
			}
		}
		if up == len(nodes) && (voters >= 3 || len(nodes) < 3) {
			return true
		}
	}
	return false
}

func member(status placement.Cluster, name string) placement.Member {
	for _, m := range status.Nodes {
		if m.Name == name {
			return m
		}
	}
	return placement.Member{}
}
