package main

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

func TestALoneDevNodeGrowsIntoThreeRegionsAsTheGuideSays(t *testing.T) {
	u := newUser(t).withBin()
	s := u.dev()
	u.sh(`echo -n hello | sandbar cp - user-123:note.txt`, 0, "")
	s.stop(syscall.SIGTERM)

	s = u.serve(u.shell("exec " + strings.Replace(example(t, "local-three-nodes"), "bin/sandbar dev", dev, 1)))
	u.sh(example(t, "local-move"), 0, `dev-2 +eu-west +eu +alive +voter.*user-123 is on dev-2`)
	rig.Eventually(t, "three copies", func() bool { return s.Try("GET S/user-123", "").Get("copies") == "3" })
	pid, _ := strconv.Atoi(regexp.MustCompile(`dev-2 .* pid (\d+)`).FindStringSubmatch(s.output())[1])
	syscall.Kill(pid, syscall.SIGKILL)
	u.sh(
		example(t, "local-read-note")+"sandbar cluster status",
		0,
		`^hello.*dev-2 +eu-west +eu +dead.*1 sandboxes have 2 of 3 copies, waiting for dev-2`,
	)
	u.sh(
		"sandbar cluster drain dev-3; sandbar cluster --json; sandbar cluster resume dev-3; "+
			"sandbar cluster remove dev-3",
		2,
		`dev-3 is drained.*"status": "draining".*is serving`,
	)
	if err := s.stop(syscall.SIGTERM); err != nil {
		t.Errorf("%v: %s", err, s.output())
	}
	s = u.dev()
	u.sh("sandbar cluster drain dev-3; sandbar cluster remove dev-3", 2, "to another node in its jurisdiction")
	u.sh("sandbar cluster remove --force dev-3", 0, "")
	s.stop(syscall.SIGTERM)
	s = u.serve(u.shell("exec " + dev + " 2>/dev/null"))
	u.sh("sandbar cluster", 0, `dev-3 +ap-south +ap +alive`)
	s.stop(syscall.SIGTERM)
	u.sh(dev+" --nodes 1", 2, "a cluster of 3 nodes")
}

func TestTheManualsCluster(t *testing.T) {
	if !inOwnNetwork(t) { // so that its ports are free
		return
	}
	shell(t, "ip link set lo up")
	u := newUser(t)
	script := example(t, "cluster-start") + example(t, "cluster-move") + example(t, "cluster-drain")
	script = strings.Replace(
		script,
		"sandbar cluster\n",
		"until [ $(sandbar cluster | grep -cE 'voter|leader') = 3 ]; do sleep 0.1; done; sandbar cluster\n",
		1,
	)
	u.sh(
		"trap 'kill $(jobs -p); wait' EXIT\n"+script,
		0,
		`sin-1 +sin .*alive.*"node": "fra-1".*sin-1 is drained.*removed from its cluster`,
	)
}

func TestSaturatedProcessorsCostNoNodeItsSandboxes(t *testing.T) {
	c := lab.New(bin+"/sandbar", t.TempDir(), t.Output())
	t.Cleanup(c.Kill)
	var apis []rig.API
	for _, name := range []string{"a", "b", "c"} {
		address, _ := lab.FreeAddress()
		apis = append(apis, rig.API{T: t, URL: c.Add(name, name, address).URL, Token: c.Token})
	}
	if err := c.Up(t.Context()); err != nil {
		t.Fatal(err)
	}
	var spinning sync.WaitGroup
	for i, a := range apis {
		a.Run(fmt.Sprint("kept-", i), "var v = 1")
	}
	for i := range 48 * min(runtime.NumCPU(), 8) {
		spinning.Go(func() {
			apis[i%3].Try(fmt.Sprint("POST S/spin-", i, "/run"), `{"code": "for (;;);", "timeoutMs": 8000}`).
				Has("error.code", "timeout")
		})
	}
	spinning.Wait()
	for i, a := range apis {
		a.Run(fmt.Sprint("kept-", i), "v").Has("result", "1", "generation", "1")
	}
}
