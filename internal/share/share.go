// Package share divides a node's resources among namespaces.
//
// One rule serves every resource: a namespace may hold up to four times what is still free. A namespace that is alone
// can therefore use four fifths, and the next namespace can use four fifths of the rest. When a resource runs short,
// the namespace that holds the most is refused first, and a namespace that holds little is refused last.
package share

import (
	"maps"
	"sync"
)

const timesFree = 4

// Allows reports whether a namespace may hold the amount held, given that the amount free would remain.
func Allows(held, free int64) bool { return free >= 0 && (held+timesFree-1)/timesFree <= free }

// A Usage is how much of a resource each namespace holds.
type Usage map[string]int64

// Add changes what a namespace holds, and forgets a namespace that then holds nothing.
func (u Usage) Add(namespace string, change int64) {
	u[namespace] += change
	if u[namespace] == 0 {
		delete(u, namespace)
	}
}

// Total returns what all namespaces hold together.
func (u Usage) Total() (total int64) {
	for _, held := range u {
		total += held
	}
	return total
}

// Largest returns the namespace that holds the most, or "" if none holds any.
func (u Usage) Largest() (largest string) {
	var most int64
	for namespace, held := range u {
		if held > most || held == most && namespace < largest {
			largest, most = namespace, held
		}
	}
	return largest
}

// A Ledger is a Usage that many goroutines change. Its zero value is empty.
type Ledger struct {
	mu    sync.Mutex
	usage Usage
	total int64
}

// Add changes what a namespace holds, and returns the namespace's new amount and the new total.
func (l *Ledger) Add(namespace string, change int64) (held, total int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.usage == nil {
		l.usage = Usage{}
	}
	l.usage.Add(namespace, change)
	l.total += change
	return l.usage[namespace], l.total
}

// Held returns what a namespace holds, and the total.
func (l *Ledger) Held(namespace string) (held, total int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.usage[namespace], l.total
}

// Usage returns a copy of the ledger's amounts.
func (l *Ledger) Usage() Usage {
	l.mu.Lock()
	defer l.mu.Unlock()
	copied := Usage{}
	maps.Copy(copied, l.usage)
	return copied
}
