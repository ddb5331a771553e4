package state

import (
	"slices"
	"sort"
	"strings"

	"github.com/google/btree"
)

// pageSize balances the garbage collector's work, which falls with larger pages, against the copying at each change.
const pageSize = 32

// A table is an ordered map from a key to a text and a value. It packs entries into pages, so that the garbage
// collector need not visit an object for each entry, which took seconds of every cycle with a million sandboxes. For
// the same reason, a value should point only to things that many values share. The strings that a table returns are
// copies, so they keep no page alive.
type table[V any] struct {
	pages *btree.BTreeG[*page[V]]
	size  int
}

// A page holds consecutive entries. It is never empty, and is never changed in place.
type page[V any] struct {
	first   string // the first key
	strings string // each entry's key, followed by its text
	entries []entry[V]
}

type entry[V any] struct {
	value       V
	keyEnd, end uint32
}

func newTable[V any]() table[V] {
	return table[V]{pages: btree.NewG(32, func(a, b *page[V]) bool { return a.first < b.first })}
}

// clone returns a copy that later changes do not affect. Like put, it needs exclusive access to the table.
func (t *table[V]) clone() table[V] { return table[V]{t.pages.Clone(), t.size} }

func (p *page[V]) start(i int) uint32 {
	if i == 0 {
		return 0
	}
	return p.entries[i-1].end
}

func (p *page[V]) key(i int) string { return p.strings[p.start(i):p.entries[i].keyEnd] }

func (p *page[V]) at(i int) (key, text string, value V) {
	e := &p.entries[i]
	start := p.start(i)
	both := strings.Clone(p.strings[start:e.end])
	return both[:e.keyEnd-start], both[e.keyEnd-start:], e.value
}

// find returns the page in which a key belongs, and the key's index in that page.
func (t *table[V]) find(key string) (p *page[V], i int, found bool) {
	t.pages.DescendLessOrEqual(&page[V]{first: key}, func(last *page[V]) bool {
		p = last
		return false
	})
	if p == nil {
		p, found = t.pages.Min()
		if !found {
			p = &page[V]{}
		}
	}
	i, found = sort.Find(len(p.entries), func(i int) int { return strings.Compare(key, p.key(i)) })
	return p, i, found
}

func (t *table[V]) get(key string) (text string, value V, found bool) {
	p, i, found := t.find(key)
	if found {
		_, text, value = p.at(i)
	}
	return text, value, found
}

// ascend visits the entries from a key on, until each returns false.
func (t *table[V]) ascend(from string, each func(key, text string, value V) bool) {
	first, i, _ := t.find(from)
	t.pages.AscendGreaterOrEqual(first, func(p *page[V]) bool {
		for ; i < len(p.entries); i++ {
			if !each(p.at(i)) {
				return false
			}
		}
		i = 0
		return true
	})
}

func (t *table[V]) put(key, text string, value V) (was V, replaced bool) {
	p, i, replaced := t.find(key)
	next := i
	if replaced {
		was = p.entries[i].value
		next = i + 1
	}
	t.replace(p, p.splice(i, next, key+text, entry[V]{value, uint32(len(key)), uint32(len(key) + len(text))}))
	return was, replaced
}

func (t *table[V]) delete(key string) {
	if p, i, found := t.find(key); found {
		t.replace(p, p.splice(i, i+1, ""))
	}
}

func (t *table[V]) replace(old, p *page[V]) {
	t.size += len(p.entries) - len(old.entries)
	if len(old.entries) > 0 && (len(p.entries) == 0 || p.first != old.first) {
		t.pages.Delete(old)
	}
	if n := len(p.entries); n > pageSize {
		t.pages.ReplaceOrInsert(p.splice(n/2, n, ""))
		t.pages.ReplaceOrInsert(p.splice(0, n/2, ""))
	} else if n > 0 {
		t.pages.ReplaceOrInsert(p)
	}
}

// splice returns a copy of the page in which others replace the entries from i up to j. Text holds the keys and texts
// of others, whose offsets are relative to it.
func (p *page[V]) splice(i, j int, text string, others ...entry[V]) *page[V] {
	from := p.start(i)
	to := p.start(j)
	next := &page[V]{
		strings: strings.Join([]string{p.strings[:from], text, p.strings[to:]}, ""),
		entries: slices.Concat(p.entries[:i], others, p.entries[j:]),
	}
	for k := i; k < len(next.entries); k++ {
		shift := from
		if k >= i+len(others) {
			shift += uint32(len(text)) - to
		}
		next.entries[k].keyEnd += shift
		next.entries[k].end += shift
	}
	if len(next.entries) > 0 {
		next.first = next.key(0)
	}
	return next
}
