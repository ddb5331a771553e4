package agent

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Inotify says nothing of a write through a mapping, or of a file's other names.

const (
	mappedEvery = 10 * time.Second
	// A larger mapped file is not read again on that clock, unless its times have changed.
	maxMappedBytes = 16 << 20
)

// mappings yields the permissions and the file of each of a process's.
func mappings(pid int, yield func(permissions, name string)) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	for line := range strings.Lines(string(text)) {
		if head, name, found := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); found {
			yield(strings.Fields(head)[1], "/"+name)
		}
	}
}

// markMapped doubts the files that processes can write to through memory, below a path.
func (w *watcher) markMapped(scope string, maxBytes int64) {
	mapped := map[string]bool{}
	for _, pid := range otherProcesses() {
		mappings(pid, func(permissions, name string) {
			if file, inside := strings.CutPrefix(name, sandbox.Root+"/"); inside && sandbox.Below(scope, file) && strings.HasSuffix(permissions, "s") && strings.Contains(permissions, "w") {
				mapped[file] = true
			}
		})
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for file := range mapped {
		if info, err := os.Lstat(sandbox.Absolute(file)); err == nil && info.Size() <= maxBytes {
			w.mark(file, replaced)
		} else if err == nil {
			w.mark(file, touched)
		}
	}
}

func hasOtherNames(st *unix.Stat_t) bool { return typeOf(st) == sandbox.TypeFile && st.Nlink > 1 }

// visitOtherNames sends the files that are the same as one that was sent. Their content is read
// by that name, since gVisor keeps a size for each.
func (s *sender) visitOtherNames() error {
	if len(s.linked) == 0 {
		return nil
	}
	sent := map[string]bool{}
	for _, u := range s.updates {
		sent[u.path] = true
	}
	return filepath.WalkDir(s.top, func(name string, entry fs.DirEntry, _ error) error {
		var st unix.Stat_t
		file := strings.TrimPrefix(name, s.top+"/")
		if was, wasDir := s.index.get(file); was == 0 || wasDir || sent[file] || unix.Lstat(name, &st) != nil || s.linked[st.Ino] == "" {
			return nil
		}
		count := len(s.updates)
		err := s.file(s.linked[st.Ino], file, 0)
		if len(s.updates) > count {
			s.updates[count].stamp = stampOf(&st)
		}
		return err
	})
}
