package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"regexp"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// doFiles serves the file API. Each answer waits for the commit of what it wrote or saw.
func (s *session) doFiles(
	ctx context.Context,
	files sandbox.Workspace,
	r op.Request,
	body io.Reader,
	emit op.Emit,
) (err error) {
	ctx, release := sandbox.Within(ctx, s.ctx)
	defer release()
	var answer op.Event
	version := files.Version()
	switch r.Kind {
	case op.ReadFile:
		return s.readFile(files, r, emit)
	case op.Export:
		started := false
		err = files.Export(r.Path, emit, func() error {
			if err := s.confirmRead(); err != nil {
				return err
			}
			started = true
			return emit(op.Event{Started: true})
		})
		if started {
			return err
		}
	case op.WriteFile:
		answer.File = &op.File{}
		answer.File.ETag, err = files.Put(ctx, r.Path, body, r.Put)
	case op.Import:
		err = files.Import(ctx, r.Path, body)
	case op.Mkdir:
		_, err = files.Mkdir(r.Path, 0, true)
	case op.Remove:
		err = files.Remove(r.Path, r.Recursive)
	case op.Rename:
		err = files.Rename(r.Path, r.Name)
	case op.Stat:
		answer.Entries = make([]sandbox.FileInfo, 1)
		answer.Entries[0], answer.Line, err = files.Stat(r.Path, r.Resolve)
	case op.List:
		answer.Entries, err = files.List(r.Path, r.After, r.Limit)
	default:
		err = sandbox.Invalid.Errorf("no operation %q", r.Kind)
	}
	switch {
	case err != nil && ctx.Err() != nil: // it says nothing of the files
	case errors.Is(err, errNoLinux):
	case err != nil || r.Kind.Reads() || files.Version() == version:
		err = cmp.Or(s.confirmRead(), err)
	default:
		err = s.confirm(true)
		if s.record().Spec.Durability == "relaxed" {
			err = tooLate(err)
		}
	}
	if err != nil {
		return err
	}
	return emit(answer)
}

func (s *session) readFile(files sandbox.Workspace, r op.Request, emit op.Emit) error {
	f, err := files.Open(r.Path)
	if err == nil {
		defer f.Close()
	}
	if err = cmp.Or(s.confirmRead(), err); err != nil {
		return err
	}
	part := &op.File{Info: f.Info(), ETag: f.ETag(), Length: f.Info().Size}
	if r.IfRange == "" || r.IfRange == part.ETag {
		err = narrow(part, r.Range)
	}
	if err := cmp.Or(emit(op.Event{File: part}), err); err != nil || r.HeadOnly {
		return err
	}
	// Reading whole blocks decompresses each once.
	const block = 256 << 10
	buffer := make([]byte, min(block, part.Length))
	for at, end := part.Offset, part.Offset+part.Length; at < end; {
		n, err := f.ReadAt(buffer[:min(block-at%block, end-at)], at)
		if err == nil {
			_, err = emit.Write(buffer[:n])
		}
		if err != nil {
			return err
		}
		at += int64(n)
	}
	return nil
}

var oneRange = regexp.MustCompile(`^(?i:bytes)=\s*(\d*)-(\d*)\s*$`)

// narrow applies a Range header. As HTTP allows, it ignores one that is malformed
// or that asks for several ranges.
func narrow(f *op.File, header string) error {
	m := oneRange.FindStringSubmatch(header)
	if m == nil || m[1]+m[2] == "" {
		return nil
	}
	size := f.Info.Size
	first, _ := strconv.ParseInt(m[1], 10, 64) // too many digits give the largest number
	last, _ := strconv.ParseInt(m[2], 10, 64)
	switch {
	case m[1] == "":
		first = max(size-last, 0)
		last = size
	case m[2] == "":
		last = size
	case last < first:
		return nil
	}
	if first >= size {
		return sandbox.BadRange.Errorf("the range starts past the file's %d bytes", size)
	}
	f.Offset = first
	f.Length = min(last, size-1) - first + 1
	f.Partial = true
	return nil
}
