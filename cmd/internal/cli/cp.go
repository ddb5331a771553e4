package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

func cpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy a file or a directory to or from a sandbox",
		Long: `Copy a file or a directory to or from a sandbox, with modes, times and links.

One side is SANDBOX:PATH, and the other a local path or - for standard input or
output. As with cp -r, the source goes inside a destination that is a directory,
and DIR/. stands for what DIR holds. Write a colon in a sandbox's name as \:`,
		Example: "  sandbar cp data.csv user-123:\n  sandbar cp node_modules user-123:\n  sandbar cp " +
			"user-123:out/report.md .",
		Args: cobra.ExactArgs(2),
	}
	cmd.Flags().BoolP("recursive", "r", true, "directories are always copied whole")
	showProgress := cmd.Flags().Bool(
		"progress",
		isTerminal(os.Stderr),
		"report progress on a copy that takes more than a second",
	)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) error {
		p := newProgress(*showProgress)
		defer p.finish()
		switch from, to := args[0], args[1]; {
		case isRemote(from) == isRemote(to):
			return errors.New("exactly one side must be SANDBOX:PATH; start a local path that has a colon with ./")
		case isRemote(to):
			return upload(ctx, node, from, parseRemote(to), p)
		default:
			return download(ctx, node, parseRemote(from), to, p)
		}
	})
	return cmd
}

func isRemote(arg string) bool {
	return parseRemote(arg).hasPath && !strings.HasPrefix(arg, "/") && !strings.HasPrefix(arg, "./") &&
		!strings.HasPrefix(arg, "../")
}

// isDir reports whether a path is a directory. It fails if the path does not exist.
func (at remote) isDir(ctx context.Context, node httpapi.Node) (bool, error) {
	err := node.Call(ctx, httpapi.ListDir(at.name, httpapi.ListDirQuery{Path: at.path, Limit: 1}), nil)
	if httpapi.HasCode(err, sandbox.NotDirectory) {
		return false, nil
	}
	return err == nil, err
}

func upload(ctx context.Context, node httpapi.Node, from string, to remote, p *progress) error {
	put := func(r httpapi.Request, body io.Reader) error {
		return node.Call(ctx, r.WithBody(io.TeeReader(body, p)), nil)
	}
	if from == "-" {
		return put(httpapi.WriteFile(to.name, httpapi.WriteFileQuery{Path: to.path}), os.Stdin)
	}
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		p.total.Store(info.Size())
	}
	// Ignore the error: a token with only the write scope cannot list, and the sandbox may not exist yet.
	inside, _ := to.isDir(ctx, node)
	dir := to.path
	name := filepath.Base(from)
	clean := path.Clean(to.path)
	if !inside && !strings.HasSuffix(to.path, "/") && clean != "." && clean != sandbox.Root {
		dir, name = path.Split(to.path)
	} else if name == ".." {
		name = "."
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(pack(w, from, name, nil)) }()
	return put(httpapi.WriteArchive(to.name, httpapi.WriteArchiveQuery{Path: dir}), r)
}

func download(ctx context.Context, node httpapi.Node, from remote, to string, p *progress) error {
	r := httpapi.ReadArchive(from.name, httpapi.ReadArchiveQuery{Path: from.path})
	if to == "-" {
		r = httpapi.ReadFile(from.name, httpapi.ReadFileQuery{Path: from.path})
	}
	isDir, err := from.isDir(ctx, node)
	if err != nil {
		return err
	}
	response, err := node.Send(ctx, r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body := io.TeeReader(response.Body, p)
	if to == "-" {
		_, err := io.Copy(untrustedWriter{os.Stdout}, body)
		return err
	}
	info, err := os.Stat(to)
	if name := path.Base(from.path); (err == nil && info.IsDir() || strings.HasSuffix(to, "/")) && name != ".." {
		to = filepath.Join(to, name)
	}
	if isDir {
		return unpack(body, to, "", p)
	}
	return unpack(body, filepath.Dir(to), filepath.Base(to), p)
}

// An untrustedWriter passes everything that is written to it through show.
type untrustedWriter struct{ to *os.File }

func (s untrustedWriter) Write(p []byte) (int, error) { return len(p), show(s.to, p) }
