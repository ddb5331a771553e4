package kits

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/files"
)

// marksDir has a file for each kit that has changed the VM's system, which says how far that kit got. The directory is
// in the same system, so it is lost or rolled back together with what the kit installed.
const marksDir = "/var/lib/sandbar/kits/"

const maxMarksBytes = 10_000

// marksOf returns one mark for a kit's files, and then one for each step. Each mark is a hash of all that comes before
// it too, so a change to a kit changes the marks from that point on. Sandboxes store marks, so the hash must not
// change.
func marksOf(kit sandbox.Kit) []string {
	marks := []string{hashOf(kit.Files)}
	for _, step := range kit.Setup {
		marks = append(marks, hashOf(marks[len(marks)-1], step))
	}
	return marks
}

func hashOf(parts ...any) string {
	text, _ := json.Marshal(parts) // The parts came from JSON.
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

func inWorkspace(f sandbox.KitFile) bool {
	return sandbox.Below(sandbox.Root, sandbox.Absolute(f.Path))
}

// changesSystem reports whether a kit needs the VM. Any other kit keeps no marks, so it never starts a VM.
func changesSystem(kit sandbox.Kit) bool {
	return len(kit.Setup) > 0 || slices.ContainsFunc(kit.Files, func(f sandbox.KitFile) bool { return !inWorkspace(f) })
}

func (a *application) readMarks(ctx context.Context, kit sandbox.Kit) ([]string, error) {
	if !changesSystem(kit) {
		return nil, nil
	}
	in := files.ReadInput{Path: marksDir + kit.Name, Range: &files.Range{Length: maxMarksBytes}}
	text, _, err := files.ReadBytes(ctx, a.target, in)
	if errors.Is(err, sandbox.FileNotFound) || errors.Is(err, sandbox.BadRange) { // BadRange means an empty file.
		return nil, nil
	}
	return strings.Fields(string(text)), err
}

func (a *application) writeMarks(ctx context.Context, kit sandbox.Kit, marks []string) error {
	if !changesSystem(kit) {
		return nil
	}
	return a.write(ctx, marksDir+kit.Name, []byte(strings.Join(marks, "\n")+"\n"), nil)
}
