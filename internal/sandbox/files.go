package sandbox

import (
	"context"
	"io"
	"path"
	"strings"
	"time"
)

// Root is where a sandbox sees its workspace, and where relative paths start.
const Root = "/workspace"

// Home is the home directory of a microVM's default user.
const Home = "/home/user"

// Absolute returns a clean, absolute path inside the sandbox. A relative path starts at Root.
func Absolute(p string) string {
	if path.IsAbs(p) {
		return path.Clean(p)
	}
	return path.Join(Root, p)
}

// Below reports whether the clean path p is dir or lies below dir. Every path is below "".
func Below(dir, p string) bool {
	rest, ok := strings.CutPrefix(p, dir)
	return ok && (dir == "" || rest == "" || rest[0] == '/')
}

// A FileType tells files, directories and symbolic links apart.
type FileType string

const (
	TypeFile    FileType = "file"
	TypeDir     FileType = "dir"
	TypeSymlink FileType = "symlink"
)

// FileInfo describes one entry of a workspace.
type FileInfo struct {
	Name       string    `json:"name"`
	Type       FileType  `json:"type" enum:"file,dir,symlink"`
	Size       int64     `json:"size"`
	Mode       uint32    `json:"mode" doc:"The permission bits as a decimal number. For example, 420 is 0644 in octal"`
	UID        uint32    `json:"uid"`
	GID        uint32    `json:"gid"`
	ModifiedAt time.Time `json:"modifiedAt"`
	Target     string    `json:"target,omitempty" doc:"Where a symbolic link points"`
	// Stamp, which Stat sets, changes whenever a file's content does.
	Stamp string `json:"-"`
}

// A Change is one event of a watch. The Type "overflow" means that some events were lost.
type Change struct {
	Type string `json:"type" enum:"create,modify,delete,overflow"`
	Path string `json:"path"`
}

// A Write changes part of a file.
type Write struct {
	Offset    int64  `json:"offset,omitempty"`
	Append    bool   `json:"append,omitempty"`
	Truncate  bool   `json:"truncate,omitempty"`  // first make Offset the file's size
	Create    bool   `json:"create,omitempty"`    // make the file if it is missing
	Exclusive bool   `json:"exclusive,omitempty"` // fail if it exists
	Mode      uint32 `json:"mode,omitempty"`      // of a new file
}

// A Put replaces a whole file. The conditions are HTTP's: entity tags, or "*".
type Put struct {
	Mode        *uint32 `json:"mode,omitempty"`
	IfMatch     string  `json:"ifMatch,omitempty"`
	IfNoneMatch string  `json:"ifNoneMatch,omitempty"`
}

// Attrs sets the fields that are not nil.
type Attrs struct {
	Mode       *uint32    `json:"mode,omitempty"`
	ModifiedAt *time.Time `json:"modifiedAt,omitempty"`
}

// A File is a file's content at one moment; later writes do not change it.
type File interface {
	io.ReaderAt
	io.Closer
	Info() FileInfo
	ETag() string
}

// Whole returns a reader of all of a File.
func Whole(f File) *io.SectionReader { return io.NewSectionReader(f, 0, f.Info().Size) }

// FileOps are the methods of a Workspace that resemble system calls. A guest agent implements them too.
type FileOps interface {
	// Stat also returns the path with its symbolic links resolved. It resolves a link in the last position only if
	// follow is true.
	Stat(path string, follow bool) (FileInfo, string, error)
	// List returns up to limit entries whose names sort after after.
	List(path, after string, limit int) ([]FileInfo, error)
	// ReadAt fills as much of p as the file has from offset on.
	ReadAt(path string, p []byte, offset int64) (int, error)
	WriteAt(path string, p []byte, w Write) error
	// Mkdir returns the first directory that it made, if any.
	Mkdir(path string, mode uint32, parents bool) (string, error)
	Remove(path string, recursive bool) error
	Rename(from, to string) error
	Symlink(target, path string) error
	SetAttrs(path string, attrs Attrs) error
}

// A Workspace is the only way to a sandbox's files, wherever they are held. A path is relative to Root, or absolute and
// below Root. No symbolic link is followed out of Root. Every method is atomic, and its change is visible at once.
type Workspace interface {
	FileOps
	// Copy copies a file or a whole directory, without copying its content.
	Copy(from, to string, exclusive bool) error
	Open(path string) (File, error)
	// Put makes missing parents, and returns the new entity tag.
	Put(ctx context.Context, path string, content io.Reader, put Put) (string, error)
	// Import merges a tar stream into a directory: all of it, or nothing.
	Import(ctx context.Context, path string, archive io.Reader) error
	// Export writes a file, or what a directory holds, as a tar stream. It calls
	// ready once it has chosen the state to send, before the first byte.
	Export(path string, archive io.Writer, ready func() error) error

	// Version rises with every change.
	Version() uint64
	// Commit returns once every change so far is durable.
	Commit(ctx context.Context) error
}

// MatchesETag reports whether an If-Match or If-None-Match header names etag. An empty etag stands for a missing file,
// which no header matches.
func MatchesETag(header, etag string) bool {
	for tag := range strings.SplitSeq(header, ",") {
		tag = strings.TrimSpace(tag)
		if etag != "" && (tag == "*" || tag == etag || `"`+tag+`"` == etag) {
			return true
		}
	}
	return false
}

// ErrStoppedMeanwhile refuses a change to the files of a sandbox that is going to sleep.
var ErrStoppedMeanwhile = Interrupted.Errorf("the sandbox stopped during the request, which changed nothing; try again")
