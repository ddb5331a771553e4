package share

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

// fill has a namespace take one at a time until it is refused.
func fill(l *Ledger, namespace string, capacity int64) int64 {
	for {
		if held, total := l.Add(namespace, 1); !Allows(held, capacity-total) {
			held, _ = l.Add(namespace, -1)
			return held
		}
	}
}

func TestANamespaceAloneGetsMostAndLeavesRoomForTheNext(t *testing.T) {
	var l Ledger
	if a, b, c := fill(&l, "a", 1000), fill(&l, "b", 1000), fill(&l, "c", 1000); a != 800 || b != 160 || c != 32 {
		t.Error(a, b, c)
	}
	if usage := l.Usage(); usage.Largest() != "a" || usage.Total() != 992 {
		t.Error(usage)
	}
}

func TestNoNamespaceIsRefusedWhileALargerOneIsNot(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 1000 {
		usage := Usage{}
		for i := range 1 + random.IntN(6) {
			usage[fmt.Sprint(i)] = 1 + random.Int64N(1000)
		}
		free := random.Int64N(400)
		for _, held := range usage {
			if !Allows(held, free) && Allows(usage[usage.Largest()], free) {
				t.Fatalf("%d is refused among %v, with %d free", held, usage, free)
			}
		}
	}
}
