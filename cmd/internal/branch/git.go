// Package branch gives a sandbox a copy of a git repository, and brings its work back as a branch.
//
// In the repository it only adds objects and references. From the sandbox it takes only a pack of
// objects, which git checks, two hashes, and some names to show.
package branch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// A Repository is one on this machine, with a working tree.
type Repository struct {
	ctx context.Context
	// Top is that tree's directory.
	Top string
}

// Open finds the one that a directory is in.
func Open(ctx context.Context, dir string) (*Repository, error) {
	top, err := (&Repository{ctx, dir}).git("rev-parse", "--show-toplevel")
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("branch mode needs git; install it")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not in a git repository's working tree (%w)", dir, err)
	}
	return &Repository{ctx, top}, nil
}

// command runs none of the repository's hooks, which a change to a reference or to any index would.
func (r *Repository) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(
		r.ctx,
		"git",
		append(
			[]string{
				"-C",
				r.Top,
				"-c",
				"core.hooksPath=" + os.DevNull,
				"-c",
				"core.fsmonitor=false",
				"-c",
				"core.splitIndex=false",
			},
			args...)...)
	cmd.Env = append(os.Environ(), "GIT_OPTIONAL_LOCKS=0")
	return cmd
}

// run returns a command's output, unless that goes elsewhere.
func run(cmd *exec.Cmd) (string, error) {
	var out, complaints bytes.Buffer
	cmd.Stdout = cmp.Or[io.Writer](cmd.Stdout, &out)
	cmd.Stderr = &complaints
	err := cmd.Run()
	if err != nil && complaints.Len() > 0 {
		return "", fmt.Errorf("git: %.2000s", bytes.TrimSpace(complaints.Bytes()))
	}
	if err != nil {
		return "", err
	}
	return strings.TrimSuffix(out.String(), "\n"), nil
}

func (r *Repository) git(args ...string) (string, error) { return run(r.command(args...)) }

// optional returns "" if git has no answer.
func (r *Repository) optional(args ...string) string {
	out, _ := r.git(args...)
	return out
}

func (r *Repository) resolve(revision string) string {
	return r.optional("rev-parse", "--verify", "--quiet", revision)
}

// commit returns parent itself if that has the tree.
func (r *Repository) commit(tree, parent, message string) (string, error) {
	if parent != "" && r.resolve(parent+"^{tree}") == tree {
		return parent, nil
	}
	cmd := r.command("commit-tree", "--no-gpg-sign", "-m", message, tree)
	if parent != "" {
		cmd.Args = append(cmd.Args, "-p", parent)
	}
	cmd.Env = append(
		cmd.Env,
		"GIT_AUTHOR_NAME=Sandbar",
		"GIT_AUTHOR_EMAIL=sandbar@localhost",
		"GIT_COMMITTER_NAME=Sandbar",
		"GIT_COMMITTER_EMAIL=sandbar@localhost",
	)
	return run(cmd)
}

// A sandbox has these below refs/sandbar/NAME/.
const (
	// baseRef is all that it was given, as a commit, and headRef what HEAD then was.
	baseRef, headRef = "base", "head"
	// pulledRef is where its branch was last put.
	pulledRef = "pulled"
)

func ref(name, which string) string { return "refs/sandbar/" + name + "/" + which }

// Branch is where a sandbox's work is pulled to.
func Branch(name string) string { return "sandbar/" + name }

// CheckName refuses a sandbox's name that no branch can have.
func (r *Repository) CheckName(name string) error {
	if _, err := r.git("check-ref-format", "refs/heads/"+Branch(name)); err != nil || strings.Contains(name, "/") {
		return fmt.Errorf(
			"%q cannot be part of a branch's name; give the sandbox one of letters, digits and hyphens",
			name,
		)
	}
	return nil
}

// Sandboxes lists those that were given a copy of it.
func (r *Repository) Sandboxes() (names []string) {
	for line := range strings.Lines(r.optional("for-each-ref", "--format=%(refname)", ref("*", baseRef))) {
		names = append(names, strings.Split(line, "/")[2])
	}
	return names
}
