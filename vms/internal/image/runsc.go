package image

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

// runscSuite has a gVisor that runs the image. Debian 12's refuses the statx calls of its own ls.
const runscSuite = "trixie"

// Runsc is where gVisor is in a home.
func Runsc(home string) string { return filepath.Join(home, "runsc") }

// FetchRunsc takes that static program from Debian's package, unless it is there and not again.
func FetchRunsc(ctx context.Context, home string, again bool, progress io.Writer) error {
	if _, err := os.Stat(Runsc(home)); err == nil && !again {
		return nil
	}
	work, err := os.MkdirTemp(home, "building-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	fmt.Fprintln(progress, "Fetching gVisor.")
	cmd := exec.CommandContext(ctx, "mmdebstrap", "--variant=extract", "--format=null", "--include=runsc", "--extract-hook=download /usr/bin/runsc runsc", runscSuite)
	if cmd.Dir, cmd.Stderr = work, progress; cmd.Run() != nil {
		return fmt.Errorf("mmdebstrap could not fetch gVisor, as it says above; put a runsc from July 2024 or later at %s", Runsc(home))
	} else if err := os.Chmod(filepath.Join(work, "runsc"), 0o755); err != nil {
		return err
	}
	return os.Rename(filepath.Join(work, "runsc"), Runsc(home))
}
