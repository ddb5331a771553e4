package vms

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// A Setup installs the VMMs and builds the images of templates. A running node notices what has been installed.
type Setup struct {
	Templates []string
	// Rebuild replaces what is already installed.
	Rebuild bool
	// Firecracker is "download", "none", or a path. By default it is downloaded if the host has KVM.
	Firecracker string
	// Step is called for each step that has work to do, such as "fetching gVisor".
	Step func(string)
	// Output gets what apt and mmdebstrap print.
	Output io.Writer
}

// Run performs the setup. It needs root only to install missing packages; without root it then fails with
// MissingPackages.
func (s Setup) Run(ctx context.Context) error {
	dir, err := disk.Parts()
	if err != nil {
		return err
	}
	defer unix.Umask(unix.Umask(0o022)) // the node may be another user
	if err := cmp.Or(os.MkdirAll(dir, 0o755), unix.Access(dir, unix.W_OK)); err != nil {
		return fmt.Errorf("%s: %w; run this as root, or name another directory with SANDBAR_IMAGES", dir, err)
	}
	progress, err := image.BeginSetup(ctx, dir, func() { s.Step("waiting for another setup to end") })
	if err != nil {
		return err
	}
	defer progress.End()
	report := image.Reporter{Output: s.Output, Step: func(step string) {
		progress.Report(step)
		s.Step(step)
	}}

	// A running node chooses its driver when the first template appears, so every VMM comes before that.
	if err := s.firecracker(ctx, dir, report); err != nil {
		return err
	}
	if err := installPackages(ctx, report); err != nil {
		return err
	}
	runscFailure := image.FetchRunsc(ctx, dir, s.Rebuild, report) // the other drivers can do without
	for _, template := range s.Templates {
		if err := image.Build(ctx, dir, template, s.Rebuild, report); err != nil {
			return err
		}
	}
	return runscFailure
}

func (s Setup) firecracker(ctx context.Context, dir string, report image.Reporter) error {
	_, absent := os.Stat(image.FirecrackerDir(dir))
	switch s.Firecracker {
	case "none":
	case "download":
		return image.InstallFirecracker(ctx, dir, "")
	case "":
		if (absent != nil || s.Rebuild) && vmm.CheckKVM() == nil {
			report.Step("fetching Firecracker")
			if err := image.InstallFirecracker(ctx, dir, ""); err != nil {
				s.Step(fmt.Sprint("going on without Firecracker: ", err))
			}
		}
	default:
		return image.InstallFirecracker(ctx, dir, s.Firecracker)
	}
	return nil
}
