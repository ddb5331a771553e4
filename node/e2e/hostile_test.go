package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// killGuest ends a sandbox's VM from inside, and returns what the sandbox then reports.
func killGuest(b box) (notice string) {
	b.T.Helper()
	if b.do(200, "GET", "", "").Get("driver") == "gvisor" {
		return crash(b, "kill -KILL 1")
	}
	return crash(b, "echo b >/proc/sysrq-trigger")
}

func crash(b box, line string) (notice string) {
	b.T.Helper()
	b.ask("POST", "/processes", command(line, `"user": "root"`))
	rig.Eventually(b.T, "the VM to stop", func() bool {
		notice = b.ask("GET", "", "").Get("notice")
		return strings.Contains(notice, "stopped")
	})
	return notice
}

// harmless checks that a neighbour works while harm is done, and that a restart mends it.
func harmless(t *testing.T, b box, harm func()) {
	neighbour := newBox(b.API, t, b.name+"-neighbour")
	count := neighbour.counter()
	b.write("f", "kept")
	harmed := make(chan struct{})
	go func() {
		defer close(harmed)
		harm()
	}()
	defer func() { <-harmed }()
	for n, over := 1, false; !over; n++ {
		select {
		case <-harmed:
			over = true
		case <-time.After(time.Second):
		}
		count.says(neighbour, fmt.Sprint("w", n), fmt.Sprint(n))
	}
	b.do(200, "POST", "/restart", "")
	b.prints("cat f", "kept")
}

// reports checks that a command's answer names a cause, whether or not its VM survived.
func expectReports(t *testing.T, b box, line, cause string) {
	t.Helper()
	reply := b.ask("POST", "/exec", command(line, `"timeoutMs": 120000`))
	if !strings.Contains(reply.Get("reason")+reply.Get("detail"), cause) {
		t.Errorf("%s: %d %.500s", line, reply.Status, reply.Body)
	}
}

func forkBomb(t *testing.T, b box) {
	harmless(t, b, func() {
		reply := b.ask("POST", "/exec", command("f() { f | f; }; f 2>/dev/null", `"timeoutMs": 20000`))
		if why := reply.Get("reason") + reply.Get("detail"); !strings.Contains(why, "processes") &&
			!strings.Contains(why, "memory") {
			t.Errorf("%d %.500s", reply.Status, reply.Body)
		}
	})
}

func memoryHog(t *testing.T, b box) {
	count := b.counter()
	harmless(t, b, func() {
		for i, hog := range []string{"tail /dev/zero", "python3 -Sc 'x = [bytes([1]) * 2**20 for _ in range(9999)]'"} {
			reply := b.ask("POST", "/exec", command(hog, `"timeoutMs": 120000`)).
				Has("exitCode", "137", "generation", "1")
			expect(t, reply.Get("reason"), "out of memory")
			b.ask("POST", string(count)+"/stdin", "alive\n")
			b.ask("POST", string(count)+"/wait", fmt.Sprintf(`{"log": "^alive %d$"}`, i+1)).Has("state", "running")
		}
	})
}

func fullDisk(t *testing.T, b box) {
	harmless(t, b, func() {
		expectReports(t, b, "fallocate -l 1800M ~/most; cat /dev/zero >~/rest", "disk is full")
		b.do(507, "PUT", "/files?path=more", noise(4, 8<<20)).Has("code", "disk_full")
		b.do(404, "GET", "/files?path=more", "")
		b.sh("rm ~/most ~/rest")
	})
}

func stalls(t *testing.T, b box) {
	b.sh("sudo sh -c 'rm /etc/passwd; mkfifo /etc/passwd'")
	b.prints("id -u", "1000")
	if b.do(200, "GET", "", "").Get("driver") == "gvisor" { // whose root cannot stop the agent
		return
	}
	// The agent is frozen, so its sleep is stuck.
	b.spawn(
		"cd /sys/fs/cgroup; mkdir ice; echo 1 >ice/cgroup.procs; sleep 1; echo 1 >ice/cgroup.freeze",
		`"user": "root"`,
	)
	time.Sleep(3 * time.Second)
	b.do(200, "PATCH", "", `{"sleepAfter": "1ms"}`)
	for range 2 { // the second time, the other's has surely begun
		neighbour := b.named(b.name + "-neighbour")
		neighbour.ask("PUT", "", `{"sleepAfter": "1ms"}`)
		neighbour.write("f", "")
		rig.Eventually(t, "the neighbour's sleep", func() bool {
			return neighbour.ask("GET", "", "").Get("state") == "sleeping"
		})
	}
	b.do(200, "GET", "", "").Has("state", "running")
	deleted := make(chan int, 1)
	go func() { deleted <- b.ask("DELETE", "", "").Status }()
	rig.Eventually(t, "the deletion", func() bool { return len(deleted) > 0 })
	b.do(404, "GET", "", "")
}

func removeEverything(t *testing.T, b box) {
	b.write("f", "kept")
	snapshot := b.do(201, "POST", "/snapshots", "").Get("id")
	const line = "rm -rf --no-preserve-root --one-file-system / 2>/dev/null"
	if !rig.Full() {
		b.exec("rm -rf /usr/bin /etc /workspace/*", `"user": "root"`)
	} else {
		b.exec(line, `"user": "root"`)
	}
	expect(t, b.exec("true").Has("exitCode", "127").Get("stderr"), "resetSystem")
	b.do(200, "POST", "/restart", `{"resetSystem": true}`)
	b.prints("ls", "")
	b.do(200, "POST", "/snapshots/"+snapshot+"/restore", "")
	b.prints("cat f", "kept")
}

func crashes(t *testing.T, b box) {
	b.sh("echo system >~/f; echo confirmed >f; sync")
	if b.do(200, "GET", "", "").Get("driver") == "gvisor" {
		expect(t, killGuest(b), "ended with")
	} else {
		expect(t, killGuest(b), "rebooted")
		b.sh("true")
		b.do(200, "POST", "/restart", "")
		expect(t, crash(b, "echo c >/proc/sysrq-trigger"), "panicked")
		b.do(200, "POST", "/restart", "")
		// Root takes each of the agent's descriptors with pidfd_getfd, and writes to the channel.
		expect(
			t,
			crash(
				b,
				`perl -MPOSIX -e '$SIG{PIPE} = "IGNORE"; for (glob "/proc/1/fd/*") { readlink =~ /vport|socket/ and `+
					`POSIX::write(syscall(438, syscall(434, 1, 0), 0 + s/.*\D//r, 0), "rubbish" x 9, 63) }'`,
			),
			"garbage",
		)
	}
	if reply := b.exec("cat ~/f f").Has("stdout", "system\nconfirmed\n"); reply.Get("generation") == "1" {
		t.Error("the generation does not tell of the crash")
	}
}
