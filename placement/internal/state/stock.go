package state

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Stock is the size of a workspace and its snapshots, or of all of a namespace's, and that over time. It is kept
// here since a sandbox that sleeps has no node to meter it.
type Stock struct {
	_           struct{} `cbor:",toarray"`
	Bytes       int64
	ByteSeconds float64
	At          int64 // Unix milliseconds
}

// plus returns it at a later time, when it has changed by some bytes.
func (st Stock) plus(bytes int64, at time.Time) Stock {
	now := max(at.UnixMilli(), st.At)
	// The conversion keeps processors that fuse operations from rounding differently.
	return Stock{
		Bytes:       st.Bytes + bytes,
		ByteSeconds: st.ByteSeconds + float64(float64(st.Bytes)*float64(now-st.At)/1000),
		At:          now,
	}
}

func (s *State) resize(r *row, bytes int64, at time.Time) {
	if change := bytes - r.stock.Bytes; change != 0 {
		r.stock, s.Stocks[r.Namespace] = r.stock.plus(change, at), s.Stocks[r.Namespace].plus(change, at)
	}
}

func (r *row) savedBytes() (bytes int64) {
	for _, saved := range r.saved() {
		bytes += saved.Bytes
	}
	return bytes
}

func (s *State) checkStock(namespace, what string, bytes int64) error {
	if limit := s.Policies[namespace].MaxStoredMB; limit > 0 && s.Stocks[namespace].Bytes+bytes > limit<<20 {
		return sandbox.QuotaExceeded.Errorf(
			"with the %s, namespace %q would pass its quota of %d MiB; delete files or snapshots, or raise maxStoredMb",
			what,
			namespace,
			limit,
		)
	}
	return nil
}

// stock returns a sandbox's, or without a name its namespace's.
func (s *State) stock(key sandbox.Key, at time.Time) *Stock {
	if key.Name == "" {
		return new(s.Stocks[key.Namespace].plus(0, at))
	}
	if r := s.row(key); r != nil {
		return new(r.stock.plus(0, at))
	}
	return &Stock{}
}

// limitedStock is for an outcome, and is nil unless the namespace has a limit.
func (s *State) limitedStock(namespace string) *Stock {
	if s.Policies[namespace].MaxStoredMB == 0 {
		return nil
	}
	return new(s.Stocks[namespace])
}
