package sandbox

import "github.com/sandbar-edge/sandbar/internal/volume"

// BlockSize is the unit in which the content of files is stored and sent.
const BlockSize = volume.Block

// An Entry describes a file in a Diff, without its content. An Entry without a Type says that the file was removed.
type Entry struct {
	// Path is relative to the top of the tree, whose own path is "". It need not be UTF-8.
	Path    string   `cbor:"1,keyasint,omitempty"`
	Type    FileType `cbor:"2,keyasint,omitempty"`
	Mode    uint32   `cbor:"3,keyasint,omitempty"`
	UID     uint32   `cbor:"4,keyasint,omitempty"`
	GID     uint32   `cbor:"5,keyasint,omitempty"`
	ModTime int64    `cbor:"6,keyasint,omitempty"` // Unix nanoseconds
	Size    int64    `cbor:"7,keyasint,omitempty"`
	Target  string   `cbor:"8,keyasint,omitempty"`
}

// A DiffPart is one item of a Diff: either an Entry, or a block of the file whose Entry came last. A directory comes
// before its contents, and blocks come in order. Any part of a file that no block covers is zeros.
type DiffPart struct {
	Entry *Entry `cbor:"1,keyasint,omitempty"`
	Block int64  `cbor:"2,keyasint,omitempty"`
	Data  []byte `cbor:"3,keyasint,omitempty"` // valid only until take returns
}

// A Diff is the difference between two trees of files, as a stream. It calls take with each part, and stops at the
// first error.
type Diff func(take func(DiffPart) error) error

// JoinDiffs returns a diff that yields the given diffs one after another.
func JoinDiffs(all ...Diff) Diff {
	return func(take func(DiffPart) error) error {
		for _, diff := range all {
			if err := diff(take); err != nil {
				return err
			}
		}
		return nil
	}
}

// WriteDiff returns a diff that writes one small file.
func WriteDiff(name string, data []byte) Diff {
	return func(take func(DiffPart) error) error {
		err := take(DiffPart{Entry: &Entry{Path: name, Type: TypeFile, Size: int64(len(data))}})
		for at := 0; at < len(data) && err == nil; at += BlockSize {
			err = take(DiffPart{Block: int64(at / BlockSize), Data: data[at:min(at+BlockSize, len(data))]})
		}
		return err
	}
}

// RemoveDiff returns a diff that removes the named files.
func RemoveDiff(names ...string) Diff {
	return func(take func(DiffPart) error) (err error) {
		for i := 0; i < len(names) && err == nil; i++ {
			err = take(DiffPart{Entry: &Entry{Path: names[i]}})
		}
		return err
	}
}

// Content returns the content of the one small file that the diff writes, or nil if it writes none.
func (p Diff) Content() (data []byte, _ error) {
	err := p(func(part DiffPart) error {
		if part.Entry != nil {
			data = make([]byte, part.Entry.Size)
		} else {
			copy(data[part.Block*BlockSize:], part.Data)
		}
		return nil
	})
	return data, err
}
