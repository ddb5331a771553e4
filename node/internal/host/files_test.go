package host

import (
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func FuzzARangeStaysInsideItsFile(f *testing.F) {
	for _, header := range []string{"bytes=0-0", "bytes=-0", "bytes=-9", "bytes=5-2", "bytes=1-99999999999999999999",
		"bytes=0-1,3-4"} {
		f.Add(header, uint16(4))
	}
	f.Fuzz(func(t *testing.T, header string, size uint16) {
		file := op.File{Info: sandbox.FileInfo{Size: int64(size)}, Length: int64(size)}
		if narrow(&file, header) == nil &&
			(file.Offset < 0 || file.Partial && file.Length < 1 || file.Offset+file.Length > int64(size)) {
			t.Errorf("%+v", file)
		}
	})
}
