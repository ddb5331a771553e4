package state

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// StorageUsage is how much a sandbox or a namespace stores, in workspaces and snapshots, and the integral of that size
// over time. The state machine keeps it because a sleeping sandbox has no node that could meter it.
type StorageUsage struct {
	_           struct{} `cbor:",toarray"`
	Bytes       int64
	ByteSeconds float64
	At          int64 // Unix milliseconds
}

// plus returns the usage at a later time, at which the size changes by the given number of bytes.
func (st StorageUsage) plus(bytes int64, at time.Time) StorageUsage {
	now := max(at.UnixMilli(), st.At)
	// The outer float64 conversion forbids a fused multiply-add, which would make some voters round differently.
	return StorageUsage{
		Bytes:       st.Bytes + bytes,
		ByteSeconds: st.ByteSeconds + float64(float64(st.Bytes)*float64(now-st.At)/1000),
		At:          now,
	}
}

func (s *State) resize(r *row, bytes int64, at time.Time) {
	if change := bytes - r.usage.Bytes; change != 0 {
		r.usage, s.StorageUsage[r.Namespace] = r.usage.plus(change, at), s.StorageUsage[r.Namespace].plus(change, at)
	}
}

func (r *row) savedBytes() (bytes int64) {
	for _, saved := range r.saved() {
		bytes += saved.Bytes
	}
	return bytes
}

func (s *State) checkStorageLimit(namespace, what string, bytes int64) error {
	if limit := s.Policies[namespace].MaxStoredMB; limit > 0 && s.StorageUsage[namespace].Bytes+bytes > limit<<20 {
		return sandbox.QuotaExceeded.Errorf(
			"with the %s, namespace %q would pass its quota of %d MiB; delete files or snapshots, or raise maxStoredMb",
			what,
			namespace,
			limit,
		)
	}
	return nil
}

// usageOf returns what a sandbox stores. If the key has no name, it returns what the namespace stores.
func (s *State) usageOf(key sandbox.Key, at time.Time) *StorageUsage {
	if key.Name == "" {
		return new(s.StorageUsage[key.Namespace].plus(0, at))
	}
	if r := s.row(key); r != nil {
		return new(r.usage.plus(0, at))
	}
	return &StorageUsage{}
}

// usageIfLimited returns a namespace's usage for an Outcome, or nil if the namespace has no storage limit.
func (s *State) usageIfLimited(namespace string) *StorageUsage {
	if s.Policies[namespace].MaxStoredMB == 0 {
		return nil
	}
	return new(s.StorageUsage[namespace])
}
