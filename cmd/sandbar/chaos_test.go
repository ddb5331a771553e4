package main

import (
	"cmp"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// A chaos is a cluster in three regions, whose clients keep working while the test injects faults.
type chaos struct {
	*lab.Cluster
	t       *testing.T
	seed    uint64
	rng     *rand.Rand
	history *history
	stop    func()
}

// newChaos has six nodes, of which five vote.
func newChaos(t *testing.T, binary string) *chaos {
	c := wireChaos(t, binary, "a1", "a2", "b1", "b2", "c1", "c2")
	c.must(c.Up(t.Context()))
	c.startHistory()
	return c
}

func wireChaos(t *testing.T, binary string, nodes ...string) *chaos {
	seed, _ := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), "1"), 10, 64)
	t.Log("the seed is", seed)
	c := &chaos{
		Cluster: lab.New(binary, t.TempDir(), t.Output()),
		t:       t,
		seed:    seed,
		rng:     rand.New(rand.NewPCG(seed, 0)),
	}
	t.Cleanup(c.Kill)
	wire(t, c.Cluster, nodes...)
	return c
}

func (c *chaos) startHistory() {
	c.history = &history{t: c.t, nodes: c.Nodes, began: time.Now(), failures: map[sandbox.Code]int{}}
	for register := range registers {
		c.must(c.Nodes[register%len(c.Nodes)].Write(c.t.Context(), boxOf(register), "f", strings.NewReader("0\n")))
	}
	c.stop = c.history.start(c.seed)
	c.t.Cleanup(c.stop)
	c.must(c.history.progress())
}

// injectFault injects a fault. It returns once the fault is over, and every sandbox accepts writes again.
func (c *chaos) injectFault(fault string, victim *lab.Node) {
	c.t.Logf("%.0f s: %s, at %s", time.Since(c.history.began).Seconds(), fault, victim.Name)
	faults[fault](c, victim)
	c.must(c.Up(c.t.Context()))
	c.must(c.history.progress())
}

func (c *chaos) judge() {
	c.stop()
	for register := range registers {
		c.must(c.history.read(c.t.Context(), c.Nodes[0], register, false))
	}
	c.must(c.AwaitReplicated(c.t.Context(), 2*time.Minute))
	if violated := c.history.check(); len(violated) > 0 {
		c.t.Errorf("the histories of %v are not linearizable", violated)
	}
}

func (c *chaos) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// busiest returns the node that owns the most sandboxes.
func (c *chaos) busiest() *lab.Node {
	owned := map[*lab.Node]int{}
	for register := range registers {
		owned[c.history.owner(c.t.Context(), c.Nodes[0], register)]++
	}
	return slices.MaxFunc(c.Nodes, func(a, b *lab.Node) int { return owned[a] - owned[b] })
}

// victim chooses the node for the next fault: the leader, or the node that owns the most sandboxes.
func (c *chaos) victim() *lab.Node {
	if status, _ := c.Nodes[0].Status(c.t.Context()); c.rng.IntN(2) == 0 && status.Leader != "" {
		return c.Named(status.Leader)
	}
	return c.busiest()
}

func (c *chaos) split(with func(*lab.Node) bool) (these, others []*lab.Node) {
	for _, n := range c.Nodes {
		if with(n) {
			these = append(these, n)
		} else {
			others = append(others, n)
		}
	}
	return these, others
}

func (c *chaos) apart(victim *lab.Node) (alone, others []*lab.Node) {
	return c.split(func(n *lab.Node) bool { return n == victim })
}

// awaitTakeover returns once the other nodes have revoked the victims' leases, and have served the victims' sandboxes
// for a moment.
func (c *chaos) awaitTakeover(victims, others []*lab.Node) {
	c.t.Helper()
	c.must(lab.Until(c.t.Context(), time.Minute, func() error {
		status, err := others[0].Status(c.t.Context())
		for _, victim := range victims {
			if status.Leader == "" || !slices.ContainsFunc(status.Nodes, func(m placement.Member) bool {
				return m.Name == victim.Name && m.Status == "dead"
			}) {
				return errors.Join(errors.New(victim.Name+" is not taken for dead"), err)
			}
		}
		return nil
	}))
	time.Sleep(time.Second + time.Duration(c.rng.Int64N(int64(time.Second))))
}

func (c *chaos) partition(these, others []*lab.Node, outward, inward bool) {
	if outward {
		defer drop(c.t, these, others)()
	}
	if inward {
		defer drop(c.t, others, these)()
	}
	c.awaitTakeover(these, others)
}

func (c *chaos) pause(victim *lab.Node) {
	victim.Signal(syscall.SIGSTOP)
	defer victim.Signal(syscall.SIGCONT)
	c.awaitTakeover(c.apart(victim))
}

// Each function in faults undoes its fault before it returns, except that it may leave nodes stopped.
var faults = map[string]func(*chaos, *lab.Node){
	"SIGKILL": func(c *chaos, victim *lab.Node) {
		victim.Stop(syscall.SIGKILL)
		c.awaitTakeover(c.apart(victim))
	},
	"SIGSTOP": (*chaos).pause,
	"a two-way partition": func(c *chaos, victim *lab.Node) {
		these, others := c.split(func(n *lab.Node) bool { return n.Region == victim.Region })
		c.partition(these, others, true, true)
	},
	"a one-way partition": func(c *chaos, victim *lab.Node) {
		these, others := c.apart(victim)
		outward := c.rng.IntN(2) == 0
		c.partition(these, others, outward, !outward)
	},
	"the loss of a region": func(c *chaos, victim *lab.Node) {
		these, others := c.split(func(n *lab.Node) bool { return n.Region == victim.Region })
		(&lab.Cluster{Nodes: these}).Kill()
		c.awaitTakeover(these, others)
		c.must(c.history.progress())
	},
	"a restart of all nodes": func(c *chaos, _ *lab.Node) { c.Kill() },
	"a drain, and SIGTERM": func(c *chaos, victim *lab.Node) {
		_, others := c.apart(victim)
		drain := exec.Command(c.Binary, "cluster", "drain", victim.Name)
		drain.Env = []string{"SANDBAR_URL=" + others[0].URL, "SANDBAR_TOKEN=" + c.Token}
		if out, err := drain.CombinedOutput(); err != nil {
			c.t.Fatalf("%v: %s", err, out)
		}
		c.must(victim.Stop(syscall.SIGTERM))
		c.must(others[0].JSON(c.t.Context(), "POST", "/v1/cluster/nodes/"+victim.Name+"/resume", nil, nil))
	},
}

// "make chaos" sets ROUNDS and SEED. The seed fixes the faults and their order, though not
// how the clients' requests fall among them.
func TestTheHistoryIsLinearizableThroughFaults(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	c := newChaos(t, bin+"/sandbar")
	rounds, _ := strconv.Atoi(cmp.Or(os.Getenv("ROUNDS"), "1"))
	for range rounds {
		names := slices.Sorted(maps.Keys(faults))
		c.rng.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for _, name := range names {
			c.injectFault(name, c.victim())
		}
	}
	c.judge()
}

func TestTheHistoryIsNotLinearizableWithoutTheEpochCheck(t *testing.T) {
	rig.OnlyInFullSuite(t, "builds a second binary")
	mutant := variantPath(t)
	if os.Getenv("TEST_BIN") == "" {
		const source = "../../placement/internal/state/sandboxes.go"
		text, _ := os.ReadFile(source)
		changed := strings.Replace(string(text), "{ return r.epoch == f.Epoch }", "{ return true }", 1)
		if changed == string(text) {
			t.Fatal("the epoch check was not removed")
		}
		buildWith(t, map[string]string{source: changed})
	}
	if !inOwnNetwork(t) {
		return
	}
	c := newChaos(t, mutant)
	c.history.unfenced.Store(true)
	for range 10 {
		c.pause(c.busiest())
		c.must(c.Up(t.Context()))
		err := c.history.progress()
		if c.history.lostChunks() {
			t.Log("as expected, a former owner has committed chunks that were already swept")
			return
		}
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second) // Leave time for reads to follow those writes.
		if violated := c.history.check(); len(violated) > 0 {
			t.Logf("as expected, the histories of %v are not linearizable", violated)
			return
		}
	}
	t.Error("ten pauses showed nothing wrong")
}
