package branch

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// CloneLabel is the label that a sandbox gets once it has its copy. The value is the commit of all the files that the
// sandbox was given.
const CloneLabel = "sandbar.clone"

//go:embed clone.sh
var cloneScript string

// Has reports whether the sandbox with the given name and labels has a copy of this repository.
func (r *Repository) Has(name string, labels map[string]string) bool {
	return labels[CloneLabel] != "" && labels[CloneLabel] == r.resolve(ref(name, baseRef))
}

func (r *Repository) gitPath(name string) string {
	return r.optional("rev-parse", "--path-format=absolute", "--git-path", name)
}

// trees writes the index and the working tree as git trees, and returns their hashes. It works on a copy of the index,
// so that the user's index does not change. In the middle of a merge, staged is empty.
func (r *Repository) trees() (staged, work string, _ error) {
	dir, err := os.MkdirTemp("", "sandbar-index-")
	if err != nil {
		return "", "", err
	}
	defer os.RemoveAll(dir)
	index := r.gitPath("index")
	copied := filepath.Join(dir, "index")
	if info, err := os.Stat(index); err == nil {
		data, err := os.ReadFile(index)
		// The copy keeps the index's time, from which git knows which files may have changed without a new time of
		// their own.
		if err := errors.Join(err, os.WriteFile(copied, data, 0o600),
			os.Chtimes(copied, info.ModTime(), info.ModTime())); err != nil {
			return "", "", err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return "", "", err
	}
	git := func(args ...string) (string, error) {
		cmd := r.command(args...)
		cmd.Env = append(cmd.Env, "GIT_INDEX_FILE="+copied)
		return run(cmd)
	}
	staged, _ = git("write-tree")
	if _, err = git("add", "--all"); err == nil {
		work, err = git("write-tree")
	}
	return staged, work, err
}

// Clone gives a sandbox's workspace the history of HEAD, the index, and the files that git does not ignore.
func (r *Repository) Clone(node httpapi.Node, name string) error {
	var has struct{ Entries []sandbox.FileInfo }
	if err := node.Call(r.ctx, httpapi.ListDir(name, httpapi.ListDirQuery{Path: ".", Limit: 1}), &has); err != nil {
		return err
	}
	if len(has.Entries) > 0 {
		return fmt.Errorf(
			`sandbox %q has files, and no copy of this repository; `+
				`choose another with --name, or delete it with "sandbar rm"`,
			name,
		)
	}
	staged, work, err := r.trees()
	if err != nil {
		return err
	}
	head := r.resolve("HEAD")
	base, err := r.commit(work, head, "Uncommitted work, as given to sandbox "+name)
	if err != nil {
		return err
	}
	pack := "/var/tmp/sandbar-" + sandbox.NewID() + ".pack"
	packer := r.command("pack-objects", "--revs", "--stdout", "--delta-base-offset", "--quiet")
	from, to := io.Pipe()
	defer from.Close()
	packer.Stdin = strings.NewReader(strings.TrimSpace(base+"\n"+staged) + "\n")
	packer.Stdout = to
	go func() {
		_, err := run(packer)
		to.CloseWithError(err)
	}()
	write := httpapi.WriteFile(name, httpapi.WriteFileQuery{Path: pack})
	if err := node.Call(r.ctx, write.WithBody(from), nil); err != nil {
		return err
	}
	shallow, _ := os.ReadFile(r.gitPath("shallow"))
	_, err = r.inSandbox(
		node,
		name,
		cloneScript,
		string(shallow),
		pack,
		r.optional("rev-parse", "--show-object-format"),
		cmp.Or(r.optional("symbolic-ref", "--short", "--quiet", "HEAD"), "detached"),
		head,
		base,
		cmp.Or(staged, head),
		cmp.Or(r.optional("config", "user.name"), "Sandbar"),
		cmp.Or(r.optional("config", "user.email"), "sandbar@localhost"),
	)
	if err != nil {
		return err
	}
	update := r.command("update-ref", "--stdin")
	// Forget the last pull of any earlier sandbox with this name, so that the new sandbox cannot move that branch.
	update.Stdin = strings.NewReader(
		fmt.Sprintf(
			"update %s %s\nupdate %s %s\ndelete %s\n",
			ref(name, baseRef),
			base,
			ref(name, headRef),
			cmp.Or(head, base),
			ref(name, pulledRef),
		),
	)
	if _, err := run(update); err != nil {
		return err
	}
	return node.Call(
		r.ctx,
		httpapi.UpdateSandbox(
			name,
			httpapi.UpdateSandboxQuery{},
			sandbox.Spec{Labels: map[string]string{CloneLabel: base}},
		),
		nil,
	)
}

func (r *Repository) inSandbox(node httpapi.Node, name, script, input string, args ...string) (string, error) {
	var result sandbox.ExecResult
	e := sandbox.Exec{Argv: append([]string{"sh", "-ec", script, "sh"}, args...), Cwd: sandbox.Root, Stdin: input}
	switch err := node.Call(r.ctx, httpapi.Exec(name, e).Existing(), &result); {
	case err != nil:
		return "", err
	case result.ExitCode == 127:
		return "", fmt.Errorf(
			"branch mode needs sh and git in the sandbox; add them to its template (%.200s)",
			strings.TrimSpace(result.Stderr),
		)
	case result.ExitCode != 0:
		return "", fmt.Errorf(
			"git failed in the sandbox, with %d: %.2000s",
			result.ExitCode,
			strings.TrimSpace(result.Stderr+result.Reason),
		)
	}
	return result.Stdout, nil
}
