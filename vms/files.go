package vms

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// These bound a listing, because a hostile guest could invent names without end.
const maxListing, maxListingBytes = 1 << 20, 128 << 20

// GuestFiles are the files of a running guest. The agent performs each operation with ordinary system calls, so the
// guest's processes see the change at once.
type GuestFiles struct {
	g *guest
	// Anywhere lets paths lead outside the workspace.
	Anywhere bool
}

// Files returns the guest's files, or nil if there is no guest. No guest starts or stops until release is called.
func (m *Machine) Files() (_ *GuestFiles, release func()) {
	m.readLockLive()
	if m.guest == nil {
		return nil, m.mu.RUnlock
	}
	return &GuestFiles{g: m.guest}, m.mu.RUnlock
}

// MayChangeTree returns an error if the machine has been put to sleep, because a change to its files would then make
// its saved processes unusable. Call it after Files has returned nil, and before the release.
func (m *Machine) MayChangeTree() error {
	if m.closed != nil {
		return sandbox.ErrStoppedMeanwhile
	}
	return nil
}

// readLockLive read-locks m.mu, after cleaning up any guest that has died.
func (m *Machine) readLockLive() {
	for m.mu.RLock(); m.guest != nil && m.guest.ctx.Err() != nil; m.mu.RLock() {
		m.mu.RUnlock()
		m.mu.Lock()
		m.reapIfDead()
		m.mu.Unlock()
	}
}

// Flush returns once the tree has every write so far.
func (f *GuestFiles) Flush() error { return f.g.flush() }

// FlushMapped is like Flush, but includes what running processes have written to memory-mapped files.
func (f *GuestFiles) FlushMapped() error {
	if err := callNoResult(f.g, channel.WriteMapped, channel.Nothing{}); err != nil {
		return err
	}
	return f.g.flush()
}

// Place moves staged files to their destination; it is a sandbox.Placer. It terminates a guest that then cannot flush.
func (f *GuestFiles) Place(staged, to string) error {
	err := callNoResult(f.g, channel.Place, channel.PlaceRequest{Staged: staged, To: to})
	if failure := cmp.Or(f.g.flush(), context.Cause(f.g.ctx)); failure != nil {
		f.g.terminate(failure)
		return fmt.Errorf("%w (%w)", failure, sandbox.ErrGuestGone)
	}
	return err
}

// Pull reads a file or a whole directory out of the guest. The path must contain no symbolic link.
func (f *GuestFiles) Pull(path string) sandbox.Diff {
	return func(take func(sandbox.DiffPart) error) error {
		session := f.g.session.Load()
		stream, err := channel.Pull.Open(f.g.ctx, session, path)
		if err != nil {
			return err
		}
		w, done := f.g.expectAnswer(filesHeartbeats)
		defer done()
		err = w.excludingConsumer(channel.ReceiveDiff(stream))(take)
		stream.Close(err)
		return f.g.explainFailure(session, err)
	}
}

func (f *GuestFiles) do(op channel.FileOp) (channel.FileAnswer, error) {
	op.Anywhere = f.Anywhere
	return callWithin(f.g, filesHeartbeats, channel.File, op)
}

func (f *GuestFiles) change(op channel.FileOp) error {
	_, err := f.do(op)
	return err
}

// Resolve returns the path with every symbolic link resolved. The last element need not exist.
func (f *GuestFiles) Resolve(name string) (string, error) {
	answer, err := f.do(channel.FileOp{Op: "resolve", Path: name})
	return sandbox.Absolute(answer.Path), err
}

func (f *GuestFiles) Stat(name string, follow bool) (info sandbox.FileInfo, resolved string, _ error) {
	answer, err := f.do(channel.FileOp{Op: "stat", Path: name, Flag: follow})
	if len(answer.Entries) > 0 {
		info = answer.Entries[0]
		info.Stamp = answer.Stamp
	}
	return info, answer.Path, err
}

func (f *GuestFiles) List(name, after string, limit int) ([]sandbox.FileInfo, error) {
	if limit < 0 || limit > maxListing {
		limit = maxListing
	}
	size := 0
	for list := []sandbox.FileInfo{}; ; after = list[len(list)-1].Name {
		answer, err := f.do(channel.FileOp{Op: "list", Path: name, To: after, Limit: limit - len(list)})
		more := answer.Entries[:min(len(answer.Entries), limit-len(list))]
		for _, entry := range more {
			size += len(entry.Name) + len(entry.Type) + len(entry.Target)
		}
		if size > maxListingBytes {
			return nil, sandbox.TooLarge.Errorf(
				"the names in %q take more than %d MiB; list fewer at a time",
				name,
				maxListingBytes>>20,
			)
		}
		list = append(list, more...)
		if err != nil || !answer.More || len(more) == 0 || len(list) == limit {
			return list, err
		}
	}
}

func (f *GuestFiles) ReadAt(name string, p []byte, offset int64) (done int, _ error) {
	for {
		part := p[done:min(len(p), done+sandbox.BlockSize)]
		at := sandbox.Write{Offset: offset + int64(done)}
		answer, err := f.do(channel.FileOp{Op: "read", Path: name, Limit: len(part), Write: at})
		n := copy(part, answer.Data)
		done += n
		if err != nil || n < len(part) || done == len(p) {
			return done, err
		}
	}
}

func (f *GuestFiles) WriteAt(name string, p []byte, how sandbox.Write) error {
	for {
		part := p[:min(len(p), sandbox.BlockSize)]
		err := f.change(channel.FileOp{Op: "write", Path: name, Data: part, Write: how})
		p = p[len(part):]
		if err != nil || len(p) == 0 {
			return err
		}
		how = sandbox.Write{Offset: how.Offset + int64(len(part)), Append: how.Append}
	}
}

func (f *GuestFiles) Mkdir(name string, mode uint32, parents bool) (first string, _ error) {
	answer, err := f.do(channel.FileOp{Op: "mkdir", Path: name, Mode: mode, Flag: parents})
	return answer.Path, err
}

func (f *GuestFiles) Remove(name string, recursive bool) error {
	return f.change(channel.FileOp{Op: "remove", Path: name, Flag: recursive})
}

func (f *GuestFiles) Rename(from, to string) error {
	return f.change(channel.FileOp{Op: "rename", Path: from, To: to})
}

func (f *GuestFiles) Symlink(target, name string) error {
	return f.change(channel.FileOp{Op: "symlink", Path: name, To: target})
}

func (f *GuestFiles) SetAttrs(name string, attrs sandbox.Attrs) error {
	return f.change(channel.FileOp{Op: "attrs", Path: name, Attrs: attrs})
}
