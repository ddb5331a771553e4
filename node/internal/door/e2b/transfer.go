package e2b

import (
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/files"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func (v *envdCall) download() error {
	started := false
	in := files.ReadInput{Path: v.sandbarPath(v.r.URL.Query().Get("path"))}
	_, err := files.Read.Stream(v.ctx, v.target(), in, op.Streams[files.Part]{
		Answer: func(part files.Part) error {
			started = true
			v.w.Header().Set("Content-Type", "application/octet-stream")
			v.w.Header().Set("Content-Length", strconv.FormatInt(part.Length, 10))
			return nil
		},
		Data: op.WriterFunc(func(data []byte) error {
			if _, err := v.w.Write(data); err != nil {
				return context.Canceled
			}
			return nil
		}),
	})
	if err != nil && started { // Breaking the connection keeps the client from taking a part for the whole file.
		panic(http.ErrAbortHandler)
	}
	return err
}

func (v *envdCall) upload() (err error) {
	for name := range v.r.Header {
		if strings.HasPrefix(name, "X-Metadata-") {
			return unsupported("metadata on files")
		}
	}
	switch encoding := strings.ToLower(v.r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		if v.r.Body, err = gzip.NewReader(v.r.Body); err != nil {
			return malformed(err)
		}
	default:
		return sandbox.Invalid.Errorf("the body has the encoding %.20q; use gzip or none", encoding)
	}
	written := []message{}
	write := func(name string, content io.Reader) error {
		if name == "" {
			return sandbox.InvalidPath.Errorf("give a path to write to")
		}
		written = append(written, message{"name": path.Base(name), "path": v.absolute(name), "type": "file"})
		_, err := files.Write.Upload(v.ctx, v.target(), files.WriteInput{Path: v.sandbarPath(name)}, upload{content})
		return err
	}
	if strings.HasPrefix(v.r.Header.Get("Content-Type"), "multipart/") {
		err = v.eachPart(write)
	} else {
		err = write(v.r.URL.Query().Get("path"), v.r.Body)
	}
	if err == nil {
		reply(v.w, http.StatusOK, written)
	}
	return err
}

// eachPart calls write for each file of a multipart upload.
func (v *envdCall) eachPart(write func(name string, content io.Reader) error) error {
	parts, err := v.r.MultipartReader()
	if err != nil {
		return malformed(err)
	}
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return malformed(err)
		}
		if part.FormName() != "file" {
			continue
		}
		// The header is parsed here because part.FileName would drop the directories.
		_, fields, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		name := cmp.Or(v.r.URL.Query().Get("path"), formEscapes.Replace(fields["filename"]))
		if err := write(name, part); err != nil {
			return err
		}
	}
}

// formEscapes undoes what HTML's forms do to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0D", "\r", "%0A", "\n")

func malformed(err error) error {
	return sandbox.Invalid.Errorf(
		"the upload is malformed, was cut off or has stalled (%v); the file that it was at is unchanged",
		err,
	)
}

// An upload reports a failure to read the body as the client's fault, and not the node's.
type upload struct{ io.Reader }

func (u upload) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = malformed(err)
	}
	return n, err
}
