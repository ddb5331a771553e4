package fileview

import (
	"context"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

// Transfers always go through a tree, which gives them their entity tags, their conditions and a state that
// does not change under them. For a path outside the workspace that tree is a temporary one.

func (v *view) Copy(from, to string, exclusive bool) error {
	if err := v.wake(); err != nil {
		return err
	}
	return v.files.Tree.Copy(from, to, exclusive)
}

func (v *view) Open(name string) (file sandbox.File, _ error) {
	err := v.download(name, isFile, func(tree *storage.Workspace, name string, _ func()) (err error) {
		file, err = tree.Open(name)
		return err
	})
	return file, err
}

func (v *view) Export(name string, archive io.Writer, ready func() error) error {
	anything := func(sandbox.FileInfo) bool { return true }
	return v.download(name, anything, func(tree *storage.Workspace, name string, chosen func()) error {
		return tree.Export(name, archive, func() error {
			chosen()
			return ready()
		})
	})
}

func (v *view) Put(ctx context.Context, name string, content io.Reader, put sandbox.Put) (etag string, _ error) {
	if strings.HasSuffix(name, "/") {
		return v.files.Tree.Put(ctx, name, content, put) // The tree refuses this request.
	}
	err := v.upload(name, func(tree *storage.Workspace, name string) (err error) {
		etag, err = tree.Put(ctx, name, content, put)
		return err
	})
	return etag, err
}

func (v *view) Import(ctx context.Context, name string, archive io.Reader) error {
	return v.upload(name, func(tree *storage.Workspace, name string) error { return tree.Import(ctx, name, archive) })
}

func isFile(info sandbox.FileInfo) bool { return info.Type == sandbox.TypeFile }

// resolve follows a path through the VM if the path leaves the workspace. A link in the VM may lead back inside.
func (v *view) resolve(name string) (resolved string, outside bool, _ error) {
	release, err := v.holdTree()
	if err != nil {
		return "", false, err
	}
	_, _, err = v.files.Tree.Stat(name, true)
	release()
	if !v.leadsOutside(err) {
		return name, false, nil // The transfer itself reports any other failure.
	}
	err = v.inGuest(func(guest *vms.GuestFiles) (err error) {
		resolved, err = guest.Resolve(name)
		return err
	})
	return resolved, !sandbox.Below(sandbox.Root, resolved), err
}

// download calls use with a tree to download from, and with the path inside that tree. A file outside the workspace
// is first copied into a temporary tree, if wanted accepts the file. A use that takes long must call chosen once it has
// pinned the state that it will send, so that other requests can go on.
func (v *view) download(name string, wanted func(sandbox.FileInfo) bool,
	use func(_ *storage.Workspace, name string, chosen func()) error) error {
	name, outside, err := v.resolve(name)
	if err != nil {
		return err
	}
	if outside {
		return v.outside(v.files.Temporary(), name, wanted, func(tree *storage.Workspace, name string) error {
			return use(tree, name, func() {})
		})
	}
	release, err := v.holdTree()
	if err != nil {
		return err
	}
	defer release()
	return use(v.files.Tree, name, release)
}

// upload calls use with the tree to upload to, and with the path inside that tree.
func (v *view) upload(name string, use func(_ *storage.Workspace, name string) error) error {
	if err := v.wake(); err != nil {
		return err
	}
	name, outside, err := v.resolve(name)
	if err != nil {
		return err
	}
	if !outside {
		return use(v.files.Tree, name)
	}
	beside, err := v.files.Tree.Beside(path.Dir(name), func(change func(sandbox.Placer) error) error {
		return v.files.Relay(func(place sandbox.Placer) error {
			if place == nil {
				return sandbox.Interrupted.Errorf("the sandbox's VM was stopped")
			}
			return change(place)
		})
	})
	if err != nil {
		return err
	}
	return v.outside(beside, name, isFile, use) // An existing file has a mode to keep, and an entity tag.
}

// outside lets an empty tree stand for the directory of a path outside the workspace, and closes the tree afterwards.
// It copies the file at the path into the tree if wanted accepts the file, and calls use with the path's last element.
func (v *view) outside(tree *storage.Workspace, name string, wanted func(sandbox.FileInfo) bool,
	use func(*storage.Workspace, string) error) error {
	defer tree.Close()
	top, base := path.Split(name)
	err := v.inGuest(func(guest *vms.GuestFiles) error {
		info, _, err := guest.Stat(name, true)
		if err == nil && wanted(info) {
			return tree.Absorb(guest.Pull(name))
		}
		if err == nil && info.Type == sandbox.TypeDir && base != "" {
			tree.Mkdir(base, 0, false) // This lets use find that the path is a directory.
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = use(tree, base)
	if public, ok := errors.AsType[*sandbox.Error](err); ok { // The error names a path in the temporary tree.
		return public.Code.Errorf("%s", strings.Replace(public.Detail, `"`+sandbox.Root+"/", `"`+top, 1))
	}
	return err
}
