package e2e

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// powerCuts writes, keeps only what was synced (and in some rounds part of the
// rest), starts a node on that, and returns the first loss that it finds.
func powerCuts(t *testing.T, rounds int, wrap func(vfs.FS) vfs.FS) error {
	var writers rig.Writers
	var mustSurvive []int64
	disk := vfs.NewCrashableMem()
	cfg := config(t.TempDir())
	for round := 0; ; round++ {
		cfg.FS = wrap(disk)
		a, n := begin(t, cfg)
		if err := rig.Check(a, mustSurvive); err != nil || round == rounds {
			return err
		}
		target := writers.Total.Load() + 12 + int64(round)
		stop := writers.Start(a)
		rig.Eventually(t, "writes", func() bool { return writers.Total.Load() > target })
		mustSurvive = writers.Acknowledged()
		disk = disk.CrashClone(
			vfs.CrashCloneCfg{UnsyncedDataPercent: round % 2 * 50, RNG: rand.New(rand.NewPCG(uint64(round), 0))},
		)
		stop()
		writers.Forget(mustSurvive)
		n.Close()
	}
}

func TestAPowerCutLosesNoAcknowledgedWrite(t *testing.T) {
	if err := powerCuts(t, 6, func(fs vfs.FS) vfs.FS { return fs }); err != nil {
		t.Fatal(err)
	}
}

func TestThePowerCutTestFailsWithoutEachSync(t *testing.T) {
	for _, dir := range []string{"/chunks/packs/", "/chunks/index/", "/raft/log/"} {
		if powerCuts(t, 1, func(fs vfs.FS) vfs.FS { return neverSyncs{fs, dir} }) == nil {
			t.Errorf("nothing was lost although %s was never synced", dir)
		}
	}
}

func TestARelaxedWriteBecomesDurableUnasked(t *testing.T) {
	disk := vfs.NewCrashableMem()
	cfg := config(t.TempDir())
	cfg.FS = disk
	a, _ := launch(t, cfg)
	a.Do(201, "PUT S/a", `{"durability": "relaxed"}`)
	a.Do(204, "PUT S/a/files?path=f", "kept")
	rig.Eventually(t, "the write and its audit event to survive a power cut", func() bool {
		cfg.FS = disk.CrashClone(vfs.CrashCloneCfg{})
		after, n := launch(t, cfg)
		defer n.Close()
		return after.Try("GET S/a/files?path=f", "").Body == "kept" &&
			after.Try("GET /v1/audit", "").Get("events.0.action") == "file.write"
	})
}

// neverSyncs ignores syncs of the packs and write-ahead logs in one directory.
type neverSyncs struct {
	vfs.FS
	dir string
}

func (fs neverSyncs) wrap(name string, f vfs.File, err error) (vfs.File, error) {
	if err == nil && strings.Contains(name, fs.dir) &&
		(strings.HasSuffix(name, ".pack") || strings.HasSuffix(name, ".log")) {
		f = unsynced{f}
	}
	return f, err
}

func (fs neverSyncs) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.Create(name, c)
	return fs.wrap(name, f, err)
}

func (fs neverSyncs) OpenReadWrite(name string, c vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	f, err := fs.FS.OpenReadWrite(name, c, opts...)
	return fs.wrap(name, f, err)
}

type unsynced struct{ vfs.File }

func (unsynced) Sync() error     { return nil }
func (unsynced) SyncData() error { return nil }
