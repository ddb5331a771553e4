// Package image builds and finds the images that guests start from.
//
// The directory of all installed parts is called the home. It holds each image in images/ID/, and for each template a
// file templates/NAME with the ID of its latest image. An image never changes, and its ID is a hash of its files.
package image

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/cavaliergopher/cpio"
)

// The files of an image.
const (
	// Root is an ext4 file system, which is only ever read.
	Root = "root"
	// Kernel is not compressed, as Firecracker needs.
	Kernel = "kernel"
	// Modules is the part of an initramfs that holds the kernel's modules.
	Modules = "modules"
)

// Files lists the files of an image, in the order in which they are hashed.
var Files = []string{Root, Kernel, Modules}

// IDPattern matches an ID.
var IDPattern = regexp.MustCompile(`^[0-9a-f]{24}$`)

// Dir is where an image is in a home.
func Dir(home, id string) string { return filepath.Join(home, "images", id) }

// Latest returns the ID of each template's latest image.
func Latest(home string) (map[string]string, error) {
	entries, err := os.ReadDir(filepath.Join(home, "templates"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	ids := map[string]string{}
	for _, entry := range entries {
		text, _ := os.ReadFile(filepath.Join(home, "templates", entry.Name()))
		if id := strings.TrimSpace(string(text)); IDPattern.MatchString(id) {
			if _, err := os.Stat(filepath.Join(Dir(home, id), Root)); err == nil {
				ids[entry.Name()] = id
			}
		}
	}
	for template, other := range Shared {
		if ids[other] != "" {
			ids[template] = ids[other]
		}
	}
	return ids, nil
}

// Hash returns an ID for the content of some files.
func Hash(names ...string) (string, error) {
	sum := sha256.New()
	for _, name := range names {
		f, err := os.Open(name)
		if err != nil {
			return "", err
		}
		size, err := io.Copy(sum, f)
		f.Close()
		if err != nil {
			return "", err
		}
		fmt.Fprintln(sum, size)
	}
	return hex.EncodeToString(sum.Sum(nil)[:12]), nil
}

// WriteInitrd writes an initramfs with an image's modules and the agent. The agent is not part of the image, so a new
// release of Sandbar needs no new images.
func WriteInitrd(name, imageDir, agent string) error {
	modules, err := os.ReadFile(filepath.Join(imageDir, Modules))
	if err != nil {
		return err
	}
	init, err := os.ReadFile(agent)
	if err != nil {
		return err
	}
	return os.WriteFile(name, append(modules, archive("", member{"init", init})...), 0o644)
}

type member struct {
	name string
	data []byte
}

// archive returns a cpio archive of files in a directory. The kernel unpacks one after another.
func archive(dir string, members ...member) []byte {
	var out strings.Builder // which cannot fail
	w := cpio.NewWriter(&out)
	if dir != "" {
		w.WriteHeader(&cpio.Header{Name: dir, Mode: cpio.TypeDir | 0o755})
	}
	for _, m := range members {
		w.WriteHeader(
			&cpio.Header{Name: filepath.Join(dir, m.name), Mode: cpio.TypeReg | 0o755, Size: int64(len(m.data))},
		)
		w.Write(m.data)
	}
	w.Close()
	return []byte(out.String())
}
