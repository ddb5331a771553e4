package files

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// ReadInput asks for a file, or for a part of it.
type ReadInput struct {
	Path  string
	Range *Range
	// IfETag, if set, applies the Range only while the file has this entity tag. Otherwise the whole file is read.
	IfETag string
	// InfoOnly leaves the content out.
	InfoOnly bool
}

// A Part says which bytes of a file follow.
type Part struct {
	Info           sandbox.FileInfo
	ETag           string
	Offset, Length int64
	// Partial says that a Range was applied.
	Partial bool
}

// Read answers with a Part, and then streams that part's bytes. The Part comes even if the Range is then refused.
var Read = op.Define(
	op.Traits{Name: "file.read", Scope: auth.Read, Reads: true},
	op.Steps[ReadInput, Part]{Awake: read},
)

func read(ctx context.Context, s *host.Awake, call *op.Call[ReadInput, Part]) error {
	defer s.ResumeVM()
	in := call.In
	f, err := s.Files(ctx).Open(in.Path)
	if err == nil {
		defer f.Close()
	}
	if err := cmp.Or(s.Durability.ConfirmRead(), err); err != nil {
		return err
	}
	part := Part{Info: f.Info(), ETag: f.ETag(), Length: f.Info().Size}
	if in.Range != nil && (in.IfETag == "" || in.IfETag == part.ETag) {
		err = in.Range.narrow(&part)
	}
	if err := cmp.Or(call.Answer(part), err); err != nil || in.InfoOnly {
		return err
	}
	return copyPart(call, f, part)
}

func copyPart(to io.Writer, f sandbox.File, part Part) error {
	// Each read ends at a multiple of the storage's block size, so each block is decompressed once.
	const block = 256 << 10
	buffer := make([]byte, min(block, part.Length))
	for at, end := part.Offset, part.Offset+part.Length; at < end; {
		n, err := f.ReadAt(buffer[:min(block-at%block, end-at)], at)
		if err != nil {
			return err
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
		at += int64(n)
	}
	return nil
}

// ReadBytes carries out Read, and returns the content in memory.
func ReadBytes(ctx context.Context, to op.Target, in ReadInput) ([]byte, Part, error) {
	var content bytes.Buffer
	part, err := Read.Stream(ctx, to, in, op.Streams[Part]{Data: &content})
	return content.Bytes(), part, err
}

// WriteInput names a file, and gives its mode and the conditions for writing it.
type WriteInput struct {
	Path string
	Put  sandbox.Put
}

// Write replaces a file with the body, at once, and answers with the file's entity tag.
var Write = op.Define(
	op.Traits{Name: "file.write", Scope: auth.Write, WhenMissing: op.CreateOnFirstUse, Retry: op.RetryUntilBodySent},
	op.Steps[WriteInput, string]{
		Audit: func(in WriteInput) op.Audit { return op.Audit{Target: in.Path} },
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[WriteInput, string]) error {
			var etag string
			err := change(ctx, s, func(ctx context.Context, files sandbox.Workspace) (err error) {
				etag, err = files.Put(ctx, call.In.Path, call.Body, call.In.Put)
				return err
			})
			return call.AnswerOrFail(etag, err)
		},
	},
)

// ReadArchive streams what is at a path, as tar.
var ReadArchive = op.Define(
	op.Traits{Name: "archive.read", Scope: auth.Read, Reads: true},
	op.Steps[string, op.None]{Awake: readArchive},
)

func readArchive(ctx context.Context, s *host.Awake, call *op.Call[string, op.None]) error {
	defer s.ResumeVM()
	started := false
	err := s.Files(ctx).Export(call.In, call, func() error {
		if err := s.Durability.ConfirmRead(); err != nil {
			return err
		}
		started = true
		return call.Start()
	})
	if started {
		return err
	}
	return confirmSeen(ctx, s, err)
}

// WriteArchive unpacks the body into the directory at a path: all of it, or nothing.
var WriteArchive = op.Define(
	op.Traits{Name: "archive.write", Scope: auth.Write, WhenMissing: op.CreateOnFirstUse},
	op.Steps[string, op.None]{
		Audit: op.AuditInput,
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[string, op.None]) error {
			return change(ctx, s, func(ctx context.Context, files sandbox.Workspace) error {
				return files.Import(ctx, call.In, call.Body)
			})
		},
	},
)
