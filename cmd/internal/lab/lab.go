// Package lab runs clusters of real node processes, for benchmarks and fault tests.
package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/placement"
)

// A Cluster is a set of nodes that share a cluster key, an admin token and a directory for their data.
type Cluster struct {
	Binary, Dir, Key, Token string
	// Log receives the nodes' logs.
	Log   io.Writer
	Nodes []*Node
}

// New returns a cluster with no nodes.
func New(binary, dir string, log io.Writer) *Cluster {
	return &Cluster{Binary: binary, Dir: dir, Key: mesh.NewKey().Text(), Token: rand.Text(), Log: log}
}

// A Node is a node's process, which gets the same flags each time that it starts. The first node bootstraps the
// cluster, and the others join the first.
type Node struct {
	Client
	Name, Region string
	// Address is where the node listens, for both the API and its peers. Advertise is the address that peers are given.
	Address, Advertise string
	// Wrapper is a command that runs the node, such as nsenter. Flags are added to the node's usual flags.
	Wrapper, Flags []string

	cluster *Cluster
	process *exec.Cmd
}

// FreeAddress returns a loopback address that nothing listens on.
func FreeAddress() (string, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return free.Addr().String(), free.Close()
}

// Add adds a node, and does not start it.
func (c *Cluster) Add(name, region, address string) *Node {
	n := &Node{
		Client:    Client{URL: "http://" + address, Token: c.Token},
		Name:      name,
		Region:    region,
		Address:   address,
		Advertise: address,
		cluster:   c,
	}
	c.Nodes = append(c.Nodes, n)
	return n
}

// DataDir is the node's data directory.
func (n *Node) DataDir() string { return filepath.Join(n.cluster.Dir, n.Name) }

// Command returns the command that runs the node.
func (n *Node) Command() *exec.Cmd {
	c := n.cluster
	role := []string{"--bootstrap"}
	if first := c.Nodes[0]; first != n {
		role = []string{"--join", first.Advertise}
	}
	args := slices.Concat(n.Wrapper, []string{
		c.Binary, "node",
		"--name", n.Name,
		"--region", n.Region,
		"--data", n.DataDir(),
		"--listen", n.Address,
		"--peer-listen", n.Address,
		"--advertise", n.Advertise,
		"--log-level", "error",
		"--log-format", "text",
		"--vm-driver", "none",
	}, role, n.Flags)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "SANDBAR_TOKEN="+c.Token, "SANDBAR_CLUSTER_KEY="+c.Key)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Start starts the node unless it is running, and does not wait for it.
func (n *Node) Start() error {
	if n.process != nil {
		return nil
	}
	cmd := n.Command()
	cmd.Stderr = prefixed{n.cluster.Log, n.Name}
	err := cmd.Start()
	if err == nil {
		n.process = cmd
	}
	return err
}

type prefixed struct {
	io.Writer
	name string
}

func (p prefixed) Write(lines []byte) (int, error) {
	_, err := fmt.Fprintf(p.Writer, "%s: %s", p.name, lines)
	return len(lines), err
}

// PID returns the process ID of a running node.
func (n *Node) PID() int { return n.process.Process.Pid }

// Signal sends the node a signal that does not end it.
func (n *Node) Signal(signal syscall.Signal) error { return n.process.Process.Signal(signal) }

// Stop ends the node with a signal, if it is running, and returns how it exited.
func (n *Node) Stop(signal syscall.Signal) error {
	process := n.process
	if process == nil {
		return nil
	}
	n.process = nil
	process.Process.Signal(signal)
	return process.Wait()
}

// Kill kills every node.
func (c *Cluster) Kill() {
	for _, n := range c.Nodes {
		if n.process != nil {
			n.Signal(syscall.SIGKILL)
		}
	}
	for _, n := range c.Nodes {
		n.Stop(syscall.SIGKILL)
	}
}

// Named returns the node with the given name, or nil.
func (c *Cluster) Named(name string) *Node {
	if i := slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name }); i >= 0 {
		return c.Nodes[i]
	}
	return nil
}

// Status returns the cluster's status, as this node sees it.
func (n *Node) Status(ctx context.Context) (status placement.Cluster, err error) {
	err = n.JSON(ctx, "GET", "/v1/cluster", nil, &status)
	return status, err
}

// Up starts the nodes that are not running, and waits until all are ready and enough vote.
func (c *Cluster) Up(ctx context.Context) error {
	for _, n := range c.Nodes {
		if err := n.Start(); err != nil {
			return err
		}
	}
	return Until(ctx, 2*time.Minute, func() error {
		for _, n := range c.Nodes {
			if err := n.JSON(ctx, "GET", "/readyz", nil, nil); err != nil {
				return fmt.Errorf("%s: %w", n.Name, err)
			}
		}
		status, err := c.Nodes[0].Status(ctx)
		voters := len(slices.DeleteFunc(status.Nodes, func(m placement.Member) bool {
			return !m.Voter || m.Status != "alive"
		}))
		if err == nil && voters != min(5, (len(c.Nodes)-1)|1) {
			err = fmt.Errorf("%d nodes vote", voters)
		}
		return err
	})
}

// AwaitReplicated waits until the cluster has a leader and no sandbox is short of copies.
func (c *Cluster) AwaitReplicated(ctx context.Context, limit time.Duration) error {
	return Until(ctx, limit, func() error {
		status, err := c.Nodes[0].Status(ctx)
		if err == nil && (status.Leader == "" || len(status.UnderReplicated) > 0) {
			err = fmt.Errorf("the leader is %q, and under-replicated are %+v", status.Leader, status.UnderReplicated)
		}
		return err
	})
}

// Until calls try until it succeeds, and returns its last error if that takes too long.
func Until(ctx context.Context, limit time.Duration, try func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// Write replaces a file.
func (n *Node) Write(ctx context.Context, sandbox, path string, content io.Reader) error {
	response, err := n.Send(ctx, "PUT", FilePath(sandbox, "files", path), content)
	if err == nil {
		response.Body.Close()
	}
	return err
}

// Read returns a file.
func (n *Node) Read(ctx context.Context, sandbox, path string) (string, error) {
	response, err := n.Send(ctx, "GET", FilePath(sandbox, "files", path), nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var content strings.Builder
	_, err = io.Copy(&content, response.Body)
	return content.String(), err
}

// Metric returns the value of a metric that has no labels.
func (n *Node) Metric(ctx context.Context, name string) (value float64, _ error) {
	response, err := n.Send(ctx, "GET", "/metrics", nil)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	_, line, _ := strings.Cut(string(text), "\n"+name+" ")
	if _, err = fmt.Sscan(line, &value); err != nil {
		return 0, fmt.Errorf("metric %s: %w", name, err)
	}
	return value, nil
}
