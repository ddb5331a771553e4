package storage

import (
	"context"
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
)

const mib = 1 << 20

// A sizedFS is a file system in memory on which users may still write a chosen number of bytes.
type sizedFS struct {
	vfs.FS
	free int64
}

func (f *sizedFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: uint64(f.free + disk.Reserve)}, nil
}

// namespaceByLetter is a Cluster in which a store's namespace is the first letter of the store's name.
type namespaceByLetter struct{ Cluster }

func (namespaceByLetter) NamespacesOf(_ context.Context, stores []string) (map[string]string, error) {
	found := map[string]string{}
	for _, store := range stores {
		found[store] = store[:1]
	}
	return found, nil
}

// afterCensus returns a Storage that has 100 MiB free, and has just counted stores of the given sizes.
func afterCensus(t *testing.T, sizes map[string]int64, logs share.Usage) (*Storage, *sizedFS) {
	files := &sizedFS{vfs.NewMem(), 100 * mib}
	s := &Storage{cfg: Config{Guard: disk.NewGuard(files, "/"), Cluster: namespaceByLetter{}}}
	s.CountLogs(func() share.Usage { return logs })
	c := &census{free: files.free}
	s.fillCensus(t.Context(), c, sizes)
	s.shares.last.Store(c)
	return s, files
}

func TestOnlyTheNamespaceWithItsShareOfTheDiskIsRefused(t *testing.T) {
	s, _ := afterCensus(t, map[string]int64{"a1": 250 * mib, "a2": 250 * mib, "b1": 10 * mib}, nil)
	if err := s.admit("a", mib); !errors.Is(err, sandbox.DiskFull) {
		t.Errorf("the large namespace got %v", err)
	}
	if err := s.admit("b", 50*mib); err != nil {
		t.Errorf("the small namespace got %v", err)
	}
	if !s.admitReplica("a", mib) {
		t.Error("a replica's chunk was refused below twice the share")
	}
}

func TestWritesSinceTheCensusCountOnlyAsFarAsTheyTookSpace(t *testing.T) {
	s, files := afterCensus(t, map[string]int64{}, nil)
	s.countWrite("a", 1000*mib)
	if err := s.admit("a", mib); err != nil {
		t.Errorf("after writes that were all deduplicated: %v", err)
	}
	files.free = 15 * mib
	if err := s.admit("a", mib); !errors.Is(err, sandbox.DiskFull) {
		t.Errorf("after writes that took 85 of 100 MiB: %v", err)
	}
}

func TestAuditEventsAreRefusedOnlyIfTheLogIsPartOfTheProblem(t *testing.T) {
	sizes := map[string]int64{"a1": 500 * mib, "b1": 400 * mib, localStore: 100 * mib}
	s, _ := afterCensus(t, sizes, share.Usage{"b": 700 * mib})
	if err := s.AdmitEvent("a"); err != nil {
		t.Errorf("a namespace with only files got %v", err)
	}
	if err := s.AdmitEvent("b"); !errors.Is(err, sandbox.DiskFull) {
		t.Errorf("a namespace with a large log got %v", err)
	}
}
