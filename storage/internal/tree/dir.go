package tree

import (
	"iter"
	"slices"
	"strings"
)

// fanout makes a change in a directory of a million entries rewrite four nodes.
const fanout = 64

// A node is part of a directory's B-tree, sorted by name. Each entry of an inner node stands for a subtree, and has the
// least name in that subtree.
//
// Nodes are never changed in place. A node that becomes empty is dropped, and nodes are never merged.
type node struct {
	inner   bool
	entries []*Entry
}

var emptyNode = &node{}

func (e *Entry) open(c Chunks) (*node, error) {
	switch {
	case e.node != nil:
		return e.node, nil
	case e.ref.IsZero():
		return emptyNode, nil
	}
	return load(c, e.ref)
}

// search returns the index at which name is or would go. In an inner node, it returns the index of name's subtree.
func (n *node) search(name string) (int, bool) {
	i, found := slices.BinarySearchFunc(n.entries, name, func(e *Entry, name string) int {
		return strings.Compare(e.Name, name)
	})
	if n.inner && !found {
		i = max(i-1, 0)
	}
	return i, found
}

// Lookup returns the directory's entry with the given name, or nil. The caller must not change the entry.
func (e Entry) Lookup(c Chunks, name string) (*Entry, error) {
	for at := &e; ; {
		n, err := at.open(c)
		if err != nil {
			return nil, err
		}
		i, found := n.search(name)
		switch {
		case n.inner:
			at = n.entries[i]
		case found:
			return n.entries[i], nil
		default:
			return nil, nil
		}
	}
}

// Children yields, in order, a directory's entries whose names sort after after.
func (e Entry) Children(c Chunks, after string) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) { e.each(c, after, yield) }
}

func (e *Entry) each(c Chunks, after string, yield func(*Entry, error) bool) bool {
	n, err := e.open(c)
	if err != nil {
		yield(nil, err)
		return false
	}
	first, _ := n.search(after)
	for _, child := range n.entries[first:] {
		if n.inner && !child.each(c, after, yield) || !n.inner && child.Name > after && !yield(child, nil) {
			return false
		}
	}
	return true
}

// With returns the directory with child under name, or without name if child is nil.
func (e Entry) With(c Chunks, name string, child *Entry) (Entry, error) {
	if child != nil {
		named := *child
		// The clone keeps the name from holding a whole path in memory.
		named.Name, child = strings.Clone(name), &named
		e.Size = e.Size + child.Size
		e.Count = e.Count + child.Count + 1
	}
	parts, old, err := e.set(c, name, child)
	if err != nil {
		return e, err
	}
	if old != nil {
		e.Size = e.Size - old.Size
		e.Count = e.Count - old.Count - 1
	}
	clear(e.ref[:])
	switch len(parts) {
	case 0:
		e.node = nil
	case 1:
		e.node = parts[0].node
	default:
		e.node = &node{inner: true, entries: parts}
	}
	return e, nil
}

// set puts child under name in the subtree e. It returns the zero, one or two subtrees that replace e, and the entry
// that had the name before.
func (e *Entry) set(c Chunks, name string, child *Entry) (parts []*Entry, old *Entry, err error) {
	n, err := e.open(c)
	if err != nil {
		return nil, nil, err
	}
	i, found := n.search(name)
	end := i
	var middle []*Entry
	if n.inner {
		if middle, old, err = n.entries[i].set(c, name, child); err != nil {
			return nil, nil, err
		}
		end++
	} else {
		if found {
			old = n.entries[i]
			end++
		}
		if child != nil {
			middle = []*Entry{child}
		}
	}
	entries := slices.Concat(n.entries[:i], middle, n.entries[end:])
	size := fanout
	if len(entries) > fanout {
		size = fanout/2 + 1
	}
	for part := range slices.Chunk(entries, size) {
		parts = append(parts, &Entry{Name: part[0].Name, node: &node{inner: n.inner, entries: part}})
	}
	return parts, old, nil
}

// Graft returns the directory with child at the path that names spells out, or with that path removed if child is nil.
// The directories on the way must exist. The child's parent gets modTime, unless modTime is 0.
func (e Entry) Graft(c Chunks, names []string, child *Entry, modTime int64) (Entry, error) {
	if len(names) == 0 {
		return *child, nil
	}
	if len(names) > 1 {
		next, err := e.Lookup(c, names[0])
		if err != nil {
			return e, err
		}
		below, err := next.Graft(c, names[1:], child, modTime)
		if err != nil {
			return e, err
		}
		child = &below
	} else if modTime != 0 {
		e.ModTime = modTime
	}
	return e.With(c, names[0], child)
}
