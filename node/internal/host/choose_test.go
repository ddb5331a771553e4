package host

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/share"
)

// Each sandbox is written as its namespace, whether it is idle or busy, and its VM's MiB. The oldest comes first.
func TestTheNamespacesThatHoldTheMostAreThoseThatSleep(t *testing.T) {
	for _, c := range []struct {
		sandboxes string
		excessMB  int64
		want      string
	}{
		{"b idle 100, a idle 300, a idle 200, a idle 400", 350, "[a 300 a 200]"},
		{"b idle 500, a idle 900", 100, "[b 500]"},
		{"b idle 100, a idle 900", 0, "[]"},
		{"b idle 100, a busy 10, a busy 500, a busy 400", 100, "[a 500]"},
		{"b busy 500, a busy 900", 100, "[a 900]"},
		{"b busy 10, a busy 50, a busy 50", 100, "[]"},
		{"a busy 900", 100, "[]"},
	} {
		var all []memoryUser
		usage := share.Usage{}
		for text := range strings.SplitSeq(c.sandboxes, ",") {
			var a memoryUser
			var state string
			fmt.Sscan(text, &a.namespace, &state, &a.inVM)
			a.idle = state == "idle"
			a.inVM = a.inVM << 20
			all = append(all, a)
			usage.Add(a.namespace, a.inVM)
		}
		var chosen []any
		for _, a := range chooseToSleep(all, usage, c.excessMB<<20) {
			chosen = append(chosen, a.namespace, a.inVM>>20)
		}
		if got := fmt.Sprint(chosen); got != c.want {
			t.Errorf("%s: chose %s to free %d MiB; want %s", c.sandboxes, got, c.excessMB, c.want)
		}
	}
}
