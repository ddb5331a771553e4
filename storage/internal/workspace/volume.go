package workspace

import (
	"errors"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

const (
	// bytesPerEntry gives a disk as many names as ext4 would have inodes.
	bytesPerEntry = 8192
	// maxUnchecked is how many bytes a guest may send unchecked after it was last given credit. An honest guest stays
	// below it, even though a byte can count twice here, as dirty data and as growth, and a merged write can dirty two
	// blocks.
	maxUnchecked = 4 * volume.MaxCredit
	// maxListing is about the size of one answer to List.
	maxListing = 256 << 10
)

// A guestVolume serves a workspace, and the system around it, to a guest.
type guestVolume struct {
	w       *Workspace
	changed func(sandbox.Change)
	// allowance is what is left of maxUnchecked. The workspace's mutex guards it.
	allowance int64
}

func (w *Workspace) Volume(diskBytes int64, changed func(sandbox.Change)) volume.Volume {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.diskBytes = diskBytes
	return &guestVolume{w: w, changed: changed, allowance: maxUnchecked}
}

func (v *guestVolume) List(dir, after string) (entries []volume.Entry, more bool, _ error) {
	err := v.w.read(func(t *txn) error {
		_, e, err := t.locate(dir)
		if err != nil {
			return err
		}
		if e == nil || e.Kind != tree.Dir {
			return badOp("listed %.200q, which is not a directory", dir)
		}
		listed := *e
		if dir == "" {
			workspace := t.Workspace
			workspace.Xattrs = string(volume.Xattrs(workspace.Xattrs).With(volume.Opaque, "y"))
			if listed, err = listed.With(t.c, volume.Workspace, &workspace); err != nil {
				return err
			}
		}
		size := 0
		for child, err := range listed.Children(t.c, after) {
			if err == nil {
				child, err = t.follow(child)
			}
			more = size > maxListing
			if more || err != nil {
				return err
			}
			entry := volume.Entry{Name: child.Name, Attr: attrOf(child), Inode: child.Inode, Links: child.Links}
			entries = append(entries, entry)
			size += 80 + len(child.Name) + len(child.Target) + len(child.Xattrs)
		}
		return nil
	})
	return entries, more, err
}

func attrOf(e *tree.Entry) volume.Attr {
	attr := volume.Attr{
		Mode: e.Mode, UID: e.UID, GID: e.GID, Size: e.Size, ModTime: e.ModTime,
		Device: e.Device, Target: e.Target, Xattrs: volume.Xattrs(e.Xattrs),
	}
	switch e.Kind {
	case tree.File:
		attr.Mode |= volume.TypeFile
	case tree.Symlink:
		attr.Mode |= volume.TypeSymlink
	case tree.Dir:
		attr.Mode |= volume.TypeDir
		attr.Size = 0
	}
	return attr
}

func (v *guestVolume) Read(file volume.File, offset int64, size int) (data []byte, _ error) {
	if offset < 0 || size < 0 || size > volume.MaxData {
		return nil, badOp("asked for %d bytes at %d", size, offset)
	}
	err := v.w.read(func(t *txn) error {
		_, e, err := t.locateFile(file)
		if err != nil {
			return err
		}
		if e.Kind != tree.File {
			return badOp("read %.200q, which is not a file", file.Path)
		}
		data = make([]byte, min(int64(size), max(e.Size-offset, 0)))
		_, err = e.ReadAt(cachedBlocks{t.c}, data, offset)
		return err
	})
	return data, err
}

func (v *guestVolume) Apply(ops []volume.Op, checked bool) (space volume.Space, _ error) {
	w := v.w
	err := w.read(func(t *txn) error {
		was := t.Root
		t.checked = checked
		if checked && len(ops) > 1 {
			return badOp("sent %d ops to be checked at once", len(ops))
		}
		for _, op := range ops {
			if err := t.apply(op); err != nil {
				return err
			}
			if t.dirtied > v.allowance && !checked {
				return errOverdrawn
			}
		}
		cost := t.dirtied + max(footprint(t.Root)-footprint(was), 0)
		if err := v.admit(t, was, cost); err != nil {
			return err
		}
		changes := slices.Compact(t.changes)
		if t.Root != was {
			t.silent = true
			if err := w.keep(t); err != nil {
				return err
			}
		}
		for _, change := range changes {
			v.changed(change)
		}
		space = v.space(t)
		return nil
	})
	return space, err
}

// diskUsage is what a guest's disk would hold.
func diskUsage(r tree.Root) Quota {
	return Quota{
		Bytes:   r.Workspace.Size + r.System.Size + r.Linked.Size + r.LinkedOutside.Size + r.Unlinked.Size,
		Entries: r.Workspace.Count + r.System.Count + r.Unlinked.Count,
	}
}

// footprint is diskUsage in units of credit.
func footprint(r tree.Root) int64 {
	used := diskUsage(r)
	return used.Bytes + used.Entries*volume.EntryCost
}

// disk returns the limits of the guest's disk. The caller must hold w.mu.
func (w *Workspace) disk() Quota { return Quota{w.diskBytes, w.diskBytes / bytesPerEntry} }

// admit decides whether the result of some ops may be kept.
func (v *guestVolume) admit(t *txn, was tree.Root, cost int64) error {
	if !t.checked {
		v.allowance -= cost
		if v.allowance < 0 {
			return errOverdrawn
		}
		return nil
	}
	switch {
	case v.w.disk().check(diskUsage(was), diskUsage(t.Root)) != nil:
		return volume.DiskFull
	case v.w.opts.Quota().check(usage(was), usage(t.Root)) != nil:
		return volume.OverQuota
	case cost == 0:
		return nil
	}
	// A file that grows without data takes no room, so the cost is capped at one operation's data.
	err := t.c.Admit(min(cost, volume.MaxData))
	if errors.Is(err, sandbox.DiskFull) {
		return volume.NodeFull
	}
	if errors.Is(err, sandbox.QuotaExceeded) {
		// A temporary tree has reached its limit.
		return volume.DiskFull
	}
	return err
}

// space reports the guest's free space, and gives it as much credit as it can use without passing any limit.
func (v *guestVolume) space(t *txn) volume.Space {
	disk := v.w.disk()
	onDisk := diskUsage(t.Root)
	quota := v.w.opts.Quota()
	inWorkspace := usage(t.Root)
	space := volume.Space{
		Bytes: disk.Bytes, FreeBytes: max(disk.Bytes-onDisk.Bytes, 0),
		Entries: disk.Entries, FreeEntries: max(disk.Entries-onDisk.Entries, 0),
	}
	entries := min(space.FreeEntries, quota.Entries-inWorkspace.Entries, volume.MaxCredit)
	credit := min(space.FreeBytes, quota.Bytes-inWorkspace.Bytes, entries*volume.EntryCost, volume.MaxCredit)
	if credit > 0 && t.c.Admit(credit) == nil {
		space.Credit = credit
		v.allowance = maxUnchecked
	}
	return space
}

var errOverdrawn = badOp("wrote more than it had been allowed")

func badOp(format string, args ...any) error {
	return sandbox.GuestFailed.Errorf("its file system "+format, args...)
}
