package fuse

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// A directory holds all the entries of one directory node.
type directory struct {
	byName map[string]*slot
	// slots are in order of creation, so that a listing can continue from a cookie whatever has changed meanwhile. The
	// slot of a removed name has no node.
	slots      []*slot
	lastCookie uint64
	// inImage holds the names that the image has in this directory, whether or not they are hidden.
	inImage map[string]bool
}

type slot struct {
	name   string
	node   *node
	cookie uint64
}

// dots are the first two names of a listing, and their cookies are 1 and 2.
var dots = []string{".", ".."}

func newDirectory() *directory {
	return &directory{byName: map[string]*slot{}, lastCookie: uint64(len(dots))}
}

// attach gives a child a name in a directory that has been read.
func (n *node) attach(name string, child *node) {
	d := n.dir
	d.lastCookie++
	added := &slot{name, child, d.lastCookie}
	d.byName[name] = added
	d.slots = append(d.slots, added)
	if child.parent != nil && len(child.others) < maxOthers {
		child.others = append(child.others, child.place)
	}
	child.place = place{n, name}
	child.listed++
}

// detach takes a name away, and returns its node.
func (n *node) detach(name string) *node {
	d := n.dir
	removed := d.byName[name]
	child := removed.node
	removed.node = nil
	delete(d.byName, name)
	if len(d.slots) > 2*len(d.byName)+16 {
		d.slots = slices.DeleteFunc(d.slots, func(s *slot) bool { return s.node == nil })
	}
	gone := place{n, name}
	child.others = slices.DeleteFunc(child.others, func(other place) bool { return other == gone })
	if last := len(child.others) - 1; child.place == gone && last >= 0 {
		child.place = child.others[last]
		child.others = child.others[:last]
	} else if child.place == gone {
		child.place = place{}
	}
	child.listed--
	return child
}

// load reads a directory's entries, unless they are already loaded.
func (s *Server) load(n *node) error {
	if !n.isDir() {
		return unix.ENOTDIR
	}
	if n.dir != nil {
		return nil
	}
	var stored []volume.Entry
	var inImage []string
	var err error
	if n.stored {
		stored, err = s.list(n)
	}
	if err == nil && n.image != "" {
		inImage, err = s.image.names(n.image)
	}
	if err != nil {
		return err
	}
	n.dir = newDirectory()
	n.dir.inImage = make(map[string]bool, len(inImage))
	for _, name := range inImage {
		n.dir.inImage[name] = true
	}
	hidden := map[string]bool{}
	for _, e := range stored {
		if s.image != nil && e.Attr.IsWhiteout() {
			hidden[e.Name] = true
		} else if !isIncoming(n, e.Name) {
			n.attach(e.Name, s.nodeFor(n, e))
		}
	}
	for _, name := range inImage {
		if !hidden[name] && n.dir.byName[name] == nil {
			n.attach(name, s.add(&node{image: path.Join(n.image, name), links: 1}, idFor(n, name)))
		}
	}
	return nil
}

func (s *Server) list(n *node) (all []volume.Entry, _ error) {
	if err := s.queue.flush(); err != nil {
		return nil, err
	}
	for after := ""; ; after = all[len(all)-1].Name {
		entries, more, err := s.volume.List(n.path(), after)
		all = append(all, entries...)
		if err != nil || !more {
			return all, err
		}
	}
}

func isIncoming(dir *node, name string) bool {
	return strings.HasPrefix(name, volume.IncomingPrefix) && dir.id == rootID
}

// child returns nil if a directory has no such name.
func (s *Server) child(dir *node, name string) (*node, error) {
	if len(name) > volume.MaxName {
		return nil, unix.ENAMETOOLONG
	}
	if err := s.load(dir); err != nil {
		return nil, err
	}
	if found := dir.dir.byName[name]; found != nil {
		return found.node, s.fill(found.node)
	}
	if !isIncoming(dir, name) {
		return nil, nil
	}
	entries, err := s.list(dir)
	i := slices.IndexFunc(entries, func(e volume.Entry) bool { return e.Name == name })
	if err != nil || i < 0 {
		return nil, err
	}
	staged := s.nodeFor(dir, entries[i])
	dir.attach(name, staged)
	return staged, nil
}

func (s *Server) lookup(r *request) error {
	name := r.name()
	child, err := s.child(r.node, name)
	if err != nil {
		return err
	}
	if child == nil {
		put(r, entryOut{EntryValid: cacheForever}) // the kernel then caches that the name is missing
		return nil
	}
	if child.parent == nil {
		child.place = place{r.node, name}
	}
	put(r, child.entry())
	return nil
}

// readdir gives each name with its attributes, which spares the kernel a lookup for each.
func (s *Server) readdir(r *request) error {
	in := take[transferIn](r)
	dir := r.node
	if err := s.load(dir); err != nil {
		return err
	}
	limit := len(r.answer) + int(in.Size)
	add := func(name string, n *node, cookie uint64) (fits bool) {
		padding := -len(name) & 7
		if len(r.answer)+int(unsafe.Sizeof(entryOut{})+unsafe.Sizeof(dirent{}))+len(name)+padding > limit {
			return false
		}
		if cookie > uint64(len(dots)) {
			put(r, n.entry())
		} else {
			put(r, entryOut{})
		}
		put(r, dirent{Inode: n.id, Cookie: cookie, NameLength: uint32(len(name)), Type: n.attr.Type() >> 12})
		r.answer = append(r.answer, name...)
		r.answer = append(r.answer, make([]byte, padding)...)
		return true
	}
	after := uint64(in.Offset)
	for i, n := range []*node{dir, cmp.Or(dir.parent, dir)} {
		if cookie := uint64(i + 1); cookie > after {
			add(dots[i], n, cookie)
		}
	}
	first, _ := slices.BinarySearchFunc(dir.dir.slots, after+1, func(s *slot, cookie uint64) int {
		return cmp.Compare(s.cookie, cookie)
	})
	for _, slot := range dir.dir.slots[first:] {
		if slot.node == nil {
			continue
		}
		if s.fill(slot.node) == nil && !add(slot.name, slot.node, slot.cookie) {
			break
		}
	}
	return nil
}
