package fuse

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/storage"
)

// These tests use the mount from the server's own process. They keep to plain system calls, because package os
// adds each file to the runtime's poller, and the runtime cannot collect garbage while that waits for the server.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTree(t *testing.T) sandbox.Tree {
	tree, err := storage.OpenBaseSnapshot("")
	must(t, err)
	return tree
}

// mount serves a volume over an image, and returns the path of its top. Unmount returns once the server has ended.
func mount(t *testing.T, v volume.Volume, image string) (_ *Server, top string, unmount func()) {
	if os.Geteuid() != 0 {
		t.Skip("only root can mount a file system")
	}
	dir, err := os.Open(image)
	must(t, err)
	server, mounted, err := New(Config{Volume: v, Image: dir, InGuest: true})
	must(t, err)
	ended := make(chan error, 1)
	go func() { ended <- server.Serve() }()
	unmount = func() {
		if mounted.Close() == nil {
			must(t, <-ended)
		}
	}
	t.Cleanup(unmount)
	return server, fmt.Sprint("/proc/self/fd/", mounted.Fd()), unmount
}

func disk(tree sandbox.Tree, bytes int64) volume.Volume {
	return tree.Volume(bytes, func(sandbox.Change) {})
}

func shell(t *testing.T, dir, script string) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

const makeImage = `mkdir -p workspace a/a a/b/c b; echo one >a/a/a; echo two >a/c; ln -s ../c a/b/a; ` +
	`seq 100000 >b/a; echo three >c; mkfifo b/b`

func write(name string, flags int, data []byte, offset int64) error {
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|flags, 0o640)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for len(data) > 0 && err == nil {
		var n int
		if n, err = unix.Pwrite(fd, data, offset); err == nil {
			data = data[n:]
			offset = offset + int64(n)
		}
	}
	return err
}

func readAll(t *testing.T, fd int) string {
	var st unix.Stat_t
	must(t, unix.Fstat(fd, &st))
	data := make([]byte, st.Size+1)
	n, err := unix.Pread(fd, data, 0)
	must(t, err)
	return string(data[:n])
}

func names(t *testing.T, fd int) (all []string) {
	for buffer := make([]byte, 512); ; {
		n, err := unix.ReadDirent(fd, buffer)
		must(t, err)
		if n == 0 {
			return slices.Sorted(slices.Values(all))
		}
		_, _, all = unix.ParseDirent(buffer[:n], -1, all)
	}
}

// describe lists all that is below a directory.
func describe(t *testing.T, top, dir string) (lines []string) {
	fd, err := unix.Open(top+"/"+dir, unix.O_RDONLY, 0)
	must(t, err)
	defer unix.Close(fd)
	for _, name := range names(t, fd) {
		var st unix.Stat_t
		name = dir + "/" + name
		must(t, unix.Lstat(top+"/"+name, &st))
		buffer := make([]byte, 64)
		size, _ := unix.Lgetxattr(top+"/"+name, "user.a", buffer)
		line := fmt.Sprintf("%s %o %q", name, st.Mode, buffer[:max(size, 0)])
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			lines = append(lines, describe(t, top, name)...)
		case unix.S_IFLNK:
			size, _ := unix.Readlink(top+"/"+name, buffer)
			line += string(buffer[:size])
		case unix.S_IFREG:
			file, err := unix.Open(top+"/"+name, unix.O_RDONLY, 0)
			must(t, err)
			line += fmt.Sprintf(" %d %d %x", st.Nlink, st.Size, sha256.Sum256([]byte(readAll(t, file))))
			unix.Close(file)
		}
		lines = append(lines, line)
	}
	return lines
}

// randomStep returns one that does the same below any top. Open has a file that each top keeps open.
func randomStep(t *testing.T, r *rand.Rand, open map[string]int) (string, func(top string) error) {
	path := func() string {
		name := []string{"", "/workspace"}[r.IntN(2)]
		for range 1 + r.IntN(3) {
			name += "/" + string(rune('a'+r.IntN(3)))
		}
		return name
	}
	size := func() int64 { return []int64{0, 1, 100, 4096, 70_000, volume.MaxData, 600_000}[r.IntN(7)] }
	p := path()
	q := path()
	offset := size()
	data := make([]byte, size())
	rand.NewChaCha8([32]byte{byte(r.Int())}).Read(data)
	flags := []int{0, unix.O_APPEND, unix.O_TRUNC, unix.O_EXCL}[r.IntN(4)]
	renaming := []uint{0, 0, unix.RENAME_EXCHANGE, unix.RENAME_NOREPLACE}[r.IntN(4)]
	steps := []func(top string) error{
		func(top string) error { return write(top+p, unix.O_CREAT|flags, data, offset) },
		func(top string) error { return write(top+p, unix.O_CREAT|flags, data[:min(len(data), 10)], 0) },
		func(top string) error { return unix.Mkdir(top+p, 0o750) },
		func(top string) error { return unix.Mkdir(top+p, 0o755) },
		func(top string) error { return unix.Unlink(top + p) },
		func(top string) error { return unix.Rmdir(top + p) },
		func(top string) error { return unix.Link(top+p, top+q) },
		func(top string) error { return unix.Renameat2(unix.AT_FDCWD, top+p, unix.AT_FDCWD, top+q, renaming) },
		func(top string) error { return unix.Symlink("nowhere", top+p) },
		func(top string) error { return unix.Truncate(top+p, offset) },
		func(top string) error { return unix.Chmod(top+p, uint32(0o700|offset&0o77)) },
		func(top string) error { return unix.Lsetxattr(top+p, "user.a", []byte(q), 0) },
		func(top string) error {
			fd, err := unix.Open(top+p, unix.O_RDWR|unix.O_NOFOLLOW, 0)
			if err == nil {
				unix.Close(open[top])
				open[top] = fd
			}
			return err
		},
		func(top string) error {
			_, err := unix.Pwrite(open[top], data[:min(len(data), 5000)], offset)
			return err
		},
	}
	i := r.IntN(len(steps))
	return fmt.Sprint("step ", i, " on ", p, " and ", q), steps[i]
}

func TestAMountBehavesLikeTheKernelsFileSystemAndKeepsAllThatWasDone(t *testing.T) {
	for seed := range uint64(12) {
		r := rand.New(rand.NewPCG(seed, 0))
		tree := newTree(t)
		image := t.TempDir()
		plain := t.TempDir()
		shell(t, image, makeImage)
		shell(t, plain, makeImage)
		for range 4 { // each new mount has only what the volume has kept
			_, top, unmount := mount(t, disk(tree, 1<<30), image)
			same := func(after string) {
				if ours, theirs := describe(t, top, ""), describe(t, plain, ""); !slices.Equal(ours, theirs) {
					t.Fatalf(
						"seed %d, after %s:\n%s\nwant\n%s",
						seed,
						after,
						strings.Join(ours, "\n"),
						strings.Join(theirs, "\n"),
					)
				}
			}
			if seed%2 == 0 { // the others work in directories that have not been read yet
				same("a new mount")
			}
			open := map[string]int{top: -1, plain: -1}
			for range 150 {
				name, step := randomStep(t, r, open)
				ours := step(top)
				if ours == unix.EXDEV { // a directory of the image cannot be moved into the workspace
					continue
				}
				if theirs := step(plain); ours != theirs {
					t.Fatalf("seed %d, %s: %v; want %v", seed, name, ours, theirs)
				}
			}
			same("its steps")
			var st unix.Stat_t
			if unix.Fstat(open[plain], &st) == nil && st.Mode&unix.S_IFREG != 0 {
				unix.Fadvise(open[top], 0, 0, unix.FADV_DONTNEED)
				if readAll(t, open[top]) != readAll(t, open[plain]) {
					t.Fatalf("seed %d: an open file with %d names differs", seed, st.Nlink)
				}
			}
			unix.Close(open[top])
			unix.Close(open[plain])
			unmount()
		}
	}
}

func TestAFullDiskRefusesTheWriteThatDoesNotFitAndKeepsTheRest(t *testing.T) {
	const size, part = 20 << 20, 64 << 10
	tree := newTree(t)
	server, top, _ := mount(t, disk(tree, size), t.TempDir())
	written := int64(0)
	err := write(top+"/small", unix.O_CREAT, []byte("kept"), 0)
	for ; err == nil; written += part {
		err = write(top+"/workspace/large", unix.O_CREAT, []byte(strings.Repeat("x", part)), written)
	}
	must(t, server.Flush())
	info, _, _ := tree.(sandbox.Workspace).Stat("large", false)
	if err != unix.ENOSPC || info.Size != written-part || info.Size != size-part {
		t.Errorf("%v after %d bytes, of which %d are kept", err, written-part, info.Size)
	}
	must(t, unix.Truncate(top+"/workspace/large", 0))
	must(t, write(top+"/small", 0, make([]byte, size/2), 0))
}

func TestWhatIsInTheImageCannotComeIntoTheWorkspaceWithoutItsContent(t *testing.T) {
	tree := newTree(t)
	image := t.TempDir()
	shell(t, image, makeImage)
	server, top, _ := mount(t, disk(tree, 1<<30), image)
	must(t, unix.Mkdir(top+"/new", 0o755))
	must(t, unix.Rename(top+"/a/b", top+"/new/moved"))
	for from, want := range map[string]error{"/a": unix.EXDEV, "/new": unix.EXDEV, "/c": nil} {
		if err := unix.Rename(top+from, top+"/workspace"+from); err != want {
			t.Errorf("%s: %v; want %v", from, err, want)
		}
	}
	must(t, server.Flush())
	content := make([]byte, 10)
	if n, _ := tree.(sandbox.Workspace).ReadAt("c", content, 0); string(content[:n]) != "three\n" {
		t.Errorf("the workspace has %q", content[:n])
	}
	must(t, unix.Unlink(top+"/workspace/c"))
	removed := unix.Rmdir(top + "/workspace")
	moved := unix.Rename(top+"/workspace", top+"/w")
	if removed != unix.EBUSY || moved != unix.EBUSY {
		t.Error(removed, moved)
	}
}

// A counting volume counts its ops, and fails once it is broken.
type counting struct {
	volume.Volume
	ops, syncs atomic.Int64
	broken     atomic.Bool
}

func (c *counting) Apply(ops []volume.Op, checked bool) (volume.Space, error) {
	if c.broken.Load() {
		return volume.Space{}, errors.New("broken")
	}
	for _, op := range ops {
		c.ops.Add(1)
		if op.Kind == volume.Sync {
			c.syncs.Add(1)
		}
	}
	return c.Volume.Apply(ops, checked)
}

func TestAnFsyncWaitsForTheVolumeAndFailsIfAnAnsweredWriteWasLost(t *testing.T) {
	tree := newTree(t)
	v := &counting{Volume: disk(tree, 1<<30)}
	dir, err := os.Open(t.TempDir())
	must(t, err)
	if os.Geteuid() != 0 {
		t.Skip("only root can mount a file system")
	}
	server, mounted, err := New(Config{Volume: v, Image: dir})
	must(t, err)
	defer mounted.Close()
	go server.Serve()
	fd, err := unix.Openat(int(mounted.Fd()), "workspace/f", unix.O_WRONLY|unix.O_CREAT, 0o600)
	must(t, err)
	defer unix.Close(fd)
	unix.Write(fd, []byte("kept"))
	must(t, unix.Fsync(fd))
	if info, _, err := tree.(sandbox.Workspace).Stat("f", false); err != nil || info.Size != 4 || v.syncs.Load() != 1 {
		t.Errorf("%+v, %v, after %d syncs", info, err, v.syncs.Load())
	}
	v.broken.Store(true)
	unix.Write(fd, []byte("lost"))
	first := unix.Fsync(fd)
	v.broken.Store(false)
	if second := unix.Fsync(fd); first != unix.EIO || second != unix.EIO {
		t.Error(first, second)
	}
}

func TestRemovingAFileThatWasFsyncedCountsAsAnFsync(t *testing.T) {
	v := &counting{Volume: disk(newTree(t), 1<<30)}
	_, top, _ := mount(t, v, t.TempDir())
	shell(t, top, "echo a >plain; rm plain; echo b >journal; sync journal; rm journal")
	if syncs := v.syncs.Load(); syncs != 2 {
		t.Errorf("%d syncs; want that of the journal and that of its removal", syncs)
	}
}

func TestTheStepsThatMakeAFileBecomeOneOp(t *testing.T) {
	v := &counting{Volume: disk(newTree(t), 1<<30)}
	q := newQueue(v)
	n := &node{}
	q.left.Credit = volume.MaxCredit
	q.sending.Lock() // so that the timer sends nothing meanwhile
	op := volume.Op{Kind: volume.Create, File: volume.File{Path: "f"}, Attr: volume.Attr{Mode: volume.TypeFile}}
	must(t, q.add(change{Op: op, of: n}))
	for _, part := range []string{"", "ab", "cd", ""} {
		op.Kind = volume.Update
		op.Offset = op.Attr.Size
		op.Data = []byte(part)
		op.Attr.Size += int64(len(part))
		must(t, q.add(change{Op: op, of: n, extends: true}))
	}
	q.sending.Unlock()
	must(t, q.flush())
	if data, err := v.Read(op.File, 0, 10); string(data) != "abcd" || v.ops.Load() != 1 {
		t.Errorf("%q, %v, from %d ops", data, err, v.ops.Load())
	}
}

func TestTheServerForgetsWhatTheKernelHasForgotten(t *testing.T) {
	image := t.TempDir()
	shell(t, image, "mkdir -p d/e; cd d/e; seq 500 | xargs touch")
	s, top, unmount := mount(t, disk(newTree(t), 1<<30), image)
	for i := range 200 {
		must(t, write(fmt.Sprint(top, "/d/e/new", i), unix.O_CREAT, []byte("x"), 0))
	}
	before := describe(t, top, "")
	// A remount drops the names that the kernel has cached of this mount alone.
	config, err := unix.Fspick(unix.AT_FDCWD, top, unix.FSPICK_CLOEXEC)
	must(t, err)
	must(t, unix.FsconfigReconfigure(config))
	if after := describe(t, top, ""); !slices.Equal(before, after) {
		t.Error("the files differ once they have been read again")
	}
	must(t, unix.FsconfigReconfigure(config))
	for range 100 { // the kernel sends what it has forgotten between other requests
		must(t, unix.Statfs(top, &unix.Statfs_t{}))
	}
	unix.Close(config)
	unmount()
	if len(s.nodes) > 3 {
		t.Errorf("%d nodes are left", len(s.nodes))
	}
}

func TestWatchersHearOfAWriteToAFileThatHasHadOtherNames(t *testing.T) {
	var changes []sandbox.Change
	server, top, _ := mount(t, newTree(t).Volume(1<<30, func(c sandbox.Change) {
		changes = append(changes, c)
	}), t.TempDir())
	name := top + "/workspace/a"
	must(
		t,
		errors.Join(
			write(name, unix.O_CREAT, nil, 0),
			unix.Link(name, name+"2"),
			unix.Link(name, top+"/outside"),
			unix.Unlink(name+"2"),
		),
	)
	must(t, errors.Join(write(top+"/outside", 0, []byte("x"), 0), server.Flush()))
	if last := changes[len(changes)-1]; last != (sandbox.Change{Type: "modify", Path: "/workspace/a"}) {
		t.Error(changes)
	}
}

func TestScatteredWritesToLargeFilesStayWithinTheCredit(t *testing.T) {
	server, top, _ := mount(t, disk(newTree(t), 1<<30), t.TempDir())
	r := rand.New(rand.NewPCG(1, 0))
	for range 1500 {
		name := fmt.Sprint(top, "/", r.IntN(3))
		offset := r.Int64N(200)*volume.Block + volume.Block - 1
		if r.IntN(10) == 0 {
			unix.Truncate(name, offset)
		}
		must(t, write(name, unix.O_CREAT, []byte{0}, offset))
		must(t, write(name, 0, []byte{0}, offset+1))
	}
	must(t, server.Flush())
}
