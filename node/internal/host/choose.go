package host

import (
	"slices"

	"github.com/sandbar-edge/sandbar/internal/share"
)

// A memoryUser is an awake sandbox, with the bytes of memory that it held at one moment.
type memoryUser struct {
	observed
	namespace       string
	inVM, inIsolate int64
}

func (a memoryUser) memory() int64 { return a.inVM + a.inIsolate }

// chooseToSleep takes idle sandboxes of the namespaces that hold the most, until their memory adds up to excess.
// If none is idle, and other namespaces need memory too, it takes a busy VM of the namespace that holds most.
func chooseToSleep(all []memoryUser, usage share.Usage, excess int64) (chosen []memoryUser) {
	largest := usage.Largest()
	threshold := heavyThreshold(usage)
	heavy := slices.DeleteFunc(slices.Clone(all), func(a memoryUser) bool { return usage[a.namespace] < threshold })
	for _, a := range heavy {
		if a.idle && excess > 0 {
			chosen = append(chosen, a)
			excess -= a.memory()
		}
	}
	if len(chosen) > 0 || excess <= 0 || len(usage) < 2 {
		return chosen
	}
	// A VM that holds little is not the cause, and its sleep would only be followed by another's.
	isCause := func(a memoryUser) bool { return a.namespace == largest && a.inVM >= leastToStop }
	if i := slices.IndexFunc(heavy, isCause); i >= 0 {
		return heavy[i : i+1]
	}
	return nil
}
