package placement

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/quic-go/quic-go/testutils/simnet"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, rig.LastProbe, rig.LastRelayedProbe) }

// A world is registries on a simulated network, with 10 ms between any two.
type world struct {
	t     *testing.T
	key   mesh.Key
	net   simnet.Simnet
	fs    vfs.FS
	dir   string
	hosts int
	log   slog.Handler
}

// newWorld makes the test parallel, because these tests mostly wait for elections and leases.
func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, key: mesh.NewKey(), fs: vfs.NewMem(), dir: t.TempDir(), log: slog.DiscardHandler}
	w.net.Router = &simnet.PerfectRouter{}
	t.Cleanup(func() { w.net.Close() })
	return w
}

// start starts a node, at a new address each time. Its log is in memory.
func (w *world) start(name, region string, join ...*Registry) *Registry {
	w.hosts++
	address := &net.UDPAddr{IP: net.IPv4(10, 0, 0, byte(w.hosts)).To4(), Port: 7071}
	conn := w.net.NewEndpoint(address, simnet.NodeBiDiLinkSettings{Latency: 5 * time.Millisecond})
	cfg := Config{
		Node: Node{
			Name:    name,
			Region:  region,
			Address: address.String(),
		},
		Keys:         []mesh.Key{w.key},
		Conn:         conn,
		Bootstrap:    len(join) == 0,
		ReplaceAfter: time.Hour,
		FS:           w.fs,
		Dir:          w.dir + "/" + name,
		Guard:        disk.NewGuard(w.fs, "/"),
		Log:          slog.New(w.log),
		MemoryLimit:  1 << 30,
	}
	for _, other := range join {
		cfg.Join = append(cfg.Join, other.Members.Self().Address)
	}
	r, err := Open(cfg)
	if err != nil {
		w.t.Fatal(err)
	}
	r.Start(func(string) {})
	r.Members.SetLoad(Load{CapacityMB: 1})
	w.t.Cleanup(func() { w.stop(r) })
	return r
}

func (w *world) stop(r *Registry) {
	if r.Context().Err() == nil {
		r.Close()
	}
}

func (w *world) voters(r *Registry) (names []string) {
	for _, m := range r.Members.Status(w.t.Context()).Nodes {
		if m.Voter {
			names = append(names, m.Name)
		}
	}
	return names
}

func TestFiftyNodesConvergeAndPlaceEvenly(t *testing.T) {
	const regions, each = 5, 200
	count := 50
	// Fifty nodes are too slow for the race detector, so "make test" also runs this test alone, as in the full suite.
	build, _ := debug.ReadBuildInfo()
	if !rig.Full() || slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		count = 10
	}
	w := newWorld(t)
	all := []*Registry{w.start("n0", "r0")}
	for i := 1; i < count; i++ {
		all = append(all, w.start(fmt.Sprint("n", i), fmt.Sprint("r", i%regions), all[i/2]))
	}
	rig.Eventually(t, "every node to know every other, by Raft and by gossip", func() bool {
		for _, r := range all {
			for _, other := range all {
				id := other.Members.Self().ID
				member, _ := r.gossip.Member(id)
				if member.Load.CapacityMB == 0 || !r.Members.Node(id).Live || !r.Lease.Serving() {
					return false
				}
			}
		}
		return true
	})
	rig.Eventually(t, "a voter in each region", func() bool {
		voting := map[string]int{}
		for _, m := range all[0].Members.Status(t.Context()).Nodes {
			if m.Voter {
				voting[m.Region]++
			}
		}
		return slices.Equal(slices.Collect(maps.Values(voting)), []int{1, 1, 1, 1, 1})
	})

	records := make([]*Record, count*each)
	var creating errgroup.Group
	creating.SetLimit(100)
	for i := range records {
		creating.Go(func() (err error) {
			for range 100 { // on a busy machine the nodes lose touch, and a client would try again
				records[i], _, err = all[i%count].Sandboxes.Create(
					t.Context(),
					sandbox.Key{Name: fmt.Sprint(i)},
					sandbox.Spec{},
					nil,
				)
				if !errors.Is(err, sandbox.Unavailable) {
					break
				}
				time.Sleep(500 * time.Millisecond)
			}
			return err
		})
	}
	if err := creating.Wait(); err != nil {
		t.Fatal(err)
	}
	owned := map[string]int{}
	held := map[string]int{}
	for i, record := range records {
		spans := map[string]bool{}
		for _, id := range record.Replicas.Nodes {
			held[id] = held[id] + 1
			spans[all[0].Members.Node(id).Region] = true
		}
		owned[record.Owner]++
		if len(spans) != 3 || all[0].Members.Node(record.Owner).Region != all[i%count].Members.Self().Region {
			t.Fatalf("%+v", record)
		}
	}
	for what, shares := range map[string]map[string]int{"sandboxes": owned, "replicas": held} {
		counts := slices.Sorted(maps.Values(shares))
		t.Logf("%s on each of %d nodes: %d to %d", what, count, counts[0], counts[len(counts)-1])
		if len(counts) != count || counts[count-1] > counts[0]*3/2 {
			t.Errorf("%s are spread as %v", what, counts)
		}
	}
}

func TestClosingAnswersEveryCommandThatIsQueued(t *testing.T) {
	w := newWorld(t)
	for i := range 10 {
		r := w.start(fmt.Sprint("n", i), "a")
		if err := r.Lease.Ready(t.Context()); err != nil {
			t.Fatal(err)
		}
		var all sync.WaitGroup
		for range 200 {
			all.Go(func() {
				for err := error(nil); err == nil; _, err = r.group.Submit() {
				}
			})
		}
		r.group.Submit()
		r.Close()
		done := make(chan struct{})
		go func() {
			all.Wait()
			close(done)
		}()
		select {
		case <-done:
		case <-time.After(time.Minute):
			t.Fatal("a command was never answered")
		}
	}
}

func TestAVoterIsReplacedFromASnapshotAndNodesComeBackAtNewAddresses(t *testing.T) {
	rig.NotInQuickSuite(t, "waits for real elections")
	w := newWorld(t)
	one := w.start("one", "a")
	for i := range 20 {
		if _, _, err := one.Sandboxes.Create(t.Context(), sandbox.Key{Name: fmt.Sprint(i)}, sandbox.Spec{},
			nil); err != nil {
			t.Fatal(err)
		}
	}
	settings := one.group.ReloadableConfig()
	settings.TrailingLogs = 1
	if one.group.ReloadConfig(settings) != nil || one.group.Snapshot().Error() != nil {
		t.Fatal("no snapshot was taken")
	}
	two := w.start("two", "b", one)
	three := w.start("three", "c", one)
	four := w.start("four", "a", one)
	rig.Eventually(t, "a voter in each region", func() bool {
		return strings.Join(w.voters(one), " ") == "one three two"
	})

	w.stop(one)
	rig.Eventually(
		t,
		"the founder's removal",
		func() bool { return four.Members.Remove(t.Context(), "one", true, nil) == nil },
	)
	rig.Eventually(t, "its replacement", func() bool { return strings.Join(w.voters(four), " ") == "four three two" })

	// No quorum is left to record where anyone is.
	w.stop(two)
	w.stop(three)
	two = w.start("two", "b", one)
	rig.Eventually(t, "a quorum", two.Lease.Serving)
	for _, r := range []*Registry{two, four} {
		r.group.Read(func(s *state.State) {
			if s.Sandboxes() != 20 {
				t.Errorf("%s has %d sandboxes", r.Members.Self().Name, s.Sandboxes())
			}
		})
	}
	one = w.start("one", "a", four)
	if err := one.Lease.Ready(t.Context()); err == nil || !strings.Contains(err.Error(), "was removed") {
		t.Errorf("the removed node: %v", err)
	}
	one.Close()
}

func TestAVoterThatMissedAChangeOfVotersElectsTheNewOne(t *testing.T) {
	w := newWorld(t)
	one := w.start("one", "a")
	two := w.start("two", "b", one)
	three := w.start("three", "c", one)
	rig.Eventually(t, "three voters", func() bool {
		voters, _ := three.group.Servers()
		return len(voters) == 3
	})
	w.stop(three)
	four := w.start("four", "b", one)
	rig.Eventually(t, "the drain", func() bool { return one.Members.Drain(t.Context(), "two", false) == nil })
	rig.Eventually(t, "a new voter", func() bool { return strings.Join(w.voters(one), " ") == "four one three" })
	w.stop(one)
	w.stop(two)
	rig.Eventually(t, "a quorum", w.start("three", "c", four).Lease.Serving)
}

func TestTheLeadershipIsNotOfferedToAVoterThatHasJustDied(t *testing.T) {
	w := newWorld(t)
	log, err := os.Create(w.dir + "/log")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { log.Close() })
	w.log = slog.NewTextHandler(log, nil)
	one := w.start("one", "a")
	others := []*Registry{w.start("two", "b", one), w.start("three", "c", one)}
	rig.Eventually(t, "three voters", func() bool { return len(w.voters(one)) == 3 })
	if voters, _ := one.group.Servers(); voters[1] != others[0].Members.Self().ID {
		slices.Reverse(others)
	}
	dead := others[0].Members.Self().ID
	w.stop(others[0])
	rig.Eventually(t, "a new leader", func() bool {
		one.leader.handOver()
		return others[1].group.Leads()
	})
	text, _ := os.ReadFile(log.Name())
	if strings.Contains(string(text), `leadership" to=`+dead) ||
		!strings.Contains(string(text), `leadership" to=`) {
		t.Errorf("%s is dead, and the log says:\n%s", dead, text)
	}
}
