package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// An internet is a set of machines, each with its own systemd and network namespace, and with delay between them. The
// test's own namespace routes their packets, and stands for the operator's computer.
type internet struct {
	t        *testing.T
	dir      string
	machines map[string]*exec.Cmd
}

var regions = []string{"fra-1", "iad-1", "sin-1"}

func addressOf(node string) string { return fmt.Sprintf("10.0.%d.2", slices.Index(regions, node)) }

// asRootAlone is like inOwnNetwork, for a test that needs real root.
func asRootAlone(t *testing.T) bool {
	if os.Geteuid() != 0 {
		t.Skip("only root can start containers")
	}
	inside := again(
		t,
		&syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL},
	)
	if inside {
		shell(t, "mount -t tmpfs none /run; ip link set lo up")
	}
	return inside
}

// ssh and scp enter a machine's namespaces.
const ssh = `#!/bin/sh
node=${1#root@}; node=${node%%.*}; shift
exec nsenter --all --target "$(cat "$(dirname "$0")/$node.pid")" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive sh -c "cd /root; $*"
`
const scp = `#!/bin/bash
tar -ch "${@:1:$#-1}" | ssh "${@: -1}" tar -x
`

func newInternet(t *testing.T, u *user, oneWay time.Duration) *internet {
	n := &internet{t, t.TempDir(), map[string]*exec.Cmd{}}
	hosts := "127.0.0.1 localhost\n10.0.0.1 acme.test\n"
	shell(
		t,
		"echo 1 >/proc/sys/net/ipv4/ip_forward; echo 0 >/proc/sys/net/ipv4/conf/all/rp_filter; "+
			"echo 0 >/proc/sys/net/ipv4/conf/default/rp_filter",
	)
	delay(t, oneWay)
	for i, node := range regions {
		hosts += fmt.Sprintf("%s %s.example.com\n%[1]s sandbar.example.com\n", addressOf(node), node)
		shell(t, strings.NewReplacer("NODE", node, "NET", fmt.Sprint("10.0.", i)).Replace(`
			ip netns add NODE
			ip link add NODE type veth peer name uplink netns NODE
			ip address add NET.1/24 dev NODE; ip link set NODE up
			nsenter --net=/run/netns/NODE sh -ec 'ip address add NET.2/24 dev uplink; ip link set uplink up; ip route add default via NET.1'
			ip rule add iif NODE lookup 100`))
	}
	for name, text := range map[string]string{"hosts": hosts, "ssh": ssh, "scp": scp} {
		os.WriteFile(filepath.Join(n.dir, name), []byte(text), 0o755)
	}
	shell(t, "mount --bind "+n.dir+"/hosts /etc/hosts")
	u.env = append(u.env, "GODEBUG=netdns=go", "PATH="+n.dir+":"+bin+":"+os.Getenv("PATH"))
	t.Cleanup(func() {
		for node := range n.machines {
			n.destroy(node)
		}
	})
	return n
}

// delay delays each packet that is routed through table 100. It does so itself, because the kernel may lack netem.
func delay(t *testing.T, oneWay time.Duration) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	request, _ := unix.NewIfreq("slow")
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err != nil || unix.IoctlIfreq(fd, unix.TUNSETIFF, request) != nil {
		t.Fatal("no TUN device: ", err)
	}
	tun := os.NewFile(uintptr(fd), "tun")
	t.Cleanup(func() { tun.Close() })
	shell(t, "ip link set slow up txqueuelen 10000; ip route add default dev slow table 100")
	type packet struct {
		data []byte
		due  time.Time
	}
	line := make(chan packet, 10_000)
	go func() {
		defer close(line)
		for buffer := make([]byte, 2000); ; {
			n, err := tun.Read(buffer)
			if err != nil {
				return
			}
			line <- packet{bytes.Clone(buffer[:n]), time.Now().Add(oneWay)}
		}
	}()
	go func() {
		for p := range line {
			time.Sleep(time.Until(p.due))
			tun.Write(p.data)
		}
	}()
}

// boot starts a machine with a fresh Debian, whose node will get the given environment variables.
func (n *internet) boot(node string, variables ...string) {
	root := filepath.Join(n.dir, node)
	dropIn := "/etc/systemd/system/sandbar.service.d"
	debian, _ := filepath.Abs("../../bin/bookworm.tar")
	shell(
		n.t,
		fmt.Sprintf(
			"rm -rf %[1]s; mkdir -p %[1]s%[2]s; tar -xf %[3]s -C %[1]s; cp /etc/hosts %[1]s/etc/",
			root,
			dropIn,
			debian,
		),
	)
	os.WriteFile(root+dropIn+"/test.conf", []byte("[Service]\nEnvironment="+strings.Join(variables, " ")+"\n"), 0o644)
	cmd := exec.Command(
		"systemd-nspawn",
		"--quiet",
		"--boot",
		"--register=no",
		"--keep-unit",
		"--console=passive",
		"--resolv-conf=off",
		"--link-journal=no",
		"--directory",
		root,
		"--network-namespace-path",
		"/run/netns/"+node,
		"--bind-ro",
		n.dir+"/shared:/shared",
	)
	cmd.Stderr = n.t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		n.t.Fatal(err)
	}
	n.machines[node] = cmd
	rig.Eventually(n.t, node+" to boot", func() bool {
		os.WriteFile(root+".pid", fmt.Append(nil, n.init(node)), 0o644)
		state, _ := exec.Command(n.dir+"/ssh", node, "systemctl is-system-running").Output()
		return slices.Contains([]string{"running\n", "degraded\n"}, string(state))
	})
}

// init returns the ID of a machine's first process, or 0.
func (n *internet) init(node string) int {
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil && stat.PPID == n.machines[node].Process.Pid && stat.Comm == "systemd" {
			return proc.PID
		}
	}
	return 0
}

// destroy ends a machine at once.
func (n *internet) destroy(node string) {
	if n.t.Failed() {
		log, _ := exec.Command(n.dir+"/ssh", node, "journalctl -u sandbar -n 40 -o cat").CombinedOutput()
		n.t.Logf("%s:\n%s", node, log)
	}
	if pid := n.init(node); pid != 0 {
		syscall.Kill(pid, syscall.SIGKILL)
	}
	n.machines[node].Wait()
	delete(n.machines, node)
}
