package cli

import (
	"archive/tar"
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// pack writes a file or a directory as a tar stream, in which its name is name. If skip is not nil, pack asks it about
// each path below the directory, and leaves out the paths for which it returns true.
func pack(w io.Writer, from, name string, skip func(string, fs.FileInfo) (bool, error)) error {
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(w, 256<<10)
	out := tar.NewWriter(buffered)
	err = filepath.Walk(from, func(file string, info fs.FileInfo, err error) error {
		below, _ := filepath.Rel(from, file)
		if skip != nil && below != "." && info != nil { // A path can be skipped even if it cannot be read.
			if skipped, err := skip(below, info); skipped || err != nil {
				return err
			}
		}
		if err != nil {
			return err
		}
		if info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			fmt.Fprintf(os.Stderr, "sandbar: skipped %q, which is a device, pipe or socket\n", file)
			return nil
		}
		target, _ := os.Readlink(file) // This fails, and gives "", for anything but a link.
		header, err := tar.FileInfoHeader(info, target)
		if err != nil {
			return err
		}
		header.Name = path.Join(name, filepath.ToSlash(below))
		header.Format = tar.FormatPAX
		if err := out.WriteHeader(header); err != nil || !info.Mode().IsRegular() {
			return err
		}
		content, err := os.Open(file)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.Copy(out, content)
		return err
	})
	if err != nil {
		return err
	}
	return cmp.Or(out.Close(), buffered.Flush())
}

// unpack writes a sandbox's tar stream into dir. It writes nowhere else, whatever links the stream holds. If name is
// not empty, the stream is a single file, which gets that name.
func unpack(r io.Reader, dir, name string, p *progress) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var dirs []*tar.Header
	for in := tar.NewReader(r); ; {
		header, err := in.Next()
		if err == io.EOF {
			break
		}
		if err != nil {
			return err
		}
		if name != "" {
			header.Name = name
			p.total.Store(header.Size)
		}
		if header.Typeflag == tar.TypeDir {
			dirs = append(dirs, header)
			err = root.MkdirAll(header.Name, 0o700)
		} else {
			err = replace(root, header, in)
		}
		if err != nil {
			return err
		}
	}
	// Directories get their modes last, because a mode may forbid writing.
	for _, header := range slices.Backward(dirs) {
		if err := setAttrs(root, header.Name, header); err != nil {
			return err
		}
	}
	return nil
}

// setAttrs sets a file's times and mode. The sandbox is not trusted, so setAttrs drops the setuid bit and the right of
// other users to write.
func setAttrs(root *os.Root, name string, header *tar.Header) error {
	return cmp.Or(root.Chtimes(name, header.ModTime, header.ModTime), root.Chmod(name, fs.FileMode(header.Mode)&0o775))
}

// replace writes a file under a temporary name and then renames it, so that a broken copy leaves the old file intact.
func replace(root *os.Root, header *tar.Header, content io.Reader) error {
	partial := path.Join(path.Dir(header.Name), ".sandbar-"+rand.Text())
	defer root.Remove(partial)
	if header.Typeflag == tar.TypeSymlink {
		if err := root.Symlink(header.Linkname, partial); err != nil {
			return err
		}
		return root.Rename(partial, header.Name)
	}
	f, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	if err := errors.Join(err, f.Close(), setAttrs(root, partial, header)); err != nil {
		return err
	}
	return root.Rename(partial, header.Name)
}
