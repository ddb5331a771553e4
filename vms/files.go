package vms

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// These bound a listing, as a guest may never end one, and may make its names up.
const maxListing, maxListingBytes = 1 << 20, 128 << 20

// files is a machine's workspace, whoever holds it. Small operations go to the guest, so that
// they mix with its processes' as system calls do. Transfers go through a tree, which gives
// them their entity tags, their conditions and a state that does not change under them.
type files struct {
	m *Machine
	// loss is the mirror's from before its user wrote anything.
	loss *error
	// ctx is set if paths may lead anywhere in the guest, and bounds the wait for its boot.
	ctx     context.Context
	mayBoot func() bool
}

// Workspace returns the sandbox's files, for one request. Its Commit fails if any write since
// may have been lost.
func (m *Machine) Workspace() sandbox.Workspace { return files{m: m, loss: m.mirror.lastLoss()} }

// Anywhere is Workspace, but a path that leads outside goes on in the guest, which is started
// for that if mayBoot agrees.
func (m *Machine) Anywhere(ctx context.Context, mayBoot func() bool) sandbox.Workspace {
	return files{m, m.mirror.lastLoss(), ctx, mayBoot}
}

// do carries an operation out in the guest if there is one, and else on the tree.
func (f files) do(op channel.FileOp, onTree func() error) (answer *channel.FileAnswer, err error) {
	op.Anywhere = f.ctx != nil
	for booted := false; ; booted = true {
		f.m.rlock()
		if g := f.m.guest; g != nil {
			defer f.m.mu.RUnlock()
			answer, err := promptly(g, filesPulses, channel.File, op)
			if reads := slices.Contains([]string{"resolve", "stat", "list", "read"}, op.Op); !reads && err == nil {
				f.m.mirror.wrote(answer.Path, answer.To)
			}
			return &answer, err
		}
		err = onTree()
		if f.m.mu.RUnlock(); booted || !op.Anywhere || !errors.Is(err, sandbox.OutsideWorkspace) || !f.mayBoot() {
			return nil, err
		} else if _, err := f.m.ensure(f.ctx, true); err != nil {
			return nil, err
		}
	}
}

func (f files) change(op channel.FileOp, onTree func() error) error {
	_, err := f.do(op, onTree)
	return err
}

func (f files) Stat(name string, follow bool) (info sandbox.FileInfo, resolved string, err error) {
	answer, err := f.do(channel.FileOp{Op: "stat", Path: name, Flag: follow}, func() (err error) {
		info, resolved, err = f.m.tree.Stat(name, follow)
		return err
	})
	if answer != nil && len(answer.Entries) > 0 {
		info, resolved = answer.Entries[0], answer.Path
		info.Stamp = answer.Stamp
	}
	return info, resolved, err
}

func (f files) List(name, after string, limit int) ([]sandbox.FileInfo, error) {
	if limit < 0 || limit > maxListing {
		limit = maxListing
	}
	size := 0
	for list := []sandbox.FileInfo{}; ; after = list[len(list)-1].Name {
		var more []sandbox.FileInfo
		answer, err := f.do(channel.FileOp{Op: "list", Path: name, To: after, Limit: limit - len(list)}, func() (err error) {
			more, err = f.m.tree.List(name, after, limit-len(list))
			return err
		})
		if answer != nil {
			more = answer.Entries[:min(len(answer.Entries), limit-len(list))]
			for _, entry := range more {
				size += len(entry.Name) + len(entry.Type) + len(entry.Target)
			}
		}
		if size > maxListingBytes {
			return nil, sandbox.TooLarge.Errorf("the names in %q take more than %d MiB; list fewer at a time", name, maxListingBytes>>20)
		}
		if list = append(list, more...); err != nil || answer == nil || !answer.More || len(more) == 0 || len(list) == limit {
			return list, err
		}
	}
}

func (f files) ReadAt(name string, p []byte, offset int64) (done int, _ error) {
	for {
		part, n := p[done:min(len(p), done+sandbox.BlockSize)], 0
		answer, err := f.do(channel.FileOp{Op: "read", Path: name, Limit: len(part), Write: sandbox.Write{Offset: offset + int64(done)}}, func() (err error) {
			part = p[done:]
			n, err = f.m.tree.ReadAt(name, part, offset+int64(done))
			return err
		})
		if answer != nil {
			n = copy(part, answer.Data)
		}
		if done += n; err != nil || n < len(part) || done == len(p) {
			return done, err
		}
	}
}

func (f files) WriteAt(name string, p []byte, how sandbox.Write) error {
	for {
		part := p[:min(len(p), sandbox.BlockSize)]
		answer, err := f.do(channel.FileOp{Op: "write", Path: name, Data: part, Write: how}, func() error { return f.m.tree.WriteAt(name, p, how) })
		if p = p[len(part):]; err != nil || answer == nil || len(p) == 0 {
			return err
		}
		how = sandbox.Write{Offset: how.Offset + int64(len(part)), Append: how.Append}
	}
}

func (f files) Mkdir(name string, mode uint32, parents bool) (first string, err error) {
	answer, err := f.do(channel.FileOp{Op: "mkdir", Path: name, Mode: mode, Flag: parents}, func() (err error) {
		first, err = f.m.tree.Mkdir(name, mode, parents)
		return err
	})
	if answer != nil {
		first = answer.Path
	}
	return first, err
}

func (f files) Remove(name string, recursive bool) error {
	return f.change(channel.FileOp{Op: "remove", Path: name, Flag: recursive}, func() error { return f.m.tree.Remove(name, recursive) })
}

func (f files) Rename(from, to string) error {
	return f.change(channel.FileOp{Op: "rename", Path: from, To: to}, func() error { return f.m.tree.Rename(from, to) })
}

func (f files) Copy(from, to string, exclusive bool) error {
	return f.change(channel.FileOp{Op: "copy", Path: from, To: to, Flag: exclusive}, func() error { return f.m.tree.Copy(from, to, exclusive) })
}

func (f files) Symlink(target, name string) error {
	return f.change(channel.FileOp{Op: "symlink", Path: name, To: target}, func() error { return f.m.tree.Symlink(target, name) })
}

func (f files) SetAttrs(name string, attrs sandbox.Attrs) error {
	return f.change(channel.FileOp{Op: "attrs", Path: name, Attrs: attrs}, func() error { return f.m.tree.SetAttrs(name, attrs) })
}

// transfer calls use with a tree that has what the guest has at a path, and the path in that.
// For one outside the workspace the tree is temporary, and has what is there only if copied.
func (f files) transfer(name string, copied func(sandbox.FileInfo) bool, use func(sandbox.Tree, string) error) error {
	m := f.m
	answer, err := f.do(channel.FileOp{Op: "resolve", Path: name}, func() error {
		if _, _, err := m.tree.Stat(name, true); errors.Is(err, sandbox.OutsideWorkspace) {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	} else if answer == nil {
		return use(m.tree, name)
	}
	inGuest := func(do func(*guest) error) error {
		m.rlock()
		defer m.mu.RUnlock()
		if m.guest == nil {
			return errDiscarded
		}
		return do(m.guest)
	}
	if relative, ok := inside(answer.Path); ok {
		if err := inGuest(func(g *guest) error { return m.pull(g, channel.Scope{Path: relative}) }); err != nil && err != errDiscarded {
			return err
		}
		return use(m.tree, answer.Path)
	}
	top, base := path.Split(path.Clean("/" + answer.Path))
	tree := m.opts.Temporary(func(_ string, change func(func(sandbox.Pieces) error) error) error {
		return change(func(pieces sandbox.Pieces) error {
			return inGuest(func(g *guest) error { return g.push(channel.Scope{Top: top}, pieces) })
		})
	})
	defer tree.Close()
	if info, _, err := f.Stat(answer.Path, true); err == nil && copied(info) {
		err = inGuest(func(g *guest) error { return g.pull(channel.Scope{Top: top, Path: base}, tree) })
		if err != nil {
			return err
		}
	} else if err == nil && info.Type == sandbox.TypeDir && base != "" {
		tree.Mkdir(base, 0, false)
	}
	// Its errors speak of the workspace.
	err = use(tree, base)
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		return public.Code.Errorf("%s", strings.Replace(public.Detail, `"`+sandbox.Root+"/", `"`+top, 1))
	}
	return err
}

func isFile(info sandbox.FileInfo) bool { return info.Type == sandbox.TypeFile }

func (f files) Open(name string) (file sandbox.File, err error) {
	err = f.transfer(name, isFile, func(tree sandbox.Tree, name string) (err error) {
		file, err = tree.Open(name)
		return err
	})
	return file, err
}

func (f files) Put(ctx context.Context, name string, content io.Reader, put sandbox.Put) (etag string, err error) {
	if strings.HasSuffix(name, "/") {
		return f.m.tree.Put(ctx, name, content, put) // which refuses it
	}
	err = f.transfer(name, isFile, func(tree sandbox.Tree, name string) (err error) {
		etag, err = tree.Put(ctx, name, content, put)
		return err
	})
	return etag, err
}

func (f files) Import(ctx context.Context, name string, archive io.Reader) error {
	return f.transfer(name, isFile, func(tree sandbox.Tree, name string) error { return tree.Import(ctx, name, archive) })
}

func (f files) Export(name string, archive io.Writer, ready func() error) error {
	all := func(sandbox.FileInfo) bool { return true }
	return f.transfer(name, all, func(tree sandbox.Tree, name string) error { return tree.Export(name, archive, ready) })
}

func (f files) Version() uint64 {
	f.m.mirror.mu.Lock()
	writes := f.m.mirror.writes
	f.m.mirror.mu.Unlock()
	return f.m.tree.Version() + writes
}

func (f files) Commit(ctx context.Context) error {
	f.m.flush()
	if loss := f.m.mirror.lastLoss(); loss != f.loss {
		return *loss
	}
	return f.m.tree.Commit(ctx)
}
