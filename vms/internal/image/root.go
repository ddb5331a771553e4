package image

import (
	"cmp"
	"io"
	"os"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
)

// maxRoot is well over the largest image, with a block for each of its files.
const maxRoot = 256 << 30

// WriteRoot makes a Root from the tar archive that fill writes. It stops as soon as check fails. The same archive
// always gives the same bytes, provided that each directory comes before its entries.
func WriteRoot(name string, fill func(io.Writer) error, check func() error) error {
	f, err := os.Create(name)
	if err != nil {
		return err
	}
	r, w := io.Pipe()
	filled := make(chan struct{})
	go func() {
		defer close(filled)
		w.CloseWithError(fill(checkedWriter{w, check}))
	}()
	err = tar2ext4.ConvertTarToExt4(r, f, tar2ext4.MaximumDiskSize(maxRoot))
	r.Close()
	<-filled
	return cmp.Or(err, f.Chmod(0o644), f.Close()) // for VMMs, which have users of their own
}

// A checkedWriter calls check before each write, and fails with its error.
type checkedWriter struct {
	io.Writer
	check func() error
}

func (c checkedWriter) Write(p []byte) (int, error) {
	if err := c.check(); err != nil {
		return 0, err
	}
	return c.Writer.Write(p)
}
