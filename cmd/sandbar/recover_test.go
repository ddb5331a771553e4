package main

import (
	"regexp"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

func TestSurvivorsWithoutAQuorumRecoverAndRefuseALostVoterUntilItFollows(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	c := lab.New(bin+"/sandbar", t.TempDir(), t.Output())
	t.Cleanup(c.Kill)
	for _, name := range []string{"a", "b", "c"} {
		address, _ := lab.FreeAddress()
		c.Add(name, name, address)
	}
	if err := c.Up(t.Context()); err != nil {
		t.Fatal(err)
	}
	a := c.Nodes[0]
	b := c.Nodes[1]
	lost := c.Nodes[2]
	u.env = append(u.env, "SANDBAR_URL="+a.URL, "SANDBAR_TOKEN="+c.Token)
	u.sh("echo kept | sandbar cp - box:f; sandbar recover quorum --data "+a.DataDir(), 2, "another node may be using")
	c.Kill()
	u.sh("sandbar recover follow b --data "+a.DataDir(), 2, "not a cluster's ID")
	u.sh(
		"cd "+a.DataDir()+"; sandbar recover follow abcdefghijklmnop --data .; rm -r raft; mv raft.before-* raft",
		0,
		"now belongs",
	)
	follow := regexp.MustCompile(`sandbar recover follow \w+`).
		FindString(string(u.output("sandbar recover quorum --data " + a.DataDir())))
	u.sh(follow+" --data "+b.DataDir(), 0, "now belongs")
	a.Start()
	b.Start()
	rig.Eventually(t, "the survivors", func() bool { return b.JSON(t.Context(), "GET", "/readyz", nil, nil) == nil })
	u.sh("sandbar cp box:f -; echo later | sandbar cp - box:f", 0, "^kept\n$")
	lost.Flags = []string{"--log-level", "warn"}
	background(t, lost.Command()).says(t, "sandbar recover follow").stop(syscall.SIGKILL)
	u.sh(follow+" --data "+lost.DataDir(), 0, "now belongs")
	if err := c.Up(t.Context()); err != nil {
		t.Fatal(err)
	}
	u.sh("SANDBAR_URL="+lost.URL+" sandbar cp box:f -; sandbar fsck", 0, "^later\n")
}

func TestANodeWhoseAuditLogIsDamagedStartsOnceThatIsGivenUp(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	address, _ := lab.FreeAddress()
	u.env = append(u.env, "SANDBAR_TOKEN=t", "SANDBAR_URL=http://"+address)
	node := "exec sandbar node --name n --region r --data d --bootstrap --vm-driver none --listen " + address
	s := background(t, u.shell(node)).says(t, "the node is ready")
	u.sh("sandbar run --once 1\n"+example(t, "monitoring-profile")+"gzip --test <cpu.pprof", 0, "")
	s.stop(syscall.SIGTERM)
	u.sh(
		"for pack in d/chunks/packs/*/*; do dd if=/dev/zero of=$pack bs=1 seek=15 count=$(($(stat -c %s $pack) - "+
			"15)) conv=notrunc status=none; done; "+node,
		2,
		"sandbar recover audit",
	)
	u.sh("sandbar recover audit --data d", 0, "empty audit log")
	background(t, u.shell(node)).says(t, "the node is ready")
	u.sh("sandbar run --once 2; sandbar audit | grep -c ' run '", 0, "^2\n1\n$")
}
