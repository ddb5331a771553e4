// Package pyodide finds and unpacks Pyodide, which is CPython as WebAssembly, and holds the
// Python that makes it run cells.
package pyodide

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/evanw/esbuild/pkg/api"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/pycell"
)

const (
	// Release is the npm package that the runtime is written against. Its snapshots are not a stable interface.
	Release  = "pyodide@314.0.8"
	fileName = "pyodide-314.0.8.tgz"
	checksum = "9a52704e0ae5b07aaacb8e4fed9f1658e8024694a078695ea45ac79dee4cefcb"
	// maxBytes is a few times the size of the package.
	maxBytes = 32 << 20
)

var (
	//go:embed cells.py
	kernel string
	//go:embed outside.py
	outside []byte
)

// Read returns the package that is installed in a directory.
func Read(dir string) ([]byte, error) { return read(filepath.Join(dir, fileName)) }

func read(file string) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBytes))
	if sum := fmt.Sprintf("%x", sha256.Sum256(data)); err == nil && sum != checksum {
		return nil, fmt.Errorf(
			`%s is not what "npm pack %s" gives: its SHA-256 is %s, not %s`,
			file,
			Release,
			sum,
			checksum,
		)
	}
	return data, err
}

// Install copies the package into a directory: from a file, or without one from where npm finds it.
func Install(ctx context.Context, dir, file string) error {
	if _, err := Read(dir); err == nil && file == "" {
		return nil
	}
	if file == "" {
		temp, err := os.MkdirTemp("", "sandbar-pyodide")
		if err != nil {
			return err
		}
		defer os.RemoveAll(temp)
		pack := exec.CommandContext(ctx, "npm", "pack", "--loglevel=error", Release)
		pack.Dir = temp
		pack.Stderr = os.Stderr
		file = filepath.Join(temp, fileName)
		if pack.Run() != nil {
			return fmt.Errorf(
				`npm is missing, or could not fetch Pyodide; run "npm pack %s" where that works, `+
					`and name its file here`,
				Release,
			)
		}
	}
	data, err := read(file)
	if err == nil {
		err = os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return err
	}
	installed := filepath.Join(dir, fileName)
	return cmp.Or(disk.Replace(vfs.Default, installed, data), os.Chmod(installed, 0o644)) // for the service's user
}

// Unpack returns the files from which an interpreter starts, by name. It converts Pyodide's two scripts to the
// runtime's form of library.
func Unpack(archive []byte) (map[string][]byte, error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{"cells.py": []byte(pycell.Into(kernel)), "outside.py": outside}
	for entries := tar.NewReader(unzipped); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err != nil {
			return nil, err
		}
		data := make([]byte, entry.Size)
		if _, err := io.ReadFull(entries, data); err != nil {
			return nil, err
		}
		switch name := path.Base(entry.Name); path.Ext(name) {
		case ".wasm", ".zip", ".json":
			files[name] = data
		case ".mjs":
			script := api.Transform(
				string(data),
				api.TransformOptions{Format: api.FormatCommonJS, MinifyWhitespace: true},
			)
			if len(script.Errors) > 0 {
				return nil, fmt.Errorf("%s: %s", name, script.Errors[0].Text)
			}
			files[name] = append([]byte(`"use strict";`), script.Code...)
		}
	}
}
