// Package disk opens a node's databases and keeps its disk from filling.
//
// Everything that a node stores goes through a vfs.FS, so that tests can cut the
// power.
package disk

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// OpenDB opens or creates a Pebble database that holds the given version of a
// format, and refuses any other version.
func OpenDB(fs vfs.FS, dir string, version byte, log *slog.Logger) (*pebble.DB, error) {
	if err := MkdirAll(fs, dir); err != nil {
		return nil, err
	}
	options := &pebble.Options{
		FS:     fs,
		Logger: logger{log},
		// With a smaller cache, looking up chunks takes a tenth of a busy node's processor time.
		CacheSize: 32 << 20,
		// The version is explicit, so that upgrading the library does not change the files.
		FormatMajorVersion: pebble.FormatVirtualSSTables,
	}
	// Most lookups are for chunks that do not exist yet, which a Bloom filter answers. Lower levels inherit the filter.
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	// The default scheduler wakes ten times a second to see whether its limit on concurrent compactions has risen. Our
	// limit is always one.
	options.Experimental.CompactionScheduler = pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()
	db, err := pebble.Open(dir, options)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	key := []byte("\x00version")
	found, err := Get(db, key)
	switch {
	case err != nil:
	case found == nil:
		err = db.Set(key, []byte{version}, pebble.Sync)
	case len(found) != 1 || found[0] != version:
		err = fmt.Errorf(
			"it has format %d and this build reads format %d; use the build of sandbar that wrote it, "+
				"or a later release",
			found,
			version,
		)
	}
	if err != nil {
		db.Close()
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	return db, nil
}

// Get returns a copy of a key's value, or nil if it has none.
func Get(db *pebble.DB, key []byte) ([]byte, error) {
	value, closer, err := db.Get(key)
	if err == pebble.ErrNotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer closer.Close()
	return append([]byte{}, value...), nil
}

// MkdirAll makes a directory that survives a power cut.
func MkdirAll(fs vfs.FS, dir string) error {
	if _, err := fs.Stat(dir); err == nil {
		return nil
	}
	parent := fs.PathDir(dir)
	if parent != dir {
		if err := MkdirAll(fs, parent); err != nil {
			return err
		}
	}
	if err := fs.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return SyncDir(fs, parent)
}

// SyncDir makes the names in a directory durable.
func SyncDir(fs vfs.FS, dir string) error {
	d, err := fs.OpenDir(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	return d.Sync()
}

type logger struct{ *slog.Logger }

func (l logger) Infof(format string, args ...any)  { l.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) { l.Error(fmt.Sprintf(format, args...)) }

// Fatalf ends the process: Pebble cannot go on after its log has failed.
func (l logger) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	os.Exit(1)
}

// Replace writes a small file atomically. After a power cut, the file has either its old content or its new content.
func Replace(fs vfs.FS, path string, data []byte) error {
	f, err := fs.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := cmp.Or(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return cmp.Or(fs.Rename(path+".new", path), SyncDir(fs, fs.PathDir(path)))
}
