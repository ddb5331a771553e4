package image

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

// laterSuite has a gVisor that runs the image. Debian 12's refuses the statx calls of its own ls.
const laterSuite = "trixie"

// Runsc is where gVisor is in a home.
func Runsc(home string) string { return filepath.Join(home, "runsc") }

// FetchRunsc extracts the static runsc from Debian's package. It keeps an installed runsc unless again is set.
func FetchRunsc(ctx context.Context, home string, again bool, report Reporter) error {
	if _, err := os.Stat(Runsc(home)); err == nil && !again {
		return nil
	}
	report.Step("fetching gVisor")
	fetched := Runsc(home) + ".new"
	if err := fetchProgram(ctx, "runsc", "/usr/bin/runsc", fetched, report.Output); err != nil {
		return fmt.Errorf("%w; put a runsc from July 2024 or later at %s", err, Runsc(home))
	}
	return installProgram(fetched, Runsc(home))
}

// fetchProgram extracts one program from a package of laterSuite.
func fetchProgram(ctx context.Context, pkg, path, to string, progress io.Writer) error {
	work, err := os.MkdirTemp(filepath.Dir(to), "building-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	cmd := exec.CommandContext(
		ctx,
		"mmdebstrap",
		"--variant=extract",
		"--format=null",
		"--include="+pkg,
		"--extract-hook=download "+path+" program",
		laterSuite,
	)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that it cleans up
	cmd.Dir = work
	cmd.Stderr = progress
	if cmd.Run() != nil {
		return fmt.Errorf("mmdebstrap could not fetch %s, as it says above", pkg)
	}
	if err := os.Chmod(filepath.Join(work, "program"), 0o755); err != nil {
		return err
	}
	return os.Rename(filepath.Join(work, "program"), to)
}
