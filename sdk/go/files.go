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
	"net/url"
)

func at(method, route, path string) request {
	return request{method: method, path: route, query: url.Values{"path": {path}}}
}

// ReadFile returns a file. A relative path starts at /workspace, here and in every other method.
func (s *Sandbox) ReadFile(ctx context.Context, path string) ([]byte, error) {
	var content bytes.Buffer
	if err := s.Download(ctx, path, &content); err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

// Download copies a file to w. If the connection breaks it goes on at the same byte, unless the file has changed.
func (s *Sandbox) Download(ctx context.Context, path string, w io.Writer) error {
	r := at("GET", "/files", path)
	offset := int64(0)
	return resuming(ctx, s.place, func(moved func()) error {
		body, err := open(ctx, s.place, r)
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
		// the last byte comes again, since a range cannot be empty
		if _, err := io.CopyN(io.Discard, body, min(offset, 1)); err != nil {
			return err
		}
		n, err := io.Copy(w, body)
		offset += n
		if n > 0 {
			moved()
			r.header = http.Header{"Range": {fmt.Sprintf("bytes=%d-", offset-1)}, "If-Range": {body.Header.Get("ETag")}}
		}
		return err
	})
}

// WriteFile is Upload for content in memory, with the default mode.
func (s *Sandbox) WriteFile(ctx context.Context, path string, content []byte) error {
	return s.Upload(ctx, path, bytes.NewReader(content), 0)
}

// Upload replaces a file at once, and makes its parents. With mode 0 a file keeps its own, and a new one has 0644.
func (s *Sandbox) Upload(ctx context.Context, path string, content io.Reader, mode fs.FileMode) error {
	r := at("PUT", "/files", path)
	if mode != 0 {
		r.query.Set("mode", fmt.Sprintf("%03o", uint32(mode.Perm())))
	}
	_, seeks := content.(io.Seeker)
	r.body = &upload{content: content}
	r.creates = true
	r.confirm = !seeks
	return do(ctx, s.place, r)
}

// ListFiles returns a directory's entries, by name.
func (s *Sandbox) ListFiles(ctx context.Context, path string) ([]FileInfo, error) {
	return collect(pages[FileInfo](ctx, s.place, "/dir", url.Values{"path": {path}}, "entries"))
}

// Stat describes a file, a link or a directory.
func (s *Sandbox) Stat(ctx context.Context, path string) (*FileInfo, error) {
	return call[FileInfo](ctx, s.place, at("GET", "/stat", path))
}

// Mkdir makes a directory and its parents.
func (s *Sandbox) Mkdir(ctx context.Context, path string) error {
	r := at("PUT", "/dir", path)
	r.safe = true
	r.creates = true
	return do(ctx, s.place, r)
}

// Rename replaces a file that is there.
func (s *Sandbox) Rename(ctx context.Context, from, to string) error {
	return do(ctx, s.place, request{method: "POST", path: "/rename", json: map[string]string{"from": from, "to": to}})
}

// Remove deletes a file, a link or a directory, which must be empty unless this is recursive.
func (s *Sandbox) Remove(ctx context.Context, path string, recursive bool) error {
	return do(ctx, s.place, at("DELETE", "/files", path).with("recursive", fmt.Sprint(recursive)))
}

// Watch returns once it is watching, so no later change at or below a path is missed. After one
// of type overflow, as when it has had to connect again, list the files afresh. The watch ends
// with ctx, or with the one loop over it.
func (s *Sandbox) Watch(ctx context.Context, path string) (iter.Seq2[Change, error], error) {
	r := at("GET", "/watch", path)
	first, err := open(ctx, s.place, r)
	if err != nil {
		return nil, err
	}
	return func(yield func(Change, error) bool) {
		err := resuming(ctx, s.place, func(moved func()) (err error) {
			current := first
			first = nil
			if current == nil {
				if current, err = open(ctx, s.place, r); err != nil {
					return err
				}
				moved()
				if !yield(Change{Type: "overflow", Path: path}, nil) {
					current.Close()
					return io.EOF
				}
			}
			_, err = current.events("", func(_ string, data []byte) error {
				var change Change
				if err := json.Unmarshal(data, &change); err != nil || yield(change, nil) {
					return err
				}
				return io.EOF
			})
			return err
		})
		if err != io.EOF {
			yield(Change{}, err)
		}
	}, nil
}
