package sandbox

import "github.com/sandbar-edge/sandbar/internal/volume"

// BlockSize is the unit in which the content of files is stored and sent.
const BlockSize = volume.Block

// An Entry is all of a file but its content. Without a Type it says that the file is gone.
type Entry struct {
	// Path starts below the top of the tree, which is "". It need not be UTF-8.
	Path    string   `cbor:"1,keyasint,omitempty"`
	Type    FileType `cbor:"2,keyasint,omitempty"`
	Mode    uint32   `cbor:"3,keyasint,omitempty"`
	UID     uint32   `cbor:"4,keyasint,omitempty"`
	GID     uint32   `cbor:"5,keyasint,omitempty"`
	ModTime int64    `cbor:"6,keyasint,omitempty"` // Unix nanoseconds
	Size    int64    `cbor:"7,keyasint,omitempty"`
	Target  string   `cbor:"8,keyasint,omitempty"`
}

// A Piece is part of the difference between two trees: an entry, or a block of the file
// whose entry came last. A directory comes before what it holds, and blocks come in
// order. What they leave out of a file is zeros.
type Piece struct {
	Entry *Entry `cbor:"1,keyasint,omitempty"`
	Block int64  `cbor:"2,keyasint,omitempty"`
	Data  []byte `cbor:"3,keyasint,omitempty"` // valid until the piece has been taken
}

// Pieces calls take with each piece of a difference, until that fails.
type Pieces func(take func(Piece) error) error

// Joined is some differences, one after another.
func Joined(all ...Pieces) Pieces {
	return func(take func(Piece) error) error {
		for _, pieces := range all {
			if err := pieces(take); err != nil {
				return err
			}
		}
		return nil
	}
}

// Writing is the difference that makes one small file.
func Writing(name string, data []byte) Pieces {
	return func(take func(Piece) error) error {
		err := take(Piece{Entry: &Entry{Path: name, Type: TypeFile, Size: int64(len(data))}})
		for at := 0; at < len(data) && err == nil; at += BlockSize {
			err = take(Piece{Block: int64(at / BlockSize), Data: data[at:min(at+BlockSize, len(data))]})
		}
		return err
	}
}

// Removing is the difference that removes some files.
func Removing(names ...string) Pieces {
	return func(take func(Piece) error) (err error) {
		for i := 0; i < len(names) && err == nil; i++ {
			err = take(Piece{Entry: &Entry{Path: names[i]}})
		}
		return err
	}
}

// Content is that of the one small file that p makes, or nil if it makes none.
func (p Pieces) Content() (data []byte, _ error) {
	err := p(func(piece Piece) error {
		if piece.Entry != nil {
			data = make([]byte, piece.Entry.Size)
		} else {
			copy(data[piece.Block*BlockSize:], piece.Data)
		}
		return nil
	})
	return data, err
}
