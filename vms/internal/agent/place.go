package agent

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

const (
	// maxOverwritten is the size past which a file is renamed into place, which copies nothing.
	maxOverwritten = 16 << 20
	// replacedDir has, under gVisor, the files that an upload has replaced while a process held them.
	// They keep a name, because gVisor cannot save a process that holds a deleted file.
	replacedDir = layout.Own + "/replaced"
)

// A placer moves what the node has staged into place, with the system calls that watchers expect.
type placer struct {
	kernel bool
	// openFiles and watchers read /proc once, on first use.
	openFiles func() []openFile
	watchers  func() []string
}

func (a *agent) place(p channel.PlaceRequest) error {
	defer os.RemoveAll(p.Staged)
	if !a.kernel {
		removeReplaced()
	}
	if _, err := makeDirs(path.Dir(p.To), 0o755); err != nil {
		return withErrorCode(err)
	}
	return withErrorCode(placer{a.kernel, sync.OnceValue(openFiles), sync.OnceValue(watchers)}.merge(p.Staged, p.To))
}

func (p placer) merge(from, to string) error {
	var staged, old unix.Stat_t
	if err := unix.Lstat(from, &staged); err != nil {
		return withPath(from, err)
	}
	if unix.Lstat(to, &old) != nil {
		return move(from, to)
	}
	if typeOf(&staged) == sandbox.TypeDir && !sandbox.Below(sandbox.Root, to) {
		unix.Stat(to, &old) // in the system, a link such as /bin stands for its directory
	}
	switch is, was := typeOf(&staged), typeOf(&old); {
	case is == sandbox.TypeDir && was == sandbox.TypeDir:
		entries, err := os.ReadDir(from)
		for i := 0; i < len(entries) && err == nil; i++ {
			err = p.merge(from+"/"+entries[i].Name(), to+"/"+entries[i].Name())
		}
		return err
	case was == sandbox.TypeDir:
		return withPath(to, unix.EISDIR)
	case is == sandbox.TypeFile && was == sandbox.TypeFile && p.keepsInode(to, &staged, &old):
		if err := overwrite(from, to, &staged); !errors.Is(err, unix.ETXTBSY) {
			return err
		}
	}
	if !p.kernel && slices.ContainsFunc(p.openFiles(), func(h openFile) bool { return h.path == to }) {
		os.MkdirAll(replacedDir, 0o700)
		unix.Rename(to, replacedDir+"/"+rand.Text()) // if that fails, the file is replaced all the same
	} else if typeOf(&staged) == sandbox.TypeDir {
		unix.Unlink(to)
	}
	return move(from, to)
}

// keepsInode reports whether a file must be written over, so that its other names, and programs that watch it
// or write to it, see the change. Otherwise it is replaced, and nobody can find half of each version. A program
// that is reading or running it, such as a shell in the middle of a script, must go on with the old content.
func (p placer) keepsInode(name string, staged, old *unix.Stat_t) bool {
	if old.Nlink > 1 || inMemory(name) || old.Dev != staged.Dev {
		return true
	}
	if staged.Size > maxOverwritten || !hasProcesses() {
		return false
	}
	written := false
	for _, h := range p.openFiles() {
		if h.path == name && !h.writes() {
			return false
		}
		written = written || h.path == name
	}
	return written || p.isWatched(old.Ino)
}

// isWatched reports whether a program has an inotify watch on a file itself. gVisor does not tell which files are
// watched, so there any watch counts.
func (p placer) isWatched(inode uint64) bool {
	watchers := p.watchers()
	if !p.kernel {
		return len(watchers) > 0
	}
	mention := fmt.Sprintf(" ino:%x ", inode)
	return slices.ContainsFunc(watchers, func(info string) bool { return strings.Contains(info, mention) })
}

// overwrite copies one file over another in place. It truncates last, so that no reader finds the file empty.
func overwrite(from, to string, staged *unix.Stat_t) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer target.Close()
	var old unix.Stat_t
	if err := unix.Fstat(int(target.Fd()), &old); err != nil {
		return withPath(to, err)
	}
	if old.Dev != staged.Dev { // such as a setting in /proc, which has no size or time to set
		_, err := io.Copy(target, source)
		target.Truncate(staged.Size)
		return err
	}
	if staged.Size > old.Size { // so that a lack of room changes nothing
		if err := unix.Fallocate(int(target.Fd()), 0, 0, staged.Size); err != nil {
			return withPath(to, err)
		}
	}
	if _, err := io.Copy(target, source); err != nil {
		return err
	}
	return cmp.Or(
		target.Truncate(staged.Size),
		target.Chown(int(staged.Uid), int(staged.Gid)),
		withPath(to, unix.Chmod(to, staged.Mode&0o7777)),
		setTime(to, staged.Mtim.Nano()),
	)
}

// move renames a file. It copies instead if the destination is on another mount, such as /dev/shm.
func move(from, to string) error {
	if err := unix.Rename(from, to); err != unix.EXDEV {
		return withPath(to, err)
	}
	unix.Unlink(to)
	return layout.CopyTree(from, to)
}

// removeReplaced removes the replaced files that no process holds any more.
func removeReplaced() {
	openFiles := sync.OnceValue(openFiles)
	entries, _ := os.ReadDir(replacedDir)
	for _, entry := range entries {
		name := replacedDir + "/" + entry.Name()
		if !slices.ContainsFunc(openFiles(), func(h openFile) bool { return h.path == name }) {
			os.Remove(name)
		}
	}
}
