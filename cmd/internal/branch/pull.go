package branch

import (
	"cmp"
	_ "embed"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

const maxPackBytes = 2 << 30

//go:embed collect.sh
var collectScript string

var hashes = regexp.MustCompile(`^([0-9a-f]{40,64})(?: ([0-9a-f]{40,64}))?\n((?:\S+\n)*)$`)

// Work is the state of the repository in a sandbox. Its objects have been fetched into the local repository.
type Work struct {
	*Repository
	name string
	// base is the commit that the sandbox was given, tree is its files now, and head is its HEAD, or "" if it has none.
	base, tree, head string
	// unreached names the sandbox's branches, and its stash, that have commits which head does not reach.
	unreached []string
}

// Fetch copies a sandbox's objects into the repository. It changes no reference.
func (r *Repository) Fetch(node httpapi.Node, name string) (*Work, error) {
	var described sandbox.Sandbox
	if err := node.Call(r.ctx, httpapi.GetSandbox(name), &described); err != nil {
		return nil, err
	}
	if !r.Has(name, described.Spec.Labels) {
		return nil, fmt.Errorf(`sandbox %q has no copy of this repository; "sandbar up --clone ." gives it one`, name)
	}
	base := described.Spec.Labels[CloneLabel]
	pack := "/var/tmp/sandbar-" + sandbox.NewID() + ".pack"
	defer node.Call(r.ctx, httpapi.DeleteFile(name, httpapi.DeleteFileQuery{Path: pack}), nil)
	said, err := r.inSandbox(node, name, collectScript, "", pack, base)
	found := hashes.FindStringSubmatch(said)
	if err != nil || found == nil {
		return nil, cmp.Or(err, fmt.Errorf("git in the sandbox printed %.200q, where hashes were expected", said))
	}
	response, err := node.Send(r.ctx, httpapi.ReadFile(name, httpapi.ReadFileQuery{Path: pack}))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	// With --strict, git refuses a tree that contains .git or "..", a .gitmodules that would run a program, and a
	// missing object.
	check := r.command("index-pack", "--strict", "--stdin", fmt.Sprint("--max-input-size=", maxPackBytes))
	check.Stdin = response.Body
	if _, err := run(check); err != nil {
		return nil, fmt.Errorf("the sandbox's work is refused: %w", err)
	}
	w := &Work{r, name, base, found[1], found[2], strings.Fields(found[3])}
	if r.resolve(w.tree+"^{tree}") != w.tree || w.head != "" && r.resolve(w.head+"^{commit}") != w.head {
		return nil, fmt.Errorf("the sandbox's work is refused: it names objects that it did not send")
	}
	return w, nil
}

// Diff writes how the sandbox's files differ from the files that the sandbox was given.
func (w *Work) Diff(to io.Writer, options ...string) error {
	cmd := w.command(
		slices.Concat(
			[]string{"diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames", "--submodule=short"},
			options,
			[]string{w.base, w.tree, "--"},
		)...)
	cmd.Stdout = to
	_, err := run(cmd)
	return err
}

// Pull points the sandbox's branch at the sandbox's commits, and adds one commit for any uncommitted work. If the
// branch has moved since the last pull, Pull fails unless force is true.
func (w *Work) Pull(force bool) (tip string, changed bool, err error) {
	parent := w.head
	// If the sandbox has made no commit, build on base, so that the user's own uncommitted work is a separate commit.
	if parent == "" || parent == w.resolve(ref(w.name, headRef)) {
		parent = w.base
	}
	was := w.resolve("refs/heads/" + Branch(w.name))
	pulled := w.resolve(ref(w.name, pulledRef))
	tip = pulled
	if pulled == "" || w.resolve(pulled+"^{tree}") != w.tree || w.resolve(pulled+"^") != parent ||
		w.resolve(parent+"^{tree}") == w.tree {
		if tip, err = w.commit(w.tree, parent, "Uncommitted work in sandbox "+w.name); err != nil {
			return "", false, err
		}
	}
	if was == tip {
		return tip, false, nil
	}
	if was != "" && was != pulled && !force {
		return "", false, fmt.Errorf(
			"the branch %s has commits that were not pulled from this sandbox; rename it, or replace it with --force",
			Branch(w.name),
		)
	}
	// Git refuses to move a branch that is checked out.
	if _, err := w.git("branch", "--force", "--no-track", Branch(w.name), tip); err != nil {
		return "", false, err
	}
	_, err = w.git("update-ref", ref(w.name, pulledRef), tip)
	return tip, true, err
}

// Missing describes the parts of the sandbox's work that a pull does not bring back.
func (w *Work) Missing() (missing []string) {
	for _, name := range w.unreached {
		missing = append(missing, fmt.Sprintf("%.100q, which its HEAD does not reach", name))
	}
	changes := strings.Split(w.optional("diff-tree", "-r", "-z", w.base, w.tree), "\x00")
	for i := 0; i+1 < len(changes); i += 2 {
		if strings.Fields(changes[i])[1] == "160000" {
			missing = append(missing, fmt.Sprintf("the files in %q, which is a repository of its own", changes[i+1]))
		}
	}
	return missing
}

// Tools run the files in these directories, and the files with these names, without being asked.
var (
	riskyDirs  = []string{".husky", ".githooks", ".vscode", ".devcontainer", ".github/workflows"}
	riskyNames = []string{".gitattributes", ".gitmodules", ".envrc", ".pre-commit-config.yaml", "lefthook.yml"}
)

// Risks lists the changed files that git, a shell or an editor may run once the branch is checked out.
func (w *Work) Risks() (risky []string) {
	// Replace the usual arguments, because they override the path of the hooks.
	ask := w.command()
	ask.Args = []string{"git", "-C", w.Top, "rev-parse", "--path-format=absolute", "--git-path", "hooks"}
	hooks, _ := run(ask)
	hooks, _ = filepath.Rel(w.Top, hooks)
	changed := w.optional("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", w.base, w.tree)
	for file := range strings.SplitSeq(changed, "\x00") {
		lower := strings.ToLower(file)
		inRiskyDir := slices.ContainsFunc(append([]string{hooks}, riskyDirs...), func(dir string) bool {
			return dir != "" && sandbox.Below(strings.ToLower(dir), lower)
		})
		if inRiskyDir || slices.Contains(riskyNames, path.Base(lower)) {
			risky = append(risky, file)
		}
	}
	return risky
}
