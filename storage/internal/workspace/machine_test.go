package workspace

import (
	"bytes"
	"errors"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

func TestAMachineKeepsItsNotesButNotItsMemoryWhenThereIsNoRoom(t *testing.T) {
	w, err := Open(&chunks.Memory{Limit: 0}, sandbox.Hash{}, Options{Quota: func() Quota { return machineQuota }})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	for _, note := range []string{"started", "stopped", "started again"} {
		notes := sandbox.JoinDiffs(sandbox.RemoveDiff("memory"), sandbox.WriteDiff("manifest", []byte(note)))
		if err := w.KeepMachine(notes); err != nil {
			t.Errorf("the note %q was refused: %v", note, err)
		}
	}
	memory := bytes.Repeat([]byte("page"), machineAllowance)
	if err := w.KeepMachine(sandbox.WriteDiff("memory", memory)); !errors.Is(err, sandbox.QuotaExceeded) {
		t.Errorf("saved memory must be refused: %v", err)
	}
}
