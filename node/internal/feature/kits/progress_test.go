package kits

import (
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAChangeToAKitChangesItsMarksFromThatPointOn(t *testing.T) {
	kitWith := func(file, first, second string) sandbox.Kit {
		return sandbox.Kit{
			Files: []sandbox.KitFile{{Path: file}},
			Setup: []sandbox.Exec{{Command: first}, {Command: second}},
		}
	}
	before := marksOf(kitWith("f", "one", "two"))
	for kept, kit := range []sandbox.Kit{
		kitWith("changed", "one", "two"),
		kitWith("f", "changed", "two"),
		kitWith("f", "one", "changed"),
		kitWith("f", "one", "two"),
	} {
		for i, mark := range marksOf(kit) {
			if (mark == before[i]) != (i < kept) {
				t.Errorf("mark %d is wrong where %d marks should be kept", i, kept)
			}
		}
	}
}

func TestOnlyAKitWithStepsOrOutsideFilesNeedsTheVM(t *testing.T) {
	withFile := func(path string) sandbox.Kit { return sandbox.Kit{Files: []sandbox.KitFile{{Path: path}}} }
	if changesSystem(withFile("a")) || changesSystem(withFile("/workspace/a")) {
		t.Error("a file in the workspace needs the VM")
	}
	if !changesSystem(withFile("../etc/a")) || !changesSystem(sandbox.Kit{Setup: []sandbox.Exec{{}}}) {
		t.Error("a change to the system does not need the VM")
	}
}
