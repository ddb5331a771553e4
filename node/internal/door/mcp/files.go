package mcp

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/files"
)

const pageBytes, pageEntries = 32_000, 500

func isImage(mimeType string) bool {
	return slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, mimeType)
}

// read returns up to length bytes from an offset, and the file's size.
func (s *session) read(ctx context.Context, path string, offset, length int64) (data []byte, size int64, err error) {
	in := files.ReadInput{Path: path, Range: &files.Range{Offset: offset, Length: length}}
	data, part, err := files.ReadBytes(ctx, s.target, in)
	if errors.Is(err, sandbox.SandboxNotFound) {
		err = sandbox.FileNotFound.Errorf("%q does not exist; the sandbox has no files yet", path)
	} else if errors.Is(err, sandbox.BadRange) && offset == 0 { // The file is empty.
		err = nil
	}
	return data, part.Info.Size, err
}

func readFile(ctx context.Context, s *session, in struct {
	Path   string `json:"path" jsonschema:"Relative to /workspace, or absolute"`
	Offset uint32 `json:"offset,omitempty" jsonschema:"The byte to start at, for a later part"`
}, a *answer) error {
	offset := int64(in.Offset)
	data, size, err := s.read(ctx, in.Path, offset, pageBytes)
	if kind := http.DetectContentType(data); err == nil && offset == 0 && isImage(kind) {
		return s.showImage(ctx, in.Path, kind, size, a)
	}
	if err != nil {
		return err
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return sandbox.Invalid.Errorf("the file has %d bytes, and is not text in UTF-8; open it with run_code", size)
	}
	more := offset+int64(len(data)) < size
	if more {
		data = endPage(data)
	}
	a.say("%s", strings.ToValidUTF8(string(data), "\ufffd"))
	if size == 0 {
		a.notes = []string{"The file is empty."}
	} else if more {
		a.say("[The file has %d bytes. For more, call again with offset %d.]", size, offset+int64(len(data)))
	}
	return nil
}

func (s *session) showImage(ctx context.Context, path, mimeType string, size int64, a *answer) error {
	if size > maxImageBytes {
		const format = "the image has %d bytes, which is too large to show; make a smaller copy with run_code"
		return sandbox.TooLarge.Errorf(format, size)
	}
	data, _, err := s.read(ctx, path, 0, maxImageBytes)
	if err != nil {
		return err
	}
	a.say("An image of %d bytes.", size)
	a.show(mimeType, data)
	return nil
}

// endPage cuts a full page after its last line. If that would lose half the page, it cuts before the last character,
// which may be incomplete.
func endPage(data []byte) []byte {
	if end := bytes.LastIndexByte(data, '\n'); end > pageBytes/2 {
		return data[:end+1]
	}
	data = data[:len(data)-1]
	for lost := 1; lost < utf8.UTFMax && !utf8.Valid(data); lost++ {
		data = data[:len(data)-1]
	}
	return data
}

// writeFile creates or replaces a text file.
func writeFile(ctx context.Context, s *session, in struct {
	Path    string `json:"path" jsonschema:"Relative to /workspace, or absolute"`
	Content string `json:"content"`
}, a *answer) error {
	_, err := files.Write.Upload(ctx, s.target, files.WriteInput{Path: in.Path}, strings.NewReader(in.Content))
	if err == nil {
		a.say("Wrote %d bytes to %s.", len(in.Content), sandbox.Absolute(in.Path))
	}
	return err
}

func listFiles(ctx context.Context, s *session, in struct {
	Path string `json:"path,omitempty" jsonschema:"/workspace by default"`
}, a *answer) error {
	entries, err := files.List.Call(ctx, s.target, files.ListInput{Path: in.Path, Limit: pageEntries + 1})
	if err != nil && !errors.Is(err, sandbox.SandboxNotFound) {
		return err
	}
	if len(entries) == 0 {
		a.say("There are no files.")
	}
	for i, entry := range entries {
		switch {
		case i == pageEntries:
			a.say("[There are more. Use find or ls, with run_command.]")
		case entry.Type == sandbox.TypeDir:
			a.say("%q directory", entry.Name)
		case entry.Type == sandbox.TypeSymlink:
			a.say("%q link to %.200q", entry.Name, entry.Target)
		default:
			a.say("%q %d bytes", entry.Name, entry.Size)
		}
	}
	return nil
}
