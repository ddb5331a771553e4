package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"github.com/prometheus/procfs"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func TestTwentyKillsDuringWritesLoseNothingAcknowledged(t *testing.T) {
	u := newUser(t)
	var writers rig.Writers
	for round := range 21 {
		s := u.dev()
		if err := rig.Check(s.API, writers.Acknowledged()); err != nil {
			t.Fatalf("after kill %d: %v", round, err)
		}
		target := writers.Total.Load() + 8 + int64(round)
		stop := writers.Start(s.API)
		rig.Eventually(t, "writes", func() bool { return writers.Total.Load() > target })
		workers := s.workers()
		s.stop(syscall.SIGKILL)
		stop()
		for _, worker := range workers {
			rig.Eventually(t, "the workers to follow their node", func() bool {
				_, err := os.Readlink(worker + "/exe")
				return err != nil
			})
		}
	}
}

// The second node is a new process, so that it remembers nothing of the tree.
func TestASandboxThatCannotWakeCanBeDeleted(t *testing.T) {
	u := newUser(t)
	start := "exec " + dev + " --data data"
	s := u.serve(u.shell(start))
	// A commit this large has its root in a pack of the sandbox's own.
	s.Run("a", "var fs = require('fs'); for (let i = 0; i < 200; i++) { fs.mkdirSync('d' + i); "+
		"fs.writeFileSync('d' + i + '/f', String(i).repeat(9000)) }").Has("error", "<nil>")
	id := s.Do(200, "GET S/a", "").Get("id")
	s.stop(syscall.SIGTERM)
	u.sh("shred --exact data/dev-1/chunks/packs/"+id+"/*", 0, "^$")
	s = u.serve(u.shell(start))
	s.Do(500, "POST S/a/run", `{"code": "1"}`).Has("code", "corrupt")
	s.Do(200, "GET S/a", "").Has("state", "failed")
	s.Do(204, "DELETE S/a", "")
	s.Run("a", "require('fs').readdirSync('.').length").Has("result", "0")
}

func noise(n int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{byte(n >> 20)}), n) }

// unlinkedBlocks counts the blocks of a tmpfs that belong to no named file. A removed file's blocks are freed some time
// after its name has gone.
func unlinkedBlocks(disk string) int64 {
	var all syscall.Statfs_t
	syscall.Statfs(disk, &all)
	used := int64(all.Blocks-all.Bfree) * all.Bsize / 512
	filepath.Walk(disk, func(_ string, info os.FileInfo, err error) error {
		if err == nil {
			used -= info.Sys().(*syscall.Stat_t).Blocks
		}
		return nil
	})
	return used
}

func TestAFullDiskIsAnErrorThatLosesNothing(t *testing.T) {
	u := newUser(t)
	cmd := u.shell("mkdir disk; mount -t tmpfs -o size=200m none disk; exec " + dev + " --data disk/data")
	cmd.SysProcAttr = namespaces(syscall.CLONE_NEWNS)
	s := u.serve(cmd)
	upload := func(name string, size int64) int {
		response, err := s.Open("PUT S/"+name+"/files?path=f", noise(size))
		if err != nil { // The node answered and closed the connection before the whole body was sent.
			return 0
		}
		response.Body.Close()
		return response.StatusCode
	}
	s.Do(204, "PUT S/kept/files?path=f", "confirmed")
	if upload("large", 70<<20) != 204 || upload("kept", 71<<20) != 507 {
		t.Fatal("70 MiB should fit once, and not twice")
	}
	disk := fmt.Sprintf("/proc/%d/cwd/disk/", s.cmd.Process.Pid)
	rig.Eventually(t, "the refused upload to be swept", func() bool {
		packs, _ := filepath.Glob(disk + "data/dev-1/chunks/packs/" + s.Try("GET S/kept", "").Get("id") + "/*")
		return len(packs) == 0 && unlinkedBlocks(disk) == 0
	})

	// Another program takes what is left, the reserve included.
	hog, _ := os.Create(disk + "hog")
	defer hog.Close()
	var left syscall.Statfs_t
	if err := errors.Join(syscall.Statfs(disk, &left),
		syscall.Fallocate(int(hog.Fd()), 0, 0, int64(left.Bavail)*left.Bsize-64<<10)); err != nil {
		t.Fatal(err)
	}
	s.Do(507, "PUT S/kept/files?path=f", strings.Repeat("x", 200_000)).Has("code", "disk_full")
	s.Run("kept", "try { require('fs').writeFileSync('f', Buffer.alloc(2e6, 1)) } catch (e) { e.code }").
		Has("result", "ENOSPC")
	s.Do(200, "POST S/kept/sleep", "")
	s.Do(200, "GET S/kept/files?path=f", "").Is("confirmed")
	s.Do(204, "DELETE S/large", "")
	rig.Eventually(t, "room", func() bool { return upload("kept", 1<<20) == 204 })
}

func TestAGibibyteGoesInAndOutInLittleMemory(t *testing.T) {
	rig.OnlyInFullSuite(t, "it is slow")
	s := newUser(t).dev()
	node, _ := procfs.NewProc(s.cmd.Process.Pid)
	before, _ := node.NewStatus()
	sent := sha256.New()
	got := sha256.New()
	if response, err := s.Open("PUT S/a/files?path=f", io.TeeReader(noise(1<<30), sent)); err != nil ||
		response.StatusCode != 204 {
		t.Fatal(response, err)
	}
	response, err := s.Open("GET S/a/files?path=f", nil)
	if err != nil {
		t.Fatal(err)
	}
	io.Copy(got, response.Body)
	after, _ := node.NewStatus()
	if extra := (after.VmHWM - before.VmRSS) >> 20; string(sent.Sum(nil)) != string(got.Sum(nil)) || extra >= 200 {
		t.Errorf("sent %x and got %x, with %d MiB more memory", sent.Sum(nil), got.Sum(nil), extra)
	}
}

// execForbidding replaces this process with a command for which the given system calls fail. The name "userns" forbids
// user namespaces, as container runtimes do.
func execForbidding(calls, command []string) {
	group := seccomp.SyscallGroup{Action: seccomp.ActionErrno | seccomp.Action(syscall.ENOSYS)}
	for _, call := range calls {
		if call != "userns" {
			group.Names = append(group.Names, call)
			continue
		}
		group.NamesWithCondtions = []seccomp.NameWithConditions{
			{
				Name:       "clone",
				Conditions: seccomp.ArgumentConditions{{Operation: seccomp.BitsSet, Value: syscall.CLONE_NEWUSER}},
			},
		}
	}
	policy := seccomp.Policy{DefaultAction: seccomp.ActionAllow, Syscalls: []seccomp.SyscallGroup{group}}
	if err := seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Flag: seccomp.FilterFlagTSync,
		Policy: policy}); err != nil {
		panic(err)
	}
	path, _ := exec.LookPath(command[0])
	panic(syscall.Exec(path, command, os.Environ()))
}

func TestEachHostGetsTheBestJailThatItAllows(t *testing.T) {
	self, _ := os.Executable()
	for forbidden, jail := range map[string]string{"userns": "landlock", "userns landlock_create_ruleset": "seccomp",
		"seccomp": "none"} {
		u := newUser(t)
		host := fmt.Sprintf("TEST_FORBID=%q exec %s ", forbidden, self)
		s := u.serve(u.shell(host + dev))
		s.Run("a", "6 * 7").Has("result", "42")
		if out := s.output(); !strings.Contains(out, "jail: "+jail) ||
			strings.Contains(out, "NOT JAILED") != (jail == "none") {
			t.Errorf("without %s:\n%s", forbidden, out)
		}
		if node := "SANDBAR_TOKEN=t " + host +
			"sandbar node --name n --region r --data d --listen 127.0.0.1:0"; jail == "none" {
			u.sh(node+" --bootstrap", 2, "--insecure-no-jail")
			// This later error shows that the node got past the jail.
			u.sh(node+" --insecure-no-jail", 2, "--bootstrap to found")
		}
	}
}

func TestWorkersAreJailedForRootAndForAnOrdinaryUser(t *testing.T) {
	users := []int{os.Getuid()}
	if users[0] == 0 {
		users = append(users, 4321)
	}
	for _, id := range users {
		u := newUser(t)
		u.env = append(u.env, "PRIVATE=secret")
		cmd := u.shell("exec " + dev)
		if id != os.Getuid() {
			os.Chown(u.home, id, id)
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}}
		}
		s := u.serve(cmd)
		s.Run("a", "[process.env, new Intl.NumberFormat('de').format(0.5)]").Has("result", "[map[] 0,5]")
		if !strings.Contains(s.output(), "jail: namespaces") {
			t.Error(s.output())
		}
		// Spare workers may still be starting.
		rig.Eventually(t, "every worker to be confined", func() bool {
			for _, worker := range s.workers() {
				status, _ := os.ReadFile(worker + "/status")
				env, _ := os.ReadFile(worker + "/environ")
				root, _ := os.ReadDir(worker + "/root")
				if !strings.Contains(string(status), "Seccomp:\t2") || strings.Contains(string(status), "Uid:\t0\t") ||
					strings.Contains(string(env), "secret") ||
					len(root) > 0 {
					return false
				}
			}
			return len(s.workers()) > 0
		})
	}
}
