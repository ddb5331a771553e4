package state

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestATableIsAnOrderedMapThatItsClonesDoNotFollow(t *testing.T) {
	same := func(seed uint64, got table[int], want map[string]int, from string) {
		keys := slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(key string) bool { return key < from })
		got.ascend(from, func(key, text string, value int) bool {
			if len(keys) == 0 || key != keys[0] || value != want[key] || text != strings.Repeat("x", value%5) {
				t.Fatalf("seed %d: %q is %q and %d, where %q are to come", seed, key, text, value, keys)
			}
			keys = keys[1:]
			return true
		})
		if len(keys) > 0 || got.size != len(want) {
			t.Fatalf("seed %d: it has %d of %d, and lacks %q", seed, got.size, len(want), keys)
		}
	}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		got := newTable[int]()
		want := map[string]int{}
		anyKey := func() string { return fmt.Sprint(random.IntN(300))[random.IntN(2):] }
		for round := range 8 {
			clone := got.clone()
			cloned := maps.Clone(want)
			for i := range 1000 {
				key := anyKey()
				had, has := want[key]
				if _, value, found := got.get(key); value != had || found != has {
					t.Fatalf("seed %d: %q is %d, %v; want %d, %v", seed, key, value, found, had, has)
				}
				if round%2 == 1 || random.IntN(9) == 0 {
					got.delete(key)
					delete(want, key)
				} else if was, replaced := got.put(key, strings.Repeat("x", i%5), i); was != had || replaced != has {
					t.Fatalf("seed %d: %q was %d, %v; want %d, %v", seed, key, was, replaced, had, has)
				} else {
					want[key] = i
				}
			}
			same(seed, got, want, anyKey())
			same(seed, clone, cloned, "")
		}
	}
}
