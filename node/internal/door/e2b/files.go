package e2b

import (
	"errors"
	"io/fs"
	"net/http"
	"path"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/files"
)

const (
	filesystem = "/filesystem.Filesystem/"
	maxEntries = 100_000
)

type atPath struct {
	Path  string
	Depth int
}

func (d *Door) fileRoutes() {
	d.envd("GET /health", false, streamedBody, func(v *envdCall) error {
		v.w.WriteHeader(http.StatusNoContent)
		return nil
	})
	d.envd("GET /files", false, streamedBody, (*envdCall).download)
	d.envd("POST /files", false, streamedBody, (*envdCall).upload)
	unary(d, filesystem+"Stat", func(v *envdCall, in *atPath) (message, error) { return v.entryAt(in.Path) })
	unary(d, filesystem+"MakeDir", (*envdCall).makeDir)
	unary(d, filesystem+"Move", (*envdCall).move)
	unary(d, filesystem+"Remove", (*envdCall).remove)
	unary(d, filesystem+"ListDir", (*envdCall).listDir)
}

func (v *envdCall) makeDir(in *atPath) (message, error) {
	if existing, err := v.stat(in.Path, true); err == nil {
		if existing.Type == sandbox.TypeDir {
			return nil, sandbox.FileExists.Errorf("%q already exists", v.absolute(in.Path))
		}
		return nil, sandbox.NotDirectory.Errorf("%q exists, and is not a directory", v.absolute(in.Path))
	}
	if err := files.MakeDir.Do(v.ctx, v.target(), v.sandbarPath(in.Path)); err != nil {
		return nil, err
	}
	return v.entryAt(in.Path)
}

// move creates the destination's parents, but only if the source exists.
func (v *envdCall) move(in *struct{ Source, Destination string }) (message, error) {
	if _, err := v.stat(in.Source, false); err != nil {
		return nil, err
	}
	rename := files.RenameRequest{From: v.sandbarPath(in.Source), To: v.sandbarPath(in.Destination)}
	if err := files.MakeDir.Do(v.ctx, v.target(), path.Dir(rename.To)); err != nil {
		return nil, err
	}
	if err := files.Rename.Do(v.ctx, v.target(), rename); err != nil {
		return nil, err
	}
	return v.entryAt(in.Destination)
}

func (v *envdCall) remove(in *atPath) (message, error) {
	if in.Path == "" {
		return nil, sandbox.InvalidPath.Errorf("give a path to remove")
	}
	err := files.Remove.Do(v.ctx, v.target(), files.RemoveInput{Path: v.sandbarPath(in.Path), Recursive: true})
	if errors.Is(err, sandbox.FileNotFound) {
		return nil, nil
	}
	return nil, err
}

func (v *envdCall) listDir(in *atPath) (message, error) {
	entries, err := v.walk([]message{}, v.absolute(in.Path), max(in.Depth, 1))
	return message{"entries": entries}, err
}

func (v *envdCall) stat(name string, resolve bool) (sandbox.FileInfo, error) {
	found, err := files.Stat.Call(v.ctx, v.target(), files.StatInput{Path: v.sandbarPath(name), Resolve: resolve})
	return found.Info, err
}

func (v *envdCall) entryAt(name string) (message, error) {
	info, err := v.stat(name, false)
	return message{"entry": entry(v.absolute(name), info)}, err
}

// account names a user or a group by its ID.
func account(id uint32) string {
	switch id {
	case 0:
		return "root"
	case 1000:
		return "user"
	}
	return strconv.Itoa(int(id))
}

func entry(name string, info sandbox.FileInfo) message {
	e := message{
		"name":         path.Base(name),
		"path":         name,
		"size":         strconv.FormatInt(info.Size, 10),
		"mode":         info.Mode & 0o777,
		"owner":        account(info.UID),
		"group":        account(info.GID),
		"modifiedTime": info.ModifiedAt,
	}
	mode := fs.FileMode(info.Mode & 0o777)
	e["type"] = "FILE_TYPE_FILE"
	switch info.Type {
	case sandbox.TypeDir:
		e["type"] = "FILE_TYPE_DIRECTORY"
		e["size"] = strconv.FormatInt(max(info.Size, 4096), 10) // On a disk, a directory takes a block at least.
		mode |= fs.ModeDir
	case sandbox.TypeSymlink:
		e["type"] = "FILE_TYPE_SYMLINK"
		e["symlinkTarget"] = info.Target
		mode |= fs.ModeSymlink
		if !path.IsAbs(info.Target) {
			e["symlinkTarget"] = path.Join(path.Dir(name), info.Target)
		}
	}
	e["permissions"] = mode.String()
	return e
}

// walk appends the entries of a directory, and those of its subdirectories down to a depth.
func (v *envdCall) walk(entries []message, dir string, depth int) ([]message, error) {
	in := files.ListInput{Path: v.sandbarPath(dir), Limit: maxEntries + 1 - len(entries)}
	listed, err := files.List.Call(v.ctx, v.target(), in)
	for _, info := range listed {
		name := path.Join(dir, info.Name)
		entries = append(entries, entry(name, info))
		if len(entries) > maxEntries {
			return nil, sandbox.TooLarge.Errorf(
				"there are more than %d entries; list a directory further down, or to a smaller depth",
				maxEntries,
			)
		}
		if info.Type == sandbox.TypeDir && depth > 1 {
			entries, err = v.walk(entries, name, depth-1)
			if err != nil && !errors.Is(err, sandbox.FileNotFound) { // A directory may be removed during the walk.
				return nil, err
			}
			err = nil
		}
	}
	return entries, err
}
