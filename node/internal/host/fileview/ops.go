package fileview

import "github.com/sandbar-edge/sandbar/internal/sandbox"

// These are the operations that the tree and a guest both have.

func (v *view) Stat(path string, follow bool) (info sandbox.FileInfo, resolved string, _ error) {
	err := v.read(func(files sandbox.FileOps) (err error) {
		info, resolved, err = files.Stat(path, follow)
		return err
	})
	return info, resolved, err
}

func (v *view) List(path, after string, limit int) (list []sandbox.FileInfo, _ error) {
	err := v.read(func(files sandbox.FileOps) (err error) {
		list, err = files.List(path, after, limit)
		return err
	})
	return list, err
}

func (v *view) ReadAt(path string, p []byte, offset int64) (n int, _ error) {
	err := v.read(func(files sandbox.FileOps) (err error) {
		n, err = files.ReadAt(path, p, offset)
		return err
	})
	return n, err
}

func (v *view) WriteAt(path string, p []byte, how sandbox.Write) error {
	return v.write(func(files sandbox.FileOps) error { return files.WriteAt(path, p, how) })
}

func (v *view) Mkdir(path string, mode uint32, parents bool) (first string, _ error) {
	err := v.write(func(files sandbox.FileOps) (err error) {
		first, err = files.Mkdir(path, mode, parents)
		return err
	})
	return first, err
}

func (v *view) Remove(path string, recursive bool) error {
	return v.write(func(files sandbox.FileOps) error { return files.Remove(path, recursive) })
}

func (v *view) Rename(from, to string) error {
	return v.write(func(files sandbox.FileOps) error { return files.Rename(from, to) })
}

func (v *view) Symlink(target, path string) error {
	return v.write(func(files sandbox.FileOps) error { return files.Symlink(target, path) })
}

func (v *view) SetAttrs(path string, attrs sandbox.Attrs) error {
	return v.write(func(files sandbox.FileOps) error { return files.SetAttrs(path, attrs) })
}
