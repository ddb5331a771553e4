package branch

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// newRepository returns a repository with one commit, which has the file "a".
func newRepository(t *testing.T) *Repository {
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	r := &Repository{ctx: t.Context(), Top: t.TempDir()}
	shell(t, r, `git init --quiet; git config user.name u; git config user.email u@example.com
		echo 1 >a; git add a; git commit --quiet --message first`)
	return r
}

func shell(t *testing.T, r *Repository, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = r.Top
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// workAfter returns the Work of a sandbox that was given HEAD, and then changed its files with a script.
func workAfter(t *testing.T, r *Repository, script string) *Work {
	head := r.resolve("HEAD")
	shell(t, r, script)
	_, tree, err := r.trees()
	if err != nil {
		t.Fatal(err)
	}
	return &Work{Repository: r, name: "box", base: head, head: head, tree: tree}
}

func TestTreesSeparateStagedFromUnstagedWorkAndLeaveTheIndexAlone(t *testing.T) {
	r := newRepository(t)
	before := shell(t, r, `touch staged untracked ignored; echo ignored >.git/info/exclude
		git add staged; git status --short`)
	staged, work, err := r.trees()
	if err != nil {
		t.Fatal(err)
	}
	for tree, want := range map[string]string{staged: "a\nstaged", work: "a\nstaged\nuntracked"} {
		if got := r.optional("ls-tree", "--name-only", tree); got != want {
			t.Errorf("got the files %q, want %q", got, want)
		}
	}
	if after := shell(t, r, "git status --short"); after != before {
		t.Errorf("the status was %q, and is now %q", before, after)
	}
}

func TestPullMovesTheBranchOnlyIfThereIsNewWorkAndTheUserHasNotMovedIt(t *testing.T) {
	r := newRepository(t)
	work := workAfter(t, r, "echo 2 >a")
	first, changed, err := work.Pull(false)
	if content := r.optional("show", "sandbar/box:a"); err != nil || !changed || content != "2" {
		t.Fatalf("the first pull: changed is %v, the file has %q, and the error is %v", changed, content, err)
	}
	if again, changed, err := work.Pull(false); err != nil || changed || again != first {
		t.Errorf("a pull with nothing new gave %s, %v and %v", again, changed, err)
	}
	shell(t, r, "git branch --force sandbar/box HEAD")
	if _, _, err := work.Pull(false); err == nil || r.resolve("sandbar/box") != work.base {
		t.Errorf("a pull replaced a branch that the user had moved (%v)", err)
	}
	if _, _, err := work.Pull(true); err != nil || r.resolve("sandbar/box") != first {
		t.Errorf("a forced pull did not replace the branch (%v)", err)
	}
}

func TestPullRunsNoHook(t *testing.T) {
	r := newRepository(t)
	work := workAfter(t, r, `echo 2 >a; mkdir -p .git/hooks; cd .git/hooks
		printf '#!/bin/sh\nexit 1\n' >reference-transaction; chmod +x reference-transaction`)
	if _, _, err := work.Pull(false); err != nil {
		t.Errorf("the hook refused the pull: %v", err)
	}
}

func TestRisksAreTheChangedFilesThatToolsRun(t *testing.T) {
	r := newRepository(t)
	work := workAfter(t, r, `git config core.hooksPath own-hooks; mkdir own-hooks .VSCode .vscode-notes sub
		touch own-hooks/pre-push .VSCode/tasks.json .vscode-notes/x sub/.envrc sub/plain`)
	want := []string{".VSCode/tasks.json", "own-hooks/pre-push", "sub/.envrc"}
	if got := work.Risks(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASandboxsNameMustFitInABranchsName(t *testing.T) {
	r := newRepository(t)
	for name, fits := range map[string]bool{"user-123": true, "a/b": false, "a..b": false, "a b": false} {
		if err := r.CheckName(name); (err == nil) != fits {
			t.Errorf("%q: got %v", name, err)
		}
	}
}
