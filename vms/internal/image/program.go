package image

import (
	"cmp"
	"os"
	"path/filepath"
)

// installProgram moves a file to a directory that is named for its content, and makes path a link to it there. A
// running node has resolved that link, and so keeps the version of a VMM that its snapshots are marked with.
func installProgram(file, path string) error {
	id, err := Hash(file)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	version := filepath.Join("versions", id, filepath.Base(path))
	if err := os.MkdirAll(filepath.Join(dir, filepath.Dir(version)), 0o755); err != nil {
		return err
	}
	if err := cmp.Or(os.Chmod(file, 0o755), os.Rename(file, filepath.Join(dir, version))); err != nil {
		return err
	}
	if err := os.Symlink(version, file); err != nil {
		return err
	}
	return os.Rename(file, path)
}
