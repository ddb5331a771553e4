package rest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/service"
)

// AtDir names a place in a workspace, by default all of it.
type AtDir struct {
	Named
	Path string `query:"path" doc:"Relative to /workspace, or absolute. One outside that is in the sandbox's VM"`
}

// AtFile is AtDir where a path must be given.
type AtFile struct {
	Named
	Path string `query:"path" required:"true" minLength:"1" doc:"Relative to /workspace, or absolute. One outside that is in the sandbox's VM"`
}

func (at AtDir) request(kind op.Kind) op.Request {
	r := at.Named.request(kind)
	r.Path = at.Path
	return r
}

func (at AtFile) request(kind op.Kind) op.Request { return AtDir(at).request(kind) }

// A Directory is a page of entries, in order of name.
type Directory struct {
	Entries    []sandbox.FileInfo `json:"entries" nullable:"false"`
	NextCursor string             `json:"nextCursor,omitempty"`
}

// A RenameRequest has two paths.
type RenameRequest struct {
	From string `json:"from" minLength:"1"`
	To   string `json:"to" minLength:"1"`
}

func binary(mediaType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: &huma.Schema{Type: "string", Format: "binary"}}}
}

func gives(body map[string]*huma.MediaType) func(*huma.Operation) {
	return func(o *huma.Operation) { o.Responses["200"] = &huma.Response{Description: "OK", Content: body} }
}

// takes documents a body that the handler streams. Huma would read a body that it
// knew of, so it is added once the route is registered.
func (d *door) takes(path, mediaType string) {
	d.api.OpenAPI().Paths[path].Put.RequestBody = &huma.RequestBody{Required: true, Content: binary(mediaType)}
}

func (d *door) fileRoutes() {
	const files, archive = sandboxPath + "/files", sandboxPath + "/archive"
	register(
		d,
		route{"GET", files, "readFile", "Read a file, or one range of it"},
		d.readFile,
		gives(binary("application/octet-stream")),
		func(o *huma.Operation) {
			o.Responses["206"] = &huma.Response{Description: "A range", Content: binary("application/octet-stream")}
		},
	)
	register(
		d,
		route{"PUT", files, "writeFile", "Replace a file at once, making its parents"},
		d.writeFile,
		status(http.StatusNoContent),
	)
	d.takes(files, "application/octet-stream")
	register(d, route{"DELETE", files, "deleteFile", "Delete a file, a link or a directory"},
		func(ctx context.Context, in *struct {
			AtFile
			Recursive bool   `query:"recursive" doc:"Delete a directory that is not empty"`
			IfMatch   string `header:"If-Match" hidden:"true"`
		}) (*struct{}, error) {
			if in.IfMatch != "" {
				return nil, sandbox.Invalid.Errorf("If-Match applies only to writing a file; nothing was deleted")
			}
			r := in.request(op.Remove)
			r.Recursive = in.Recursive
			return d.noContent(ctx, r)
		})

	register(d, route{"GET", sandboxPath + "/stat", "statFile", "Describe a file, a link or a directory"},
		func(ctx context.Context, in *AtFile) (*answer[sandbox.FileInfo], error) {
			e, err := d.one(ctx, in.request(op.Stat))
			if err != nil {
				return nil, err
			}
			return answering(e.Entries[0], nil)
		})
	register(
		d,
		route{
			"POST",
			sandboxPath + "/rename",
			"renameFile",
			"Move a file, a link or a directory, replacing a file that is there",
		},
		func(ctx context.Context, in *struct {
			Named
			Body RenameRequest
		}) (*struct{}, error) {
			r := in.request(op.Rename)
			r.Path = in.Body.From
			r.Name = in.Body.To
			return d.noContent(ctx, r)
		},
	)

	register(d, route{"GET", sandboxPath + "/dir", "listDir", "List a directory"}, d.listDir)
	register(d, route{"PUT", sandboxPath + "/dir", "makeDir", "Make a directory and its parents"},
		func(ctx context.Context, in *AtFile) (*struct{}, error) {
			return d.noContent(ctx, in.request(op.Mkdir))
		})

	register(
		d,
		route{"GET", archive, "readArchive", "Download a directory's content, or a file, as tar"},
		d.readArchive,
		gives(binary("application/x-tar")),
	)
	register(d, route{"PUT", archive, "writeArchive", "Unpack a tar or tar.gz into a directory: all of it, or nothing"},
		func(_ context.Context, in *AtDir) (*huma.StreamResponse, error) {
			return d.upload(in.request(op.Import))
		}, status(http.StatusNoContent))
	d.takes(archive, "application/x-tar")

	register(
		d,
		route{"GET", sandboxPath + "/watch", "watch", "Stream changes at and below a path"},
		d.watch,
		gives(content[sandbox.Change](d, "text/event-stream")),
	)
}

func (d *door) readFile(_ context.Context, in *struct {
	AtFile
	Range   string `header:"Range"`
	IfRange string `header:"If-Range"`
}) (*huma.StreamResponse, error) {
	r := in.request(op.ReadFile)
	r.Range = in.Range
	r.IfRange = in.IfRange
	return raw(func(x *exchange) error {
		r.HeadOnly = x.r.Method == http.MethodHead
		var file *op.File
		header := x.w.Header()
		// The status waits for the first bytes, so that a failure to read them is a problem.
		start := func() {
			status := http.StatusOK
			if file.Partial {
				status = http.StatusPartialContent
				header.Set(
					"Content-Range",
					fmt.Sprintf("bytes %d-%d/%d", file.Offset, file.Offset+file.Length-1, file.Info.Size),
				)
			}
			header.Set("ETag", file.ETag)
			header.Set("Accept-Ranges", "bytes")
			header.Set("Last-Modified", file.Info.ModifiedAt.Format(http.TimeFormat))
			header.Set("Content-Length", strconv.FormatInt(file.Length, 10))
			x.start(status, "application/octet-stream")
		}
		err := d.Do(x.ctx, caller(x.ctx), r, nil, func(e op.Event) error {
			if e.File != nil {
				file = e.File
				return nil
			}
			if !x.started {
				start()
			}
			_, err := x.Write(e.Data)
			return err
		})
		if errors.Is(err, sandbox.BadRange) {
			header.Set("Content-Range", fmt.Sprintf("bytes */%d", file.Info.Size))
		} else if err == nil && !x.started {
			start()
		}
		return err
	})
}

func (d *door) writeFile(_ context.Context, in *struct {
	AtFile
	Mode        string `query:"mode" pattern:"^0?[0-7]{3,4}$" patternDescription:"octal permissions such as 644" doc:"By default a file keeps its mode, and a new one has 644"`
	IfMatch     string `header:"If-Match" doc:"Write only if the file has this ETag; * if it exists"`
	IfNoneMatch string `header:"If-None-Match" doc:"* to write only if it does not exist"`
}) (*huma.StreamResponse, error) {
	r := in.request(op.WriteFile)
	r.Put = sandbox.Put{IfMatch: in.IfMatch, IfNoneMatch: in.IfNoneMatch}
	if mode, err := strconv.ParseUint(in.Mode, 8, 32); err == nil {
		r.Put.Mode = new(uint32(mode))
	}
	return d.upload(r)
}

func (d *door) upload(r op.Request) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		err := d.Do(x.ctx, caller(x.ctx), r, x, func(e op.Event) error {
			if e.File != nil {
				x.w.Header().Set("ETag", e.File.ETag)
			}
			return nil
		})
		if err == nil {
			x.w.WriteHeader(http.StatusNoContent)
		}
		return err
	})
}

func (d *door) listDir(ctx context.Context, in *struct {
	AtDir
	Limit  int    `query:"limit" minimum:"1" maximum:"100000" default:"100000"`
	Cursor string `query:"cursor" doc:"The nextCursor of the page before"`
}) (_ *answer[Directory], err error) {
	r := in.request(op.List)
	r.Limit = in.Limit + 1
	if r.After, err = service.ParseCursor(in.Cursor); err != nil {
		return nil, err
	}
	e, err := d.one(ctx, r)
	page := Directory{Entries: listed(e.Entries)}
	if len(page.Entries) > in.Limit {
		page = Directory{e.Entries[:in.Limit], service.Cursor(e.Entries[in.Limit-1].Name)}
	}
	return answering(page, err)
}

func (d *door) readArchive(_ context.Context, in *AtDir) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		return d.Do(x.ctx, caller(x.ctx), in.request(op.Export), nil, func(e op.Event) error {
			if e.Started {
				x.start(http.StatusOK, "application/x-tar")
			}
			_, err := x.Write(e.Data)
			return err
		})
	})
}

func (d *door) watch(_ context.Context, in *AtDir) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		ctx, cancel := context.WithCancelCause(x.ctx)
		defer cancel(nil)
		defer context.AfterFunc(d.closing, func() { cancel(context.Cause(d.closing)) })()
		events := &eventStream{x: x}
		return events.finish(d.Do(ctx, caller(ctx), in.request(op.Watch), nil, func(e op.Event) error {
			if e.Started {
				return events.start()
			}
			return events.send("change", e.Change)
		}))
	})
}
