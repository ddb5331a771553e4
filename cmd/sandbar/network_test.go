package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

// inOwnNetwork runs the test again in new user, mount and network namespaces, and reports whether the caller is that
// inner run. The inner run needs no privileges, and can reach no other network.
func inOwnNetwork(t *testing.T) bool {
	return again(t, namespaces(syscall.CLONE_NEWNS|syscall.CLONE_NEWNET))
}

// onlyLoopback is like inOwnNetwork, for a test that runs third-party clients, which might contact their makers. Root
// stays root, because gVisor needs that.
func onlyLoopback(t *testing.T) bool {
	apart := namespaces(syscall.CLONE_NEWNET)
	if os.Geteuid() == 0 {
		apart = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	}
	inside := again(t, apart)
	if inside {
		shell(t, "ip link set lo up")
	}
	return inside
}

func again(t *testing.T, apart *syscall.SysProcAttr) bool {
	if os.Getenv("TEST_BIN") != "" {
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v",
		"-test.timeout=0")
	cmd.Env = append(os.Environ(), "TEST_BIN="+bin, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Stdout = t.Output()
	cmd.Stderr = t.Output()
	cmd.SysProcAttr = apart
	if err := cmd.Run(); err != nil {
		t.Error(err)
	}
	return false
}

// namespaces makes the user root in a new user namespace, and in others of the given kinds.
func namespaces(kinds uintptr) *syscall.SysProcAttr {
	self := func(id int) []syscall.SysProcIDMap { return []syscall.SysProcIDMap{{HostID: id, Size: 1}} }
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | kinds,
		UidMappings: self(os.Getuid()),
		GidMappings: self(os.Getgid()),
		Pdeathsig:   syscall.SIGKILL,
	}
}

func shell(t *testing.T, script string) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
}

// wire gives each node a network namespace, with a link of its own to the test's namespace. The test's namespace routes
// between the nodes, so it can drop the packets between any two nodes and still reach them all.
func wire(t *testing.T, c *lab.Cluster, names ...string) {
	shell(t, "mount -t tmpfs none /run; ip link set lo up; echo 1 > /proc/sys/net/ipv4/ip_forward")
	for i, name := range names {
		shell(t, strings.NewReplacer("NODE", name, "NET", fmt.Sprint("10.0.", i)).Replace(`
			ip netns add NODE
			ip link add NODE type veth peer name uplink netns NODE
			ip address add NET.1/24 dev NODE; ip link set NODE up
			nsenter --net=/run/netns/NODE sh -ec 'ip address add NET.2/24 dev uplink; ip link set uplink up; ip route add default via NET.1'`))
		n := c.Add(name, name[:1], fmt.Sprintf("10.0.%d.2:7070", i))
		n.Wrapper = []string{"nsenter", "--net=/run/netns/" + name}
	}
}

// drop discards the packets from one group of nodes to another, until heal is called.
func drop(t *testing.T, from, to []*lab.Node) (heal func()) {
	rules := ""
	for _, a := range from {
		for _, b := range to {
			rules += fmt.Sprintf(
				"ip rule VERB iif %s to %s blackhole\n",
				a.Name,
				strings.TrimSuffix(b.Address, ":7070"),
			)
		}
	}
	shell(t, strings.ReplaceAll(rules, "VERB", "add"))
	return func() { shell(t, strings.ReplaceAll(rules, "VERB", "del")) }
}
