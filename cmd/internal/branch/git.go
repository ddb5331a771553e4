// Package branch gives a sandbox a copy of a git repository, and brings the sandbox's work back as a branch.
//
// The package only adds objects and references to the user's repository. The sandbox is not trusted, so the package
// takes only three things from it: a pack of objects, which git checks; two hashes; and some names to show the user.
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

// A Repository is a git repository on this machine, with a working tree.
type Repository struct {
	ctx context.Context
	// Top is the top directory of the working tree.
	Top string
}

// Open finds the repository that contains dir.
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

// command returns a git command with the repository's hooks turned off. A change to a reference or to an index would
// otherwise run them.
func (r *Repository) command(args ...string) *exec.Cmd {
	options := []string{
		"-C", r.Top,
		"-c", "core.hooksPath=" + os.DevNull,
		"-c", "core.fsmonitor=false",
		"-c", "core.splitIndex=false",
	}
	cmd := exec.CommandContext(r.ctx, "git", append(options, args...)...)
	cmd.Env = append(os.Environ(), "GIT_OPTIONAL_LOCKS=0")
	return cmd
}

// run runs a command, and returns its output unless cmd.Stdout is already set.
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

// optional runs git and returns its output, or "" if git fails.
func (r *Repository) optional(args ...string) string {
	out, _ := r.git(args...)
	return out
}

func (r *Repository) resolve(revision string) string {
	return r.optional("rev-parse", "--verify", "--quiet", revision)
}

// commit makes a commit of tree on top of parent. If parent already has that tree, commit returns parent.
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

// For each sandbox, the repository has these references below refs/sandbar/NAME/.
const (
	// baseRef is a commit of all the files that the sandbox was given, and headRef is what HEAD was at that time.
	baseRef, headRef = "base", "head"
	// pulledRef is the commit at which the last pull left the sandbox's branch.
	pulledRef = "pulled"
)

func ref(name, which string) string { return "refs/sandbar/" + name + "/" + which }

// Branch returns the name of the branch that a sandbox's work is pulled to.
func Branch(name string) string { return "sandbar/" + name }

// CheckName fails if a sandbox's name cannot be part of a branch's name.
func (r *Repository) CheckName(name string) error {
	if _, err := r.git("check-ref-format", "refs/heads/"+Branch(name)); err != nil || strings.Contains(name, "/") {
		return fmt.Errorf(
			"%q cannot be part of a branch's name; give the sandbox one of letters, digits and hyphens",
			name,
		)
	}
	return nil
}

// Sandboxes lists the sandboxes that were given a copy of the repository.
func (r *Repository) Sandboxes() (names []string) {
	for line := range strings.Lines(r.optional("for-each-ref", "--format=%(refname)", ref("*", baseRef))) {
		names = append(names, strings.Split(line, "/")[2])
	}
	return names
}
