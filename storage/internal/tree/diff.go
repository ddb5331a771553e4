package tree

import "path"

// Diff calls changed for each path at which the saved directories a and b differ, with dir as the prefix. A directory
// comes before its contents. Diff does not descend into a directory that only one side has, and it skips the parts of a
// B-tree that both sides share.
func Diff(c Chunks, dir string, a, b Entry, changed func(path string, was, is *Entry) error) error {
	left := cursor{{&a, true}}
	right := cursor{{&b, true}}
	for len(left)+len(right) > 0 {
		var err error
		switch l, r := left.top(), right.top(); {
		case l.subtree && r.subtree && l.ref == r.ref:
			left.pop()
			right.pop()
		case l.subtree && r.subtree:
			if err = left.open(c); err == nil {
				err = right.open(c)
			}
		case l.subtree && (r.Entry == nil || l.Name <= r.Name):
			err = left.open(c)
		case r.subtree && (l.Entry == nil || r.Name <= l.Name):
			err = right.open(c)
		case r.Entry == nil || l.Entry != nil && l.Name < r.Name:
			err = changed(path.Join(dir, l.Name), left.pop(), nil)
		case l.Entry == nil || r.Name < l.Name:
			err = changed(path.Join(dir, r.Name), nil, right.pop())
		case *left.pop() != *right.pop():
			err = changed(path.Join(dir, l.Name), l.Entry, r.Entry)
			if err == nil && l.Kind == Dir && r.Kind == Dir {
				err = Diff(c, path.Join(dir, l.Name), *l.Entry, *r.Entry, changed)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A cursor is a stack of the parts of a directory that Diff has not yet visited, with the next on top. An item is an
// entry, or an unopened subtree whose entries start at the item's name.
type cursor []item

type item struct {
	*Entry
	subtree bool
}

func (cu cursor) top() item {
	if len(cu) == 0 {
		return item{}
	}
	return cu[len(cu)-1]
}

func (cu *cursor) pop() *Entry {
	top := cu.top()
	*cu = (*cu)[:len(*cu)-1]
	return top.Entry
}

func (cu *cursor) open(c Chunks) error {
	n, err := cu.pop().open(c)
	if err != nil {
		return err
	}
	for i := len(n.entries) - 1; i >= 0; i-- {
		*cu = append(*cu, item{n.entries[i], n.inner})
	}
	return nil
}
