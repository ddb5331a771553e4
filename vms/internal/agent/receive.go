package agent

import (
	"cmp"
	"crypto/rand"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A receiver applies pieces to a directory.
type receiver struct {
	top string
	// inPlace keeps each file's inode, so that a frozen process that has it open sees the
	// change. Without it a file is replaced at once, for processes that are running.
	inPlace bool
	// expect hears of a path just before it comes to be.
	expect  func(path string)
	updates []update

	dirs []*sandbox.Entry // their times are set last
	// These are for the file that is being written.
	entry *sandbox.Entry
	name  string
	fd    int
	size  int64
}

func (r *receiver) receive(pieces sandbox.Pieces) error {
	err := pieces(func(p sandbox.Piece) error {
		if p.Entry != nil {
			if err := r.finish(); err != nil {
				return err
			}
			return at(path.Join(r.top, p.Entry.Path), r.begin(p.Entry))
		}
		for data, offset := p.Data, p.Block*sandbox.BlockSize; len(data) > 0; {
			n, err := unix.Pwrite(r.fd, data, offset)
			if err != nil {
				return at(r.name, err)
			}
			data, offset, r.size = data[n:], offset+int64(n), offset+int64(n)
		}
		return nil
	})
	if err == nil {
		err = r.finish()
	} else if r.entry != nil {
		if unix.Close(r.fd); !r.inPlace {
			unix.Unlink(r.name)
		}
	}
	for _, e := range slices.Backward(r.dirs) {
		err = cmp.Or(err, setTime(path.Join(r.top, e.Path), e.ModTime))
	}
	return err
}

// at gives a bare errno its path.
func at(name string, err error) error {
	if errno, bare := err.(unix.Errno); bare {
		return &os.PathError{Op: "write", Path: name, Err: errno}
	}
	return err
}

func setTime(name string, nanoseconds int64) error {
	t := unix.NsecToTimespec(nanoseconds)
	return at(name, unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW))
}

// note records an entry as a stat shows it, unless somebody has changed it already.
func (r *receiver) note(e *sandbox.Entry, format uint32, size int64) {
	var st unix.Stat_t
	if steadyCtime && format != unix.S_IFDIR {
		unix.Lstat(path.Join(r.top, e.Path), &st)
	}
	st.Mode, st.Uid, st.Gid, st.Size, st.Mtim = format|e.Mode, e.UID, e.GID, size, unix.NsecToTimespec(e.ModTime)
	r.updates = append(r.updates, update{e.Path, stampOf(&st), format == unix.S_IFDIR})
}

func (r *receiver) begin(e *sandbox.Entry) error {
	name := path.Join(r.top, e.Path)
	switch e.Type {
	case sandbox.TypeFile:
		return r.create(e, name)
	case sandbox.TypeDir:
		return r.dir(e, name)
	case sandbox.TypeSymlink:
		defer r.note(e, unix.S_IFLNK, int64(len(e.Target)))
		return cmp.Or(os.RemoveAll(name), unix.Symlink(e.Target, name), unix.Lchown(name, int(e.UID), int(e.GID)), setTime(name, e.ModTime))
	}
	r.updates = append(r.updates, update{path: e.Path})
	return os.RemoveAll(name)
}

// dir leaves the mode and the owner of a directory outside the workspace as they are.
func (r *receiver) dir(e *sandbox.Entry, name string) error {
	var st unix.Stat_t
	if r.top != sandbox.Root && unix.Stat(name, &st) == nil && typeOf(&st) == sandbox.TypeDir {
		return nil
	}
	r.note(e, unix.S_IFDIR, 0)
	r.dirs = append(r.dirs, e)
	if unix.Lstat(name, &st); typeOf(&st) != sandbox.TypeDir {
		unix.Unlink(name)
		r.expect(e.Path)
		if err := unix.Mkdir(name, 0o700); err != nil {
			return err
		}
	}
	if st.Mode == unix.S_IFDIR|e.Mode && st.Uid == e.UID && st.Gid == e.GID {
		return nil
	}
	return cmp.Or(unix.Chown(name, int(e.UID), int(e.GID)), unix.Chmod(name, e.Mode))
}

func (r *receiver) create(e *sandbox.Entry, name string) (err error) {
	const flags = unix.O_WRONLY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	if r.name, r.size = name, 0; !r.inPlace {
		r.name = path.Join(path.Dir(name), tempPrefix+rand.Text()[:8])
	}
	r.fd, err = unix.Open(r.name, flags|unix.O_CREAT|unix.O_EXCL, 0o600)
	if st := (unix.Stat_t{}); err == unix.EEXIST && unix.Lstat(name, &st) == nil && typeOf(&st) == sandbox.TypeFile && st.Nlink == 1 {
		r.fd, err = unix.Open(name, flags|unix.O_TRUNC, 0)
	}
	if err == unix.EEXIST || err == unix.ETXTBSY {
		if err = os.RemoveAll(name); err == nil {
			r.fd, err = unix.Open(name, flags|unix.O_CREAT, 0o600)
		}
	}
	if err == nil {
		r.entry = e
	}
	return err
}

func (r *receiver) finish() (err error) {
	e := r.entry
	if e == nil {
		return nil
	} else if r.entry = nil; r.size != e.Size {
		err = unix.Ftruncate(r.fd, e.Size)
	}
	err = cmp.Or(err, unix.Fchown(r.fd, int(e.UID), int(e.GID)), unix.Fchmod(r.fd, e.Mode), unix.Close(r.fd), setTime(r.name, e.ModTime))
	name := path.Join(r.top, e.Path)
	if !r.inPlace {
		if r.expect(e.Path); err == nil {
			err = unix.Rename(r.name, name)
		}
		if err != nil {
			unix.Unlink(r.name)
		}
	}
	r.note(e, unix.S_IFREG, e.Size)
	return at(name, err)
}
