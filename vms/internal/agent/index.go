package agent

import (
	"hash/maphash"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A stamp stands for a file as it was at one moment. None is 0.
type stamp uint64

// racy is set in the stamp of a file that was read so soon after a change that another might
// have left its times as they were.
const (
	racy       stamp = 1
	racyWithin       = 20 * time.Millisecond
)

var stampSeed = maphash.MakeSeed()

// steadyCtime is false under gVisor, where a file's ctime differs once it has left a cache.
// Its inotify does not overflow, so the events tell what only ctime would show.
var steadyCtime bool

func stampOf(st *unix.Stat_t) stamp {
	size, changed := st.Size, int64(0)
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		size = 0
	} else if steadyCtime {
		changed = st.Ctim.Nano()
	}
	return stamp(maphash.Comparable(stampSeed, [...]int64{int64(st.Mode), int64(st.Uid), int64(st.Gid), size, st.Mtim.Nano(), changed}))&^racy | 2
}

// A folder is a directory of an index.
type folder struct {
	stamps  map[string]stamp // of all that it holds
	folders map[string]*folder
}

// An index is what the node's tree has of a directory. The top's own stamp is that of "".
type index struct {
	mu  sync.Mutex
	top folder
}

// find returns the folder that would hold a path, and its name there. It needs x.mu.
func (x *index) find(file string) (*folder, string) {
	f := &x.top
	for f != nil {
		name, rest, deeper := strings.Cut(file, "/")
		if !deeper {
			return f, name
		}
		f, file = f.folders[name], rest
	}
	return nil, ""
}

func (x *index) get(file string) (s stamp, dir bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if f, name := x.find(file); f != nil {
		return f.stamps[name], name == "" || f.folders[name] != nil
	}
	return 0, false
}

// names lists a directory.
func (x *index) names(dir string) (names []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if dir != "" {
		dir += "/"
	}
	if f, _ := x.find(dir); f != nil {
		for name := range f.stamps {
			if name != "" {
				names = append(names, name)
			}
		}
	}
	return names
}

// An update sets a path's stamp, or with none removes it.
type update struct {
	path  string
	stamp stamp
	dir   bool
}

func (x *index) apply(u update) {
	x.mu.Lock()
	defer x.mu.Unlock()
	f, name := x.find(u.path)
	if f == nil {
		return
	} else if !u.dir {
		delete(f.folders, name)
	}
	if u.stamp == 0 {
		delete(f.stamps, name)
		return
	} else if f.stamps == nil {
		f.stamps, f.folders = map[string]stamp{}, map[string]*folder{}
	}
	name = strings.Clone(name)
	if f.stamps[name] = u.stamp; u.dir && name != "" && f.folders[name] == nil {
		f.folders[name] = &folder{}
	}
}
