package disk

import (
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A sizedFS is a file system in memory that reports a chosen amount of free space.
type sizedFS struct {
	vfs.FS
	free int64
}

func (fs *sizedFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: uint64(fs.free)}, nil
}

func TestTheGuardKeepsTheReserveFree(t *testing.T) {
	guard := NewGuard(&sizedFS{vfs.NewMem(), Reserve + 1000}, "/")
	if err := guard.Admit(1000); err != nil {
		t.Errorf("a write that fits was refused: %v", err)
	}
	if err := guard.Admit(1001); !errors.Is(err, sandbox.DiskFull) {
		t.Errorf("a write into the reserve got %v", err)
	}
}

func TestTheBallastIsGivenUpOnAFullDiskAndTakenBackLater(t *testing.T) {
	fs := &sizedFS{FS: vfs.NewMem()}
	guard := NewGuard(fs, "/")
	for _, step := range []struct {
		free    int64
		ballast bool
	}{{4 * Reserve, true}, {Reserve, true}, {Reserve / 4, false}, {2 * Reserve, false}, {4 * Reserve, true}} {
		fs.free = step.free
		guard.Free()
		if _, err := fs.Stat("/ballast"); (err == nil) != step.ballast {
			t.Errorf("with %d MiB free, the ballast exists: %v", step.free>>20, err == nil)
		}
	}
}

func TestTheGuardNoticesAFullDiskSoonAfterSpaceWasAmple(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := &sizedFS{vfs.NewMem(), 2 * ampleSpace}
		guard := NewGuard(fs, "/")
		fs.free = 0
		if err := guard.Admit(1); err != nil {
			t.Errorf("a small write was checked although space was ample: %v", err)
		}
		time.Sleep(ampleFor)
		if err := guard.Admit(1); !errors.Is(err, sandbox.DiskFull) {
			t.Errorf("after %v a write got %v", ampleFor, err)
		}
	})
}

func TestAReplacedFileSurvivesAPowerCut(t *testing.T) {
	fs := vfs.NewCrashableMem()
	err := errors.Join(MkdirAll(fs, "/a/b"), Replace(fs, "/a/b/f", []byte("old")), Replace(fs, "/a/b/f", []byte("new")))
	if err != nil {
		t.Fatal(err)
	}
	f, err := fs.CrashClone(vfs.CrashCloneCfg{}).Open("/a/b/f")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if data, err := io.ReadAll(f); string(data) != "new" {
		t.Errorf("the file holds %q, %v", data, err)
	}
}

func TestADatabaseOfAnotherFormatIsRefused(t *testing.T) {
	fs := vfs.NewMem()
	open := func(version byte) error {
		db, err := OpenDB(fs, "/db", version, slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		return db.Close()
	}
	if err := errors.Join(open(2), open(2)); err != nil {
		t.Fatal(err)
	}
	if err := open(1); err == nil || !strings.Contains(err.Error(), "this build reads format 1") {
		t.Errorf("got %v", err)
	}
}
