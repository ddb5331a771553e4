package volume

import (
	"encoding/binary"
	"iter"
)

// Xattrs are a file's extended attributes in one string, which is how a tree stores them. Each name
// and each value follows its length as a varint. Anything malformed at the end is ignored.
type Xattrs string

// All yields each name with its value.
func (x Xattrs) All() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		rest := string(x)
		for {
			name, afterName, hasName := cutField(rest)
			value, afterValue, hasValue := cutField(afterName)
			if !hasName || !hasValue || !yield(name, value) {
				return
			}
			rest = afterValue
		}
	}
}

func cutField(text string) (field, rest string, ok bool) {
	length, size := binary.Uvarint([]byte(text[:min(len(text), binary.MaxVarintLen16)]))
	if size <= 0 || length > uint64(len(text)-size) {
		return "", "", false
	}
	end := size + int(length)
	return text[size:end], text[end:], true
}

// Get returns one attribute's value.
func (x Xattrs) Get(name string) (value string, found bool) {
	for other, value := range x.All() {
		if other == name {
			return value, true
		}
	}
	return "", false
}

// With returns the attributes with one added or replaced.
func (x Xattrs) With(name, value string) Xattrs { return x.Without(name) + encodeXattr(name, value) }

// Without returns the attributes with one removed.
func (x Xattrs) Without(name string) Xattrs {
	var kept Xattrs
	for other, value := range x.All() {
		if other != name {
			kept += encodeXattr(other, value)
		}
	}
	return kept
}

func encodeXattr(name, value string) Xattrs {
	var encoded []byte
	for _, field := range []string{name, value} {
		encoded = binary.AppendUvarint(encoded, uint64(len(field)))
		encoded = append(encoded, field...)
	}
	return Xattrs(encoded)
}
