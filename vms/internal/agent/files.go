package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

var errnoCodes = map[unix.Errno]sandbox.Code{
	unix.ENOENT:       sandbox.FileNotFound,
	unix.EEXIST:       sandbox.FileExists,
	unix.EISDIR:       sandbox.IsDirectory,
	unix.ENOTDIR:      sandbox.NotDirectory,
	unix.ENOTEMPTY:    sandbox.NotEmpty,
	unix.ELOOP:        sandbox.SymlinkLoop,
	unix.ENAMETOOLONG: sandbox.InvalidPath,
	unix.EINVAL:       sandbox.InvalidPath,
	unix.EROFS:        sandbox.InvalidPath,
	unix.EPERM:        sandbox.InvalidPath,
	unix.EACCES:       sandbox.InvalidPath,
	unix.EBUSY:        sandbox.InvalidPath,
	unix.EFBIG:        sandbox.QuotaExceeded,
}

// withErrorCode gives a system call's error the code that the node's tree would give for the same failure.
func withErrorCode(err error) error {
	errno, _ := errors.AsType[unix.Errno](err)
	if errno == unix.ENOSPC {
		return sandbox.DiskFull.Errorf("%v", volume.DiskFull)
	}
	if errno == unix.EDQUOT {
		return sandbox.QuotaExceeded.Errorf("%v", volume.OverQuota)
	}
	if code, known := errnoCodes[errno]; known {
		return code.Errorf("%v", err)
	}
	return err
}

// resolve returns an absolute path with its symbolic links resolved. A link in the last element is resolved only with
// follow, and the last element need not exist. Without anywhere, no step may leave the workspace.
func resolve(name string, follow, anywhere bool) (string, error) {
	at := sandbox.Root
	todo := strings.Split(name, "/")
	if path.IsAbs(name) {
		at = "/"
	}
	for links := 0; len(todo) > 0; {
		next := path.Join(at, todo[0])
		if next == sandbox.Home && homeIsWorkspace.Load() {
			next = sandbox.Root
		}
		todo = todo[1:]
		if !anywhere && next != "/" && !sandbox.Below(sandbox.Root, next) {
			at = next
			break
		}
		target, err := os.Readlink(next)
		if err != nil || len(todo) == 0 && !follow {
			at = next
			continue
		}
		links++
		if links > 40 {
			return "", &os.PathError{Op: "resolve", Path: name, Err: unix.ELOOP}
		}
		todo = slices.Concat(strings.Split(target, "/"), todo)
		if path.IsAbs(target) {
			at = "/"
		}
	}
	if !anywhere && !sandbox.Below(sandbox.Root, at) {
		return "", sandbox.OutsideWorkspace.Errorf(
			"%q leads outside %s, which only commands and the file API can leave",
			name,
			sandbox.Root,
		)
	}
	return at, nil
}

func doFile(_ context.Context, op channel.FileOp) (answer channel.FileAnswer, err error) {
	follow := !slices.Contains([]string{"remove", "rename", "symlink"}, op.Op) &&
		(op.Flag || op.Op != "stat" && op.Op != "mkdir")
	name, err := resolve(op.Path, follow, op.Anywhere)
	if err == nil && op.Op == "rename" {
		op.To, err = resolve(op.To, follow, op.Anywhere)
	}
	if err != nil {
		return answer, withErrorCode(err)
	}
	answer.Path = name
	switch op.Op {
	case "resolve":
	case "stat":
		answer.Entries = make([]sandbox.FileInfo, 1)
		answer.Entries[0], answer.Stamp, err = stat(name)
	case "list":
		answer.Entries, answer.More, err = list(name, op.To, op.Limit)
	case "read":
		answer.Data, err = readAt(name, op.Write.Offset, op.Limit)
	case "write":
		err = writeAt(name, op.Data, op.Write)
	case "mkdir":
		if op.Flag {
			answer.Path, err = makeDirs(name, cmp.Or(op.Mode, 0o755))
		} else {
			err = makeDir(name, cmp.Or(op.Mode, 0o755))
		}
	case "remove":
		err = remove(name, op.Flag)
	case "rename":
		err = withPath(op.To, unix.Rename(name, op.To))
	case "symlink":
		if err = os.Symlink(op.To, name); err == nil {
			uid, gid := owner()
			err = os.Lchown(name, uid, gid)
		}
	case "attrs":
		_, err = os.Lstat(name)
		if err == nil && op.Owner != nil {
			err = os.Chown(name, int(op.Owner.UID), int(op.Owner.GID))
		}
		if err == nil && op.Attrs.Mode != nil {
			err = withPath(name, unix.Chmod(name, *op.Attrs.Mode&0o7777))
		}
		if err == nil && op.Attrs.ModifiedAt != nil {
			err = setTime(name, op.Attrs.ModifiedAt.UnixNano())
		}
	default:
		err = fmt.Errorf("no file operation %q", op.Op)
	}
	return answer, withErrorCode(err)
}

func stat(name string) (info sandbox.FileInfo, stamp string, err error) {
	var st unix.Stat_t
	if err := unix.Lstat(name, &st); err != nil {
		return info, "", &os.PathError{Op: "stat", Path: name, Err: err}
	}
	info = sandbox.FileInfo{
		Name:       path.Base(name),
		Type:       typeOf(&st),
		Size:       st.Size,
		Mode:       st.Mode & 0o7777,
		UID:        st.Uid,
		GID:        st.Gid,
		ModifiedAt: time.Unix(0, st.Mtim.Nano()).UTC(),
	}
	switch info.Type {
	case sandbox.TypeDir:
		info.Size = 0
	case sandbox.TypeSymlink:
		info.Target, err = os.Readlink(name)
	case "":
		err = sandbox.FileNotFound.Errorf("%q is a socket, a pipe or a device, which only commands can use", name)
	}
	return info, fmt.Sprintf("%x-%x-%x-%x", st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano()), err
}

func list(dir, after string, limit int) (entries []sandbox.FileInfo, more bool, _ error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, false, err
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	names = slices.DeleteFunc(names, func(name string) bool { return name <= after })
	slices.Sort(names)
	size := 0
	for _, name := range names {
		if len(entries) == limit || size > channel.MaxMessage/2 {
			return entries, true, err
		}
		if info, _, err := stat(dir + "/" + name); err == nil {
			entries = append(entries, info)
			size = size + 100 + len(name) + len(info.Target)
		}
	}
	return entries, false, err
}

func readAt(name string, offset int64, size int) ([]byte, error) {
	f, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, size)
	n, err := f.ReadAt(data, offset)
	if err == io.EOF {
		err = nil
	}
	return data[:n], err
}

func writeAt(name string, data []byte, how sandbox.Write) error {
	flags := os.O_WRONLY | unix.O_NONBLOCK
	if how.Append {
		flags |= os.O_APPEND
	}
	f := (*os.File)(nil)
	err := error(fs.ErrExist)
	if how.Create {
		if f, err = os.OpenFile(name, flags|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			f.Chown(owner())
			unix.Chmod(name, cmp.Or(how.Mode, 0o644)&0o7777)
		}
	}
	if errors.Is(err, fs.ErrExist) && !(how.Create && how.Exclusive) {
		f, err = os.OpenFile(name, flags, 0)
	}
	if err != nil {
		return err
	}
	if how.Append {
		_, err = f.Write(data)
	} else {
		if how.Truncate {
			err = f.Truncate(how.Offset)
		}
		if err == nil {
			_, err = f.WriteAt(data, how.Offset)
		}
	}
	return cmp.Or(err, f.Close())
}

func makeDir(name string, mode uint32) error {
	if err := os.Mkdir(name, 0o700); err != nil {
		return err
	}
	uid, gid := owner()
	return withPath(name, cmp.Or(unix.Chown(name, uid, gid), unix.Chmod(name, mode&0o7777)))
}

// makeDirs makes a directory and its missing parents. It returns the topmost directory that it made, if any.
func makeDirs(name string, mode uint32) (first string, err error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return "", nil
	} else if errors.Is(err, fs.ErrNotExist) {
		if first, err = makeDirs(path.Dir(name), 0o755); err != nil {
			return "", err
		}
	}
	return cmp.Or(first, name), makeDir(name, mode)
}

// remove removes a file or a directory. The workspace itself is only emptied.
func remove(name string, recursive bool) error {
	if _, err := os.Lstat(name); err != nil {
		return err
	}
	if name != sandbox.Root && recursive {
		return os.RemoveAll(name)
	}
	if name != sandbox.Root {
		return os.Remove(name)
	}
	entries, err := os.ReadDir(name)
	if len(entries) > 0 && !recursive {
		return withPath(name, unix.ENOTEMPTY)
	}
	for _, entry := range entries {
		err = cmp.Or(err, os.RemoveAll(name+"/"+entry.Name()))
	}
	return err
}

// typeOf returns a file's type, or "" for a socket, a pipe or a device.
func typeOf(st *unix.Stat_t) sandbox.FileType {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return sandbox.TypeFile
	case unix.S_IFDIR:
		return sandbox.TypeDir
	case unix.S_IFLNK:
		return sandbox.TypeSymlink
	}
	return ""
}

// withPath adds a path to a bare errno.
func withPath(name string, err error) error {
	if errno, bare := err.(unix.Errno); bare {
		return &os.PathError{Op: "write", Path: name, Err: errno}
	}
	return err
}

func setTime(name string, nanoseconds int64) error {
	t := unix.NsecToTimespec(nanoseconds)
	return withPath(name, unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW))
}
