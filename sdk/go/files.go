package sandbar

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// ReadFile returns the content of a file. A relative path starts at /workspace, here and in every other method.
func (s *Sandbox) ReadFile(ctx context.Context, path string) ([]byte, error) {
	var content bytes.Buffer
	if err := s.Download(ctx, path, &content); err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

// Download copies a file to w. If the connection breaks, Download continues at the same byte. If the file has changed
// by then, Download fails with ErrPreconditionFailed.
func (s *Sandbox) Download(ctx context.Context, path string, w io.Writer) error {
	r := httpapi.ReadFile(s.Name(), httpapi.ReadFileQuery{Path: path})
	offset := int64(0)
	return resuming(ctx, s.sender, func(progressed func()) error {
		body, err := openStream(ctx, s.sender, request{Request: r})
		if err != nil {
			return err
		}
		defer body.Close()
		if offset > 0 && body.StatusCode != http.StatusPartialContent {
			return ErrPreconditionFailed.errorf(
				"%s changed while a broken download of it was resumed; read it again",
				path,
			)
		}
		// A range cannot be empty, so a resumed download starts one byte early. Drop that byte.
		if _, err := io.CopyN(io.Discard, body, min(offset, 1)); err != nil {
			return err
		}
		n, err := io.Copy(w, body)
		offset += n
		if n > 0 {
			progressed()
			r = r.WithHeader("Range", fmt.Sprintf("bytes=%d-", offset-1))
			r = r.WithHeader("If-Range", body.Header.Get("ETag"))
		}
		return err
	})
}

// WriteFile is Upload for content that is in memory, with the default mode.
func (s *Sandbox) WriteFile(ctx context.Context, path string, content []byte) error {
	return s.Upload(ctx, path, bytes.NewReader(content), 0)
}

// Upload replaces a file atomically, and creates its parent directories. With mode 0, an existing file keeps its mode
// and a new file gets 0644.
func (s *Sandbox) Upload(ctx context.Context, path string, content io.Reader, mode fs.FileMode) error {
	query := httpapi.WriteFileQuery{Path: path}
	if mode != 0 {
		query.Mode = fmt.Sprintf("%03o", uint32(mode.Perm()))
	}
	_, canSeek := content.(io.Seeker)
	return do(ctx, s.sender, request{
		Request:        httpapi.WriteFile(s.Name(), query),
		upload:         &upload{content: content},
		createsSandbox: true,
		checkExists:    !canSeek,
	})
}

// ListFiles returns a directory's entries, sorted by name.
func (s *Sandbox) ListFiles(ctx context.Context, path string) ([]FileInfo, error) {
	return list[FileInfo](ctx, s.sender, httpapi.ListDir(s.Name(), httpapi.ListDirQuery{Path: path}))
}

// Stat describes a file, a link or a directory.
func (s *Sandbox) Stat(ctx context.Context, path string) (*FileInfo, error) {
	r := httpapi.StatFile(s.Name(), httpapi.StatFileQuery{Path: path})
	return call[FileInfo](ctx, s.sender, request{Request: r})
}

// Mkdir creates a directory and its parents.
func (s *Sandbox) Mkdir(ctx context.Context, path string) error {
	r := httpapi.MakeDir(s.Name(), httpapi.MakeDirQuery{Path: path})
	return do(ctx, s.sender, request{Request: r, repeatable: true, createsSandbox: true})
}

// Rename moves a file or a directory, and replaces any file at the destination.
func (s *Sandbox) Rename(ctx context.Context, from, to string) error {
	r := httpapi.RenameFile(s.Name(), map[string]string{"from": from, "to": to})
	return do(ctx, s.sender, request{Request: r})
}

// Remove deletes a file, a link or a directory. A directory must be empty, unless recursive is true.
func (s *Sandbox) Remove(ctx context.Context, path string, recursive bool) error {
	r := httpapi.DeleteFile(s.Name(), httpapi.DeleteFileQuery{Path: path, Recursive: recursive})
	return do(ctx, s.sender, request{Request: r})
}

// Watch reports the changes at and below a path. It returns once the node is watching, so no later change is missed.
// A change of type "overflow" means that changes were lost, as after a broken connection; list the files again then.
// The sequence can be used for one loop. The watch ends with that loop, or with ctx.
func (s *Sandbox) Watch(ctx context.Context, path string) (iter.Seq2[Change, error], error) {
	r := request{Request: httpapi.Watch(s.Name(), httpapi.WatchQuery{Path: path})}
	first, err := openStream(ctx, s.sender, r)
	if err != nil {
		return nil, err
	}
	errLoopEnded := io.EOF
	return func(yield func(Change, error) bool) {
		err := resuming(ctx, s.sender, func(progressed func()) (err error) {
			current := first
			first = nil
			if current == nil {
				if current, err = openStream(ctx, s.sender, r); err != nil {
					return err
				}
				progressed()
				if !yield(Change{Type: "overflow", Path: path}, nil) {
					current.Close()
					return errLoopEnded
				}
			}
			_, err = current.readEvents("", func(_ string, data []byte) error {
				var change Change
				if err := json.Unmarshal(data, &change); err != nil || yield(change, nil) {
					return err
				}
				return errLoopEnded
			})
			return err
		})
		if err != errLoopEnded {
			yield(Change{}, err)
		}
	}, nil
}
