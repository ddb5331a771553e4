package files

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const tarType = "application/x-tar"

// Routes adds the file API to the REST door.
func Routes(a *rest.API) {
	const sandboxPath = rest.SandboxPath
	const files, dir, archive = sandboxPath + "/files", sandboxPath + "/dir", sandboxPath + "/archive"
	noContent := rest.Status(http.StatusNoContent)

	rest.Register(a, rest.Get(files, "readFile", "Read a file, or a byte range"),
		serveRead, rest.GivesBytes(rest.BytesType), rest.GivesRanges)
	rest.Register(a, rest.Put(files, "writeFile", "Write a file atomically, creating its parent directories"),
		serveWrite, noContent, rest.TakesBytes(rest.BytesType))
	rest.Register(a, rest.Delete(files, "deleteFile", "Delete a file, a link or a directory"), serveRemove)
	rest.Register(a, rest.Get(sandboxPath+"/stat", "statFile", "Describe a file, a link or a directory"), serveStat)
	rest.Register(a, rest.Post(sandboxPath+"/rename", "renameFile",
		"Move a file, a link or a directory, replacing any file at the new path"), serveRename)
	rest.Register(a, rest.Get(dir, "listDir", "List a directory"), serveList)
	rest.Register(a, rest.Put(dir, "makeDir", "Make a directory and its parents"), serveMakeDir)
	rest.Register(a, rest.Get(archive, "readArchive", "Download a directory's content, or a file, as tar"),
		serveReadArchive, rest.GivesBytes(tarType))
	rest.Register(
		a,
		rest.Put(archive, "writeArchive", "Unpack a tar or tar.gz archive into a directory, atomically"),
		serveWriteArchive,
		noContent,
		rest.TakesBytes(tarType),
	)
	rest.Register(a, rest.Get(sandboxPath+"/watch", "watch", "Stream changes to files under a path"),
		func(_ context.Context, in *AtDir) (*rest.Streamed, error) { return serveWatch(a.Closing, in) },
		rest.Gives[sandbox.Change](rest.EventsType))
}

// AtDir names a place in a sandbox. By default that is the whole workspace.
type AtDir struct {
	rest.Named
	Path string `query:"path" doc:"An absolute path, or a path relative to /workspace. A path outside /workspace refers to the file system of the sandbox's VM"`
}

// AtFile is AtDir for a route that needs a path.
type AtFile struct {
	rest.Named
	Path string `query:"path" required:"true" minLength:"1" doc:"An absolute path, or a path relative to /workspace. A path outside /workspace refers to the file system of the sandbox's VM"`
}

func serveRead(_ context.Context, in *struct {
	AtFile
	Range   string `header:"Range"`
	IfRange string `header:"If-Range"`
}) (*rest.Streamed, error) {
	return rest.Stream(func(ctx context.Context, x *rest.Exchange) error {
		want := ReadInput{Path: in.Path, Range: parseRange(in.Range), IfETag: in.IfRange}
		want.InfoOnly = x.Request.Method == http.MethodHead
		var part Part
		_, err := Read.Stream(ctx, in.Target(ctx), want, op.Streams[Part]{
			Answer: func(answer Part) error {
				part = answer
				return nil
			},
			// The status waits for the first bytes, so that a failure to read them can still be sent as a problem.
			Data: op.WriterFunc(func(data []byte) error {
				if !x.Started() {
					startDownload(x, part)
				}
				_, err := x.Write(data)
				return err
			}),
		})
		if errors.Is(err, sandbox.BadRange) {
			x.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", part.Info.Size))
		} else if err == nil && !x.Started() {
			startDownload(x, part)
		}
		return err
	})
}

func startDownload(x *rest.Exchange, part Part) {
	status := http.StatusOK
	header := x.Header()
	if part.Partial {
		status = http.StatusPartialContent
		last := part.Offset + part.Length - 1
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", part.Offset, last, part.Info.Size))
	}
	header.Set("ETag", part.ETag)
	header.Set("Accept-Ranges", "bytes")
	header.Set("Last-Modified", part.Info.ModifiedAt.Format(http.TimeFormat))
	header.Set("Content-Length", strconv.FormatInt(part.Length, 10))
	x.Start(status, rest.BytesType)
}

func serveWrite(_ context.Context, in *struct {
	AtFile
	Mode        string `query:"mode" pattern:"^0?[0-7]{3,4}$" patternDescription:"octal permissions such as 644" doc:"The file's permissions in octal. By default an existing file keeps its permissions, and a new file gets 644"`
	IfMatch     string `header:"If-Match" doc:"Write only if the file has this ETag. With *, write only if the file exists"`
	IfNoneMatch string `header:"If-None-Match" doc:"With *, write only if the file does not exist"`
}) (*rest.Streamed, error) {
	put := sandbox.Put{IfMatch: in.IfMatch, IfNoneMatch: in.IfNoneMatch}
	if mode, err := strconv.ParseUint(in.Mode, 8, 32); err == nil {
		put.Mode = new(uint32(mode))
	}
	return rest.Upload(func(ctx context.Context, x *rest.Exchange) error {
		etag, err := Write.Upload(ctx, in.Target(ctx), WriteInput{in.Path, put}, x)
		if err == nil {
			x.Header().Set("ETag", etag)
		}
		return err
	})
}

func serveRemove(ctx context.Context, in *struct {
	AtFile
	Recursive bool   `query:"recursive" doc:"Delete a directory even if it is not empty"`
	IfMatch   string `header:"If-Match" hidden:"true"`
}) (*rest.NoContent, error) {
	if in.IfMatch != "" {
		return nil, sandbox.Invalid.Errorf("If-Match applies only to writing a file; nothing was deleted")
	}
	return nil, Remove.Do(ctx, in.Target(ctx), RemoveInput{in.Path, in.Recursive})
}

func serveStat(ctx context.Context, in *AtFile) (*rest.JSON[sandbox.FileInfo], error) {
	entry, err := Stat.Call(ctx, in.Target(ctx), StatInput{Path: in.Path})
	return rest.Answer(entry.Info, err)
}

func serveRename(ctx context.Context, in *struct {
	rest.Named
	Body RenameRequest
}) (*rest.NoContent, error) {
	return nil, Rename.Do(ctx, in.Target(ctx), in.Body)
}

// A Directory is a page of entries, in order of name.
type Directory struct {
	Entries    []sandbox.FileInfo `json:"entries" nullable:"false"`
	NextCursor string             `json:"nextCursor,omitempty"`
}

func serveList(ctx context.Context, in *struct {
	AtDir
	Limit  int    `query:"limit" minimum:"1" maximum:"100000" default:"100000"`
	Cursor string `query:"cursor" doc:"The nextCursor of the previous page"`
}) (*rest.JSON[Directory], error) {
	after, err := rest.ParseCursor(in.Cursor)
	if err != nil {
		return nil, err
	}
	// One entry beyond the limit shows whether there is another page.
	entries, err := List.Call(ctx, in.Target(ctx), ListInput{Path: in.Path, After: after, Limit: in.Limit + 1})
	if len(entries) > in.Limit {
		return rest.Answer(Directory{entries[:in.Limit], rest.Cursor(entries[in.Limit-1].Name)}, err)
	}
	return rest.Answer(Directory{Entries: rest.NeverNull(entries)}, err)
}

func serveMakeDir(ctx context.Context, in *AtFile) (*rest.NoContent, error) {
	return nil, MakeDir.Do(ctx, in.Target(ctx), in.Path)
}

func serveReadArchive(_ context.Context, in *AtDir) (*rest.Streamed, error) {
	return rest.Stream(func(ctx context.Context, x *rest.Exchange) error {
		started := func() error {
			x.Start(http.StatusOK, tarType)
			return nil
		}
		_, err := ReadArchive.Stream(ctx, in.Target(ctx), in.Path, op.Streams[op.None]{Started: started, Data: x})
		return err
	})
}

func serveWriteArchive(_ context.Context, in *AtDir) (*rest.Streamed, error) {
	return rest.Upload(func(ctx context.Context, x *rest.Exchange) error {
		_, err := WriteArchive.Upload(ctx, in.Target(ctx), in.Path, x)
		return err
	})
}

func serveWatch(closing context.Context, in *AtDir) (*rest.Streamed, error) {
	return rest.Stream(func(ctx context.Context, x *rest.Exchange) error {
		ctx, release := sandbox.Within(ctx, closing)
		defer release()
		return x.SendEvents(func(events *rest.Events) error {
			send := func(change sandbox.Change) error { return events.Send("change", change) }
			_, err := Watch.Stream(
				ctx,
				in.Target(ctx),
				in.Path,
				op.Streams[sandbox.Change]{Started: events.Start, Answer: send},
			)
			return err
		})
	})
}
