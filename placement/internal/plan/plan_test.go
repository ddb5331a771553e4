package plan

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

var now = time.Unix(1e9, 0)

// cluster reads nodes such as "a1": in region a, which is in jurisdiction "eu". After its
// name a node has "-" if it is down, "!" if it has been for long, and "~" if it drains.
func cluster(text string) Nodes {
	nodes := Nodes{}
	for word := range strings.FieldsSeq(text) {
		n := state.Node{
			ID:       word[:2],
			Name:     word[:2],
			Region:   word[:1],
			Live:     !strings.ContainsAny(word, "-!"),
			Draining: strings.Contains(word, "~"),
			EndedAt:  now,
		}
		if strings.Contains(word, "!") {
			n.EndedAt = now.Add(-time.Hour)
		}
		if n.Region == "a" {
			n.Jurisdiction = "eu"
		}
		nodes[n.ID] = n
	}
	return nodes
}

func TestOwner(t *testing.T) {
	hint := func(id string) Hint {
		return Hint{Answers: true, Full: id[1] == '9', Load: float64(id[1]), RoundTrip: time.Duration(id[0])}
	}
	for _, c := range []struct {
		nodes string
		want  Want
		is    string
		fails error
	}{
		{"a1 b1 c1", Want{Near: "b"}, "b1", nil},
		{"a1 b1 c1", Want{Near: "b", Spec: sandbox.Spec{Region: "c"}}, "c1", nil},
		{"a1 b1 c1", Want{Near: "b", Spec: sandbox.Spec{Region: "nowhere"}}, "b1", nil},
		{"a9 b1 c1", Want{Near: "b", Spec: sandbox.Spec{Region: "c", Jurisdiction: "eu"}}, "a9", nil},
		{"a1 a2", Want{}, "a1", nil},
		{"a1 a2", Want{Replicas: sandbox.Replicas{Nodes: []string{"a2"}}}, "a2", nil},
		{"a1~ b1 c9", Want{Near: "c"}, "b1", nil},
		{"b1 c1 d1-", Want{Near: "d"}, "b1", nil},
		{"a1- b1", Want{Spec: sandbox.Spec{Jurisdiction: "eu"}}, "", sandbox.Unavailable},
		{"a1 b1", Want{Spec: sandbox.Spec{Jurisdiction: "mars"}}, "", sandbox.Unplaceable},
		{"a1 b1", Want{Spec: sandbox.Spec{Tier: "vm"}}, "", sandbox.Unplaceable},
		{"a1 b1", Want{Replicas: sandbox.Replicas{Bucket: "s3"}}, "", sandbox.Unplaceable},
	} {
		for range 20 {
			if got, err := cluster(c.nodes).Owner(c.want, hint); got.ID != c.is || !errors.Is(err, c.fails) {
				t.Fatalf("%+v: %q, %v", c, got.ID, err)
			}
		}
	}
}

func TestDockerGoesToAGuestKernelIfThereIsOne(t *testing.T) {
	nodes := cluster("a1 b1")
	for id, n := range nodes {
		n.Capabilities = []string{
			sandbox.RunsVMs,
			sandbox.HasTemplate("docker"),
			map[string]string{"b1": sandbox.HasKernel}[id],
		}
		nodes[id] = n
	}
	for template, want := range map[string]string{"base": "a1", "docker": "b1"} {
		if got, err := nodes.Owner(Want{Near: "a", Spec: sandbox.Spec{Template: template}}, func(string) Hint {
			return Hint{Answers: true}
		}); got.ID != want {
			t.Errorf("%s: %q, %v", template, got.ID, err)
		}
	}
}

func TestReplicas(t *testing.T) {
	for _, c := range []struct {
		nodes, has, jurisdiction string
		stalled                  bool
		want                     string
	}{
		{"a1", "a1", "", false, "[a1] false"},
		{"a1 a2 b1 c1", "a1", "", false, "[a1 b1 c1] true"},
		{"a1 a2 b1 c1", "a1", "eu", false, "[a1 a2] false"},
		{"a1 a2- b1", "a1", "eu", false, "[a1 a2] false"},
		{"a1 a2 b1 c1-", "a1 b1 c1", "", false, "[a1 b1 c1] true"},
		{"a1 a2 b1 c1!", "a1 b1 c1", "", false, "[a1 a2 b1] true"},
		{"a1 b1 c1!", "a1 b1 c1", "", false, "[a1 b1 c1] true"},
		{"a1 b1 c1~ c2", "a1 b1 c1", "", false, "[a1 b1 c2] true"},
		{"a1 b1", "a1 b1 c1", "", false, "[a1 b1] true"},
		{"a1 a2 b1 c1", "a1 a2 b1", "", false, "[a1 b1 c1] true"},
		{"a1 a2 b1-", "a1 a2 b1", "", false, "[a1 a2 b1] true"},
		{"a1 a2 b1-", "a1 a2 b1", "", true, "[a1 a2 b1] false"},
	} {
		has := sandbox.Replicas{Nodes: strings.Fields(c.has), Jurisdiction: c.jurisdiction, Spread: true}
		got, _ := cluster(c.nodes).Replicas(has, now.Add(-time.Minute), c.stalled)
		if _, again := cluster(c.nodes).
			Replicas(got, now.Add(-time.Minute), false); fmt.Sprint(got.Nodes, " ", got.Spread) != c.want || again {
			t.Errorf("%+v: %+v, and changes again: %v", c, got, again)
		}
	}
}

func TestVotersSettleSpreadAndFit(t *testing.T) {
	for seed := range uint64(2000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		text := "a0"
		for i := range rng.IntN(9) {
			text += fmt.Sprintf(" %c%d%s", 'a'+rng.IntN(3), i+1, []string{"", "", "", "", "!", "~"}[rng.IntN(6)])
		}
		nodes := cluster(text)
		voters := []string{"a0"}
		learners := []string(nil)
		leader := "a0"
		for word := range strings.FieldsSeq(text[2:]) {
			if rng.IntN(3) == 0 {
				voters = append(voters, word[:2])
			}
		}
		for steps := 0; ; steps++ {
			step := nodes.Voters(voters, learners, leader, now.Add(-time.Minute))
			if step == (Step{}) {
				break
			}
			if steps > 40 || step.Remove == leader {
				t.Fatalf("%s: %v led by %s, then %+v", text, voters, leader, step)
			}
			if step.HandOver {
				leader = filter(voters, func(id string) bool { return id != leader && nodes[id].Serving() })[0]
			} else if step.Add != "" && slices.Contains(learners, step.Add) {
				voters = append(voters, step.Add)
				learners = nil
			} else if step.Add != "" {
				learners = append(learners, step.Add)
			}
			kept := func(id string) bool { return id != step.Remove }
			voters, learners = filter(voters, kept), filter(learners, kept)
		}
		var fit []string
		for _, n := range nodes.where(state.Node.Serving) {
			fit = append(fit, n.ID)
		}
		if want := min(
			5,
			(len(fit)-1)|1,
		); len(fit) >= 3 &&
			(len(voters) != want || len(nodes.regions(voters)) != len(nodes.regions(fit)) ||
				len(filter(voters, func(id string) bool {
					return nodes[id].Serving()
				})) != want) {
			t.Fatalf("%s: the voters are %v", text, voters)
		}
	}
}
