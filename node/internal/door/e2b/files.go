package e2b

import (
	"cmp"
	"errors"
	"io/fs"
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
	d.inside("GET /health", false, 0, func(v *visit) error {
		v.w.WriteHeader(204)
		return nil
	})
	d.inside("GET /files", false, 0, (*visit).download)
	d.inside("POST /files", false, 0, (*visit).upload)
	unary(d, filesystem+"Stat", func(v *visit, in *atPath) (message, error) { return v.entryAt(in.Path) })
	unary(d, filesystem+"MakeDir", func(v *visit, in *atPath) (message, error) {
		if there, err := v.stat(in.Path, true); err == nil && there.Type == sandbox.TypeDir {
			return nil, sandbox.FileExists.Errorf("%q already exists", v.absolute(in.Path))
		} else if err == nil {
			return nil, sandbox.NotDirectory.Errorf("%q exists, and is not a directory", v.absolute(in.Path))
		} else if err := files.MakeDir.Do(v.ctx, v.target(), v.ours(in.Path)); err != nil {
			return nil, err
		}
		return v.entryAt(in.Path)
	})
	unary(d, filesystem+"Move", func(v *visit, in *struct{ Source, Destination string }) (message, error) {
		if _, err := v.stat(in.Source, false); err != nil {
			return nil, err
		}
		if err := files.MakeDir.Do(v.ctx, v.target(), path.Dir(v.ours(in.Destination))); err != nil {
			return nil, err
		}
		move := files.RenameRequest{From: v.ours(in.Source), To: v.ours(in.Destination)}
		if err := files.Rename.Do(v.ctx, v.target(), move); err != nil {
			return nil, err
		}
		return v.entryAt(in.Destination)
	})
	unary(d, filesystem+"Remove", func(v *visit, in *atPath) (message, error) {
		if in.Path == "" {
			return nil, sandbox.InvalidPath.Errorf("give a path to remove")
		}
		err := files.Remove.Do(v.ctx, v.target(), files.RemoveInput{Path: v.ours(in.Path), Recursive: true})
		if !errors.Is(err, sandbox.FileNotFound) {
			return nil, err
		}
		return nil, nil
	})
	unary(d, filesystem+"ListDir", func(v *visit, in *atPath) (message, error) {
		entries, err := v.walk([]message{}, v.absolute(in.Path), max(in.Depth, 1))
		return message{"entries": entries}, err
	})
}

func (v *visit) stat(name string, resolve bool) (sandbox.FileInfo, error) {
	found, err := files.Stat.Call(v.ctx, v.target(), files.StatInput{Path: v.ours(name), Resolve: resolve})
	return found.Info, err
}

func (v *visit) entryAt(name string) (message, error) {
	info, err := v.stat(name, false)
	return message{"entry": entry(v.absolute(name), info)}, err
}

func account(id uint32) string {
	return cmp.Or(map[uint32]string{0: "root", 1000: "user"}[id], strconv.Itoa(int(id)))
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

func (v *visit) walk(entries []message, dir string, depth int) ([]message, error) {
	listed, err := files.List.Call(
		v.ctx,
		v.target(),
		files.ListInput{Path: v.ours(dir), Limit: maxEntries + 1 - len(entries)},
	)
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
			if err != nil && !errors.Is(err, sandbox.FileNotFound) { // it has just gone
				return nil, err
			}
			err = nil
		}
	}
	return entries, err
}
