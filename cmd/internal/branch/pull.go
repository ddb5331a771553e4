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

// Work is a sandbox's, whose objects the repository has.
type Work struct {
	*Repository
	name string
	// Base is what the sandbox was given, tree its files now, and head its HEAD, if any.
	base, tree, head string
	// unreached are its branches, and its stash, with commits that head lacks.
	unreached []string
}

// Fetch brings a sandbox's objects, and changes no reference.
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
	// Strictly, it refuses a tree with .git or .. in it, a .gitmodules that would run something, and a missing object.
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

// Diff writes how its files differ from those that it was given.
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

// Pull points the sandbox's branch at its commits, with one more for what it has not committed.
// Without force, it leaves a branch that has moved since it last did so.
func (w *Work) Pull(force bool) (tip string, changed bool, err error) {
	parent := w.head
	// so that the user's own uncommitted work is a commit apart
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
	// which refuses one that is checked out
	if _, err := w.git("branch", "--force", "--no-track", Branch(w.name), tip); err != nil {
		return "", false, err
	}
	_, err = w.git("update-ref", ref(w.name, pulledRef), tip)
	return tip, true, err
}

// Missing says what of the sandbox's work a pull leaves there.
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

// Risks lists the changed files that git, a shell or an editor may run once the branch is checked out.
func (w *Work) Risks() (risky []string) {
	// Not by way of command, which hides that setting.
	ask := w.command()
	ask.Args = []string{"git", "-C", w.Top, "rev-parse", "--path-format=absolute", "--git-path", "hooks"}
	hooks, _ := run(ask)
	hooks, _ = filepath.Rel(w.Top, hooks)
	for file := range strings.SplitSeq(w.optional("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", w.base,
		w.tree), "\x00") {
		inDir := slices.ContainsFunc(
			[]string{hooks, ".husky", ".githooks", ".vscode", ".devcontainer", ".github/workflows"},
			func(dir string) bool {
				return dir != "" && sandbox.Below(strings.ToLower(dir), strings.ToLower(file))
			},
		)
		if inDir ||
			slices.Contains(
				[]string{".gitattributes", ".gitmodules", ".envrc", ".pre-commit-config.yaml", "lefthook.yml"},
				strings.ToLower(path.Base(file)),
			) {
			risky = append(risky, file)
		}
	}
	return risky
}
