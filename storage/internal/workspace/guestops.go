package workspace

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// This file applies a guest's file operations. An honest guest has already checked each operation as a kernel would, so
// an operation that makes no sense is an error that ends the guest.

// maxFileSize is larger than the largest disk, and small enough that sums of sizes cannot overflow.
const maxFileSize = 1 << 40

// A location is a path below one of a Root's directories. Without names, it is that directory itself.
type location struct {
	top   *tree.Entry
	names []string
}

// areaOf returns inWorkspace or inSystem for a path of the volume.
func areaOf(path string) int {
	if _, inside := volume.InWorkspace(path); inside {
		return inWorkspace
	}
	return inSystem
}

// locate finds a path of the volume, whose parent must exist. The entry is nil if nothing is there.
func (t *txn) locate(path string) (location, *tree.Entry, error) {
	at := location{top: &t.System}
	rest := path
	if inside, ok := volume.InWorkspace(path); ok {
		at.top = &t.Workspace
		rest = inside
	}
	if rest != "" {
		at.names = strings.Split(rest, "/")
	}
	if strings.Count(path, "/") >= volume.MaxDepth || slices.ContainsFunc(at.names, malformedName) {
		return at, nil, badOp("sent the malformed path %.200q", path)
	}
	e := new(*at.top)
	// An empty System has no Kind yet.
	e.Kind = tree.Dir
	for _, name := range at.names {
		if e == nil || e.Kind != tree.Dir {
			return at, nil, badOp("sent %.200q, which is not in a directory", path)
		}
		var err error
		if e, err = e.Lookup(t.c, name); err != nil {
			return at, nil, err
		}
	}
	return at, e, nil
}

// locateName is locate for a name that is to be made, moved or removed.
func (t *txn) locateName(path string) (location, *tree.Entry, error) {
	at, e, err := t.locate(path)
	if err == nil && len(at.names) == 0 {
		err = volume.Fixed
	}
	return at, e, err
}

// locateFile finds a file, which must exist.
func (t *txn) locateFile(file volume.File) (at location, e *tree.Entry, err error) {
	if file.Inode == 0 {
		at, e, err = t.locate(file.Path)
	} else {
		at.names = []string{inodeName(file.Inode)}
		e, at.top, err = t.linked(file.Inode)
		if e == nil && err == nil {
			at.top = &t.Unlinked
			e, err = t.Unlinked.Lookup(t.c, at.names[0])
		}
	}
	if err == nil && (e == nil || e.Kind == tree.Link) {
		err = badOp("used %.200q, which is not a file that it has", file.Path)
	}
	return at, e, err
}

// graft puts e at a location, or removes what is there if e is nil. The parent directory gets modTime, unless modTime
// is 0.
func (t *txn) graft(at location, e *tree.Entry, modTime int64) (err error) {
	t.unsaved += entryCost
	at.top.Kind = tree.Dir
	*at.top, err = at.top.Graft(t.c, at.names, e, modTime)
	return err
}

// noteGuest records a guest's change for watchers, if the path is in the workspace.
func (t *txn) noteGuest(path string, was, is *tree.Entry) {
	if rest, inside := volume.InWorkspace(path); inside {
		t.note(sandbox.Absolute("./"+rest), was, is)
	}
}

func (t *txn) apply(op volume.Op) error {
	switch op.Kind {
	case volume.Create:
		return t.create(op)
	case volume.Update:
		return t.updateFile(op)
	case volume.Link:
		return t.link(op)
	case volume.Remove:
		return t.remove(op)
	case volume.Rename, volume.Exchange:
		return t.rename(op)
	case volume.Name:
		return t.name(op)
	case volume.Forget:
		return t.setInode(&t.Unlinked, op.File.Inode, nil)
	case volume.Sync:
		return nil
	}
	return badOp("sent an operation of the unknown kind %d", op.Kind)
}

// kindOf returns 0 for a type that Linux does not have.
func kindOf(attr volume.Attr) tree.Kind {
	switch attr.Type() {
	case volume.TypeFile:
		return tree.File
	case volume.TypeDir:
		return tree.Dir
	case volume.TypeSymlink:
		return tree.Symlink
	case volume.TypeChar, volume.TypeBlock, volume.TypePipe, volume.TypeSocket:
		return tree.Special
	}
	return 0
}

// applyWrite returns e with an operation's data and attributes applied.
func (t *txn) applyWrite(e tree.Entry, op volume.Op) (_ *tree.Entry, err error) {
	attr := op.Attr
	switch {
	case e.Kind == 0 || kindOf(attr) != e.Kind || len(attr.Xattrs) > volume.MaxXattrs:
		return nil, badOp("sent malformed attributes for %.200q", op.File.Path)
	case attr.Size < 0 || op.Offset < 0 || len(op.Data) > volume.MaxData:
		return nil, badOp("sent a malformed write to %.200q", op.File.Path)
	case attr.Size > maxFileSize || op.Offset > maxFileSize:
		return nil, volume.DiskFull
	}
	e.Mode = attr.Mode & 0o7777
	e.UID = attr.UID
	e.GID = attr.GID
	e.ModTime = attr.ModTime
	e.Xattrs = string(attr.Xattrs)
	switch e.Kind {
	case tree.Special:
		e.Mode = e.Mode | attr.Type()
		e.Device = attr.Device
	case tree.File:
		held := e.Unsaved()
		if e, err = e.WriteAt(cachedBlocks{t.c}, op.Data, op.Offset); err != nil {
			return nil, err
		}
		t.unsaved += e.Unsaved() - held
		t.dirtied += int64(max(e.Unsaved()-held, len(op.Data)))
		if attr.Size < e.Size {
			// Shrinking the file stores its last block again.
			t.dirtied += min(attr.Size, tree.BlockSize)
		}
		e, err = e.Truncate(t.c, attr.Size)
	}
	return &e, err
}

func (t *txn) create(op volume.Op) error {
	fresh := tree.Entry{Kind: kindOf(op.Attr)}
	if target := op.Attr.Target; fresh.Kind == tree.Symlink {
		if target == "" || len(target) > volume.MaxTarget || strings.ContainsRune(target, 0) {
			return badOp("sent a malformed target for %.200q", op.File.Path)
		}
		fresh.Target = target
		fresh.Size = int64(len(target))
	}
	e, err := t.applyWrite(fresh, op)
	if err != nil {
		return err
	}
	if op.File.Inode != 0 && e.Kind == tree.File {
		return t.setInode(&t.Unlinked, op.File.Inode, e)
	}
	if err := t.add(op.File.Path, e, op.Time); err != nil {
		return err
	}
	if e.Kind == tree.File && e.Size > 0 {
		t.noteGuest(op.File.Path, e, e)
	}
	return nil
}

// add creates a name. The path must be free, or hold a whiteout.
func (t *txn) add(path string, e *tree.Entry, modTime int64) error {
	at, was, err := t.locateName(path)
	if err == nil {
		was, err = t.follow(was)
	}
	if err != nil {
		return err
	}
	if was != nil && !attrOf(was).IsWhiteout() {
		return badOp("made %.200q, which exists", path)
	}
	t.noteGuest(path, nil, e)
	return cmp.Or(t.release(was, areaOf(path), 0), t.graft(at, e, modTime))
}

func (t *txn) name(op volume.Op) error {
	e, err := t.Unlinked.Lookup(t.c, inodeName(op.File.Inode))
	if e == nil {
		return cmp.Or(err, badOp("named a file that it does not have"))
	}
	return cmp.Or(t.setInode(&t.Unlinked, op.File.Inode, nil), t.add(op.To, e, op.Time))
}

// leftBehind returns what an operation leaves at the name that it removes: a whiteout that hides the image's file, or
// nil.
func leftBehind(op volume.Op) *tree.Entry {
	if !op.Hide {
		return nil
	}
	return &tree.Entry{Kind: tree.Special, Mode: volume.TypeChar, ModTime: op.Time}
}

func (t *txn) updateFile(op volume.Op) error {
	at, was, err := t.locateFile(op.File)
	if err != nil {
		return err
	}
	e, err := t.applyWrite(*was, op)
	if err != nil {
		return err
	}
	t.noteGuest(op.File.Path, was, e)
	return t.graft(at, e, 0)
}

func (t *txn) link(op volume.Op) error {
	inode := op.File.Inode
	name := &tree.Entry{Kind: tree.Link, Extra: tree.Extra{Inode: inode}}
	known, _, err := t.linked(inode)
	if known == nil && err == nil {
		err = t.moveToInodeTable(op.File.Path, name)
	} else if _, e, _ := t.locate(op.File.Path); op.File.Path != "" && e != nil && e.Inode != inode {
		err = badOp("gave %.200q the number of another file", op.File.Path)
	}
	if err == nil {
		_, err = t.addLinks(inode, 1, areaOf(op.To))
	}
	if err != nil {
		return err
	}
	return t.add(op.To, name, op.Time)
}

// moveToInodeTable prepares a file for its second name. It moves the file into the table of linked files, and puts the
// Link name in its place.
func (t *txn) moveToInodeTable(path string, name *tree.Entry) error {
	at, e, err := t.locateFile(volume.File{Path: path})
	if err != nil {
		return err
	}
	if e.Kind == tree.Dir || name.Inode == 0 {
		return badOp("linked %.200q, which cannot be linked", path)
	}
	file := *e
	file.Links, file.Inside = 1, uint32(areaOf(path))
	return cmp.Or(t.setInode(&t.Linked, name.Inode, &file), t.graft(at, name, 0))
}

func (t *txn) remove(op volume.Op) error {
	at, was, err := t.locateName(op.File.Path)
	if err != nil {
		return err
	}
	if was == nil && !op.Hide {
		return badOp("removed %.200q, which does not exist", op.File.Path)
	}
	t.noteGuest(op.File.Path, was, nil)
	return cmp.Or(t.release(was, areaOf(op.File.Path), op.Keep), t.graft(at, leftBehind(op), op.Time))
}

func (t *txn) rename(op volume.Op) error {
	fromPath := op.File.Path
	toPath := op.To
	from, moved, err := t.locateName(fromPath)
	if err != nil {
		return err
	}
	to, displaced, err := t.locateName(toPath)
	if err != nil {
		return err
	}
	nested := sandbox.Below(fromPath, toPath) || sandbox.Below(toPath, fromPath)
	if moved == nil || nested || op.Kind == volume.Exchange && displaced == nil {
		return badOp("moved %.200q to %.200q, which cannot be done", fromPath, toPath)
	}
	behind := leftBehind(op)
	if op.Kind == volume.Exchange {
		behind, err = displaced, t.move(displaced, toPath, fromPath)
	} else {
		err = t.release(displaced, areaOf(toPath), op.Keep)
	}
	if err := cmp.Or(err, t.move(moved, fromPath, toPath)); err != nil {
		return err
	}
	t.noteGuest(fromPath, moved, behind)
	t.noteGuest(toPath, displaced, moved)
	return cmp.Or(t.graft(from, behind, op.Time), t.graft(to, moved, op.Time))
}

// move checks that an entry can go from one path to another, and counts the names that enter or leave the workspace.
func (t *txn) move(e *tree.Entry, from, to string) error {
	if err := t.mayMove(e, from, to); err != nil {
		return err
	}
	return t.addLinksBelow(e, 0, areaOf(to)-areaOf(from))
}

// mayMove refuses to move a directory too deep, or into the workspace while part of its content is in the image.
func (t *txn) mayMove(e *tree.Entry, from, to string) error {
	if e.Kind != tree.Dir {
		return nil
	}
	if !t.checked {
		// Checked operations come one at a time, so that one call walks at most one directory.
		return badOp("moved the directory %.200q unchecked", from)
	}
	if depth := strings.Count(to, "/") + 1; depth > strings.Count(from, "/")+1 {
		err := t.checkDepth(e, volume.MaxDepth-depth)
		if errors.Is(err, sandbox.InvalidPath) {
			return volume.TooDeep
		}
		if err != nil {
			return err
		}
	}
	if areaOf(from) == inWorkspace || areaOf(to) == inSystem || strings.HasPrefix(from, volume.IncomingPrefix) {
		return nil
	}
	return t.checkNotInImage(e)
}

// checkNotInImage refuses a directory if it, or a directory below it, has content in the guest's read-only image.
func (t *txn) checkNotInImage(dir *tree.Entry) error {
	if _, redirected := volume.Xattrs(dir.Xattrs).Get(volume.Redirect); redirected {
		return volume.InImage
	}
	for e, err := range dir.Children(t.c, "") {
		if err == nil && e.Kind == tree.Dir {
			err = t.checkNotInImage(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
