package main

import (
	"encoding/binary"
	"maps"
	"slices"
	"unicode/utf16"
)

// This file writes two of ICU's formats, for little-endian machines: a resource bundle, which its uresdata.h describes,
// and a package, which its ucmndata.h does.

// A resource is one of these, or a string, an int or a []byte.
type (
	table   map[string]any
	array   []any
	numbers []int32
)

// A reference to a resource has its kind in the top four bits, and below them its position in words of four bytes.
const (
	kindString  = 0
	kindBytes   = 1
	kindTable   = 4
	kindInt     = 7
	kindArray   = 8
	kindNumbers = 14
)

func appendWords[T int | int32 | uint32](data []byte, words ...T) []byte {
	for _, word := range words {
		data = binary.LittleEndian.AppendUint32(data, uint32(word))
	}
	return data
}

func pad(data []byte, multiple int) []byte {
	return append(data, make([]byte, -len(data)&(multiple-1))...)
}

// header starts each of ICU's data files. It has 32 bytes.
func header(format string, major, minor byte) []byte {
	sizes := []byte{32, 0, 0xda, 0x27, 20, 0, 0, 0} // of the header, and of its part after those two magic bytes
	machine := []byte{0, 0, 2, 0}                   // little-endian, ASCII, and characters of two bytes
	return pad(slices.Concat(sizes, machine, []byte(format), []byte{major, minor}), 32)
}

type bundleWriter struct {
	data []byte
	keys map[string]int // their positions in bytes
}

// encodeBundle writes the root's reference, the bundle's index, all keys, and then the resources.
func encodeBundle(root table) []byte {
	const indexLength, noFallback = 6, 1
	w := bundleWriter{data: make([]byte, 4*(1+indexLength)), keys: map[string]int{}}
	w.writeKeys(root)
	w.data = pad(w.data, 4)
	keysEnd := len(w.data) / 4
	reference := w.write(root)
	end := len(w.data) / 4
	copy(w.data, appendWords(appendWords(nil, reference), indexLength, keysEnd, end, end, len(w.keys), noFallback))
	return append(header("ResB", 1, 2), w.data...)
}

func (w *bundleWriter) writeKeys(resource any) {
	switch r := resource.(type) {
	case array:
		for _, item := range r {
			w.writeKeys(item)
		}
	case table:
		for _, key := range slices.Sorted(maps.Keys(r)) {
			if w.keys[key] == 0 {
				w.keys[key] = len(w.data)
				w.data = append(w.data, key+"\x00"...)
			}
			w.writeKeys(r[key])
		}
	}
}

// write returns the reference to a resource, which it writes after all that the resource holds.
func (w *bundleWriter) write(resource any) uint32 {
	switch r := resource.(type) {
	case int:
		return kindInt<<28 | uint32(r)&(1<<28-1)
	case string:
		units := utf16.Encode([]rune(r + "\x00"))
		text, _ := binary.Append(nil, binary.LittleEndian, units)
		return w.writeItem(kindString, len(units)-1, text)
	case []byte:
		return w.writeItem(kindBytes, len(r), r)
	case numbers:
		return w.writeItem(kindNumbers, len(r), appendWords(nil, r...))
	case array:
		var references []byte
		for _, item := range r {
			references = appendWords(references, w.write(item))
		}
		return w.writeItem(kindArray, len(r), references)
	}
	var keys, references []byte
	entries := resource.(table)
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		keys = appendWords(keys, w.keys[key])
		references = appendWords(references, w.write(entries[key]))
	}
	return w.writeItem(kindTable, len(entries), append(keys, references...))
}

func (w *bundleWriter) writeItem(kind uint32, length int, content []byte) uint32 {
	reference := kind<<28 | uint32(len(w.data)/4)
	w.data = pad(append(appendWords(w.data, length), content...), 4)
	return reference
}

// encodePackage names a bundle as the ICU of each of the two engines looks for it. The names are in order.
func encodePackage(bundle []byte) []byte {
	names := []string{"icudt71l/zoneinfo64.res", "icudt74l/zoneinfo64.res"}
	const bundleAt = 128 // which is past the names
	contents := appendWords(nil, len(names))
	var text []byte
	for _, name := range names {
		contents = appendWords(contents, 4+8*len(names)+len(text), bundleAt)
		text = append(text, name+"\x00"...)
	}
	return slices.Concat(header("CmnD", 1, 0), pad(append(contents, text...), bundleAt), bundle)
}
