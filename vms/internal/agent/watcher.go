package agent

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	events = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB | unix.IN_MOVE | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK
	// Past maxDirty paths, a scan is no slower than a look at each.
	maxDirty = 100_000
	// maxChangeBytes bounds the changes that wait for the node to a message.
	maxChangeBytes = 512 << 10
	// eventPause lets the kernel merge the events of a file that is being written.
	eventPause = 10 * time.Millisecond
)

// tempPrefix starts the name of a file that a push has yet to put in place. No user's has it.
var tempPrefix = fmt.Sprintf(".sandbar-part-%x-", rand.Uint32())

// A watched directory has an inotify watch. Paths are relative to the workspace.
type watched struct {
	path     string
	wd       int
	children map[string]*watched
}

// A doubt is how far a path's stamps can be believed.
type doubt byte

const (
	touched  doubt = iota + 1 // its own tells
	entered                   // so do those below it, which have had no events
	replaced                  // they may be alike by chance
	left                      // and what was there may now be elsewhere
)

// A watcher is recursive inotify. It collects the paths that may have changed, and the
// changes to tell to watchers.
type watcher struct {
	changed func()
	// known reports whether the node's tree has a path.
	known func(path string) bool

	mu    sync.Mutex
	fd    int
	byWD  map[int]*watched
	top   *watched
	dirty map[string]doubt
	// expected are the paths that a push is about to make.
	expected map[string]bool
	// lost says that events were, and blind that some directory has no watch.
	lost, blind bool
	// muted says that events are the agent's own, and of no interest.
	muted       bool
	changes     []sandbox.Change
	changeBytes int
	unreported  bool
	buffer      [64 << 10]byte
}

func (w *watcher) start() error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return err
	}
	raw, err := os.NewFile(uintptr(fd), "inotify").SyscallConn()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fd, w.byWD, w.dirty, w.muted = fd, map[int]*watched{}, map[string]doubt{}, true
	w.top = w.watch("")
	w.muted = false
	go sandbox.Every(context.Background(), mappedEvery, func() { w.markMapped("", maxMappedBytes) })
	go raw.Read(func(uintptr) bool {
		time.Sleep(eventPause)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.drain()
		return false
	})
	return err
}

// watch adds a directory and all below it. What is there already had no event of its own.
func (w *watcher) watch(dir string) *watched {
	wd, err := unix.InotifyAddWatch(w.fd, sandbox.Absolute(dir), events)
	if err != nil {
		w.blind = w.blind || err != unix.ENOENT && err != unix.ENOTDIR
		return nil
	}
	d := &watched{path: dir, wd: wd}
	w.byWD[wd] = d
	entries, _ := os.ReadDir(sandbox.Absolute(dir))
	for _, entry := range entries {
		if !w.muted && !strings.HasPrefix(entry.Name(), tempPrefix) {
			w.tell("create", path.Join(dir, entry.Name()))
		}
		if entry.IsDir() {
			w.watchChild(d, entry.Name())
		}
	}
	return d
}

func (w *watcher) watchChild(d *watched, name string) {
	w.unwatchChild(d, name)
	if child := w.watch(path.Join(d.path, name)); child != nil {
		if d.children == nil {
			d.children = map[string]*watched{}
		}
		d.children[name] = child
	}
}

func (w *watcher) unwatchChild(d *watched, name string) {
	if child := d.children[name]; child != nil {
		delete(d.children, name)
		w.unwatch(child)
	}
}

// unwatch spares a watch that a directory has been found under again, at its new place.
func (w *watcher) unwatch(d *watched) {
	for _, child := range d.children {
		w.unwatch(child)
	}
	if w.byWD[d.wd] == d {
		delete(w.byWD, d.wd)
		unix.InotifyRmWatch(w.fd, uint32(d.wd))
	}
}

// maxDrain ends a drain that a busy writer would keep going. It is more than the kernel queues.
const maxDrain = 512

// drain handles the events that have come. It needs w.mu.
func (w *watcher) drain() {
	for range maxDrain {
		n, _ := unix.Read(w.fd, w.buffer[:])
		if n <= 0 {
			return
		}
		for rest := w.buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			wd, mask, size := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:]), binary.NativeEndian.Uint32(rest[12:])
			name := bytes.TrimRight(rest[unix.SizeofInotifyEvent:][:size], "\x00")
			w.handle(w.byWD[int(wd)], mask, string(name))
			rest = rest[unix.SizeofInotifyEvent+size:]
		}
	}
}

func (w *watcher) handle(d *watched, mask uint32, name string) {
	if mask&unix.IN_Q_OVERFLOW != 0 {
		muted := w.muted
		w.muted, w.byWD = true, map[int]*watched{}
		if w.top, w.muted = w.watch(""), muted; !muted {
			w.lost = true
			w.tell("overflow", "")
		}
		return
	} else if d == nil || mask&unix.IN_IGNORED != 0 || strings.HasPrefix(name, tempPrefix) || name == "" && d != w.top {
		return
	}
	file := path.Join(d.path, name)
	came, went := mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0, mask&(unix.IN_DELETE|unix.IN_MOVED_FROM) != 0
	if !w.muted {
		switch {
		case went:
			w.tell("delete", file)
		case came && (mask&unix.IN_CREATE != 0 || !w.known(file)):
			w.tell("create", file)
		case mask&unix.IN_CLOSE_WRITE == 0:
			w.tell("modify", file)
		}
		switch {
		case went:
			w.mark(file, left)
		case came && w.expected[file]:
			delete(w.expected, file)
			w.mark(file, entered)
		case came || mask&(unix.IN_MODIFY|unix.IN_CLOSE_WRITE) != 0:
			w.mark(file, replaced)
		default:
			w.mark(file, touched)
		}
		if came || went {
			w.mark(d.path, touched)
		}
	}
	if came && mask&unix.IN_ISDIR != 0 || mask&unix.IN_MOVED_FROM != 0 { // an exchange leaves another there
		w.watchChild(d, name)
	} else if came || went {
		w.unwatchChild(d, name)
	}
}

func (w *watcher) mark(file string, d doubt) {
	if w.unreported = true; len(w.dirty) >= maxDirty {
		w.lost = true
	} else {
		w.dirty[file] = max(d, w.dirty[file])
	}
	w.changed()
}

func (w *watcher) tell(kind, file string) {
	change, last := sandbox.Change{Type: kind, Path: sandbox.Absolute(file)}, len(w.changes)-1
	if w.changeBytes > maxChangeBytes || last >= 0 && w.changes[last] == change {
		return
	} else if w.changeBytes += 64 + len(change.Path); w.changeBytes > maxChangeBytes {
		change = sandbox.Change{Type: "overflow", Path: sandbox.Root}
	}
	w.changes, w.unreported = append(w.changes, change), true
	w.changed()
}

func (w *watcher) takeChanges() (changes []sandbox.Change, dirty bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	changes, dirty = w.changes, w.unreported && (len(w.dirty) > 0 || w.lost) || w.blind
	w.changes, w.changeBytes, w.unreported = nil, 0, false
	return changes, dirty
}

// takeDirty returns the dirty paths that lead to a path or lie below it, and whether only a
// scan can tell. If something has left one of them it returns all, lest the node keep half a move.
func (w *watcher) takeDirty(scope string) (taken map[string]doubt, scan bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drain()
	taken, scan, w.lost = map[string]doubt{}, w.lost || w.blind, false
	all := scan
	for file, d := range w.dirty {
		if sandbox.Below(scope, file) || sandbox.Below(file, scope) {
			taken[file], all = d, all || d == left
		}
	}
	if all {
		maps.Copy(taken, w.dirty)
	}
	maps.DeleteFunc(w.dirty, func(file string, _ doubt) bool { return taken[file] != 0 })
	return taken, scan
}

// giveBack undoes takeDirty, and does not wake the node for it.
func (w *watcher) giveBack(taken map[string]doubt, scan bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lost = w.lost || scan
	for file, d := range taken {
		w.dirty[file] = max(d, w.dirty[file])
	}
}

// mute surrounds each push, whether or not its events are of interest.
func (w *watcher) mute(muted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drain()
	w.muted, w.expected = muted, map[string]bool{}
}

func (w *watcher) expect(file string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.expected[file] = true
}
