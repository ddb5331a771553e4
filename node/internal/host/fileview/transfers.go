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
		return v.files.Tree.Put(ctx, name, content, put) // which refuses it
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

// resolve follows a path through the VM if it leaves the workspace. It may lead back inside.
func (v *view) resolve(name string) (resolved string, outside bool, _ error) {
	release, err := v.holdTree()
	if err != nil {
		return "", false, err
	}
	_, _, err = v.files.Tree.Stat(name, true)
	release()
	if !v.leadsOutside(err) {
		return name, false, nil // any other failure comes again with the transfer itself
	}
	err = v.inGuest(func(guest *vms.GuestFiles) (err error) {
		resolved, err = guest.Resolve(name)
		return err
	})
	return resolved, !sandbox.Below(sandbox.Root, resolved), err
}

// download calls use with a tree that has what is at a path, if that is wanted, and with the path in that
// tree. If use goes on for long, it calls chosen once it has the state that it will send.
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

// upload calls use with the tree to upload to, and with the path in that.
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
	return v.outside(beside, name, isFile, use) // a file that is there has a mode to keep, and an entity tag
}

// outside has an empty tree stand for the directory of a path outside the workspace, and closes that tree.
// It copies what is at the path if that is wanted, and calls use with the path's last name.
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
			tree.Mkdir(base, 0, false) // for use to find that it is a directory
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = use(tree, base)
	if public, ok := errors.AsType[*sandbox.Error](err); ok { // it speaks of the workspace
		return public.Code.Errorf("%s", strings.Replace(public.Detail, `"`+sandbox.Root+"/", `"`+top, 1))
	}
	return err
}
