package vms

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// A Setup installs the tier's parts where a node finds them.
type Setup struct {
	Templates []string
	// Rebuild replaces what is there.
	Rebuild bool
	// Firecracker is "download", "none", or a path. By default it is downloaded if the host has KVM.
	Firecracker string
	Progress    io.Writer
}

// Run needs root only if a program of the host's is missing.
func (s Setup) Run(ctx context.Context) error {
	dir, err := disk.Parts()
	if err != nil {
		return err
	} else if err := cmp.Or(os.MkdirAll(dir, 0o755), unix.Access(dir, unix.W_OK)); err != nil {
		return fmt.Errorf("%s: %w; run this as root, or name another directory with SANDBAR_IMAGES", dir, err)
	}
	defer unix.Umask(unix.Umask(0o022)) // the node may be another user
	if err := s.firecracker(ctx, dir); err != nil {
		return err
	} else if err := s.programs(ctx); err != nil {
		return err
	}
	for _, template := range s.Templates {
		if err := image.Build(ctx, dir, template, s.Rebuild, s.Progress); err != nil {
			return err
		}
	}
	return image.FetchRunsc(ctx, dir, s.Rebuild, s.Progress)
}

func (s Setup) firecracker(ctx context.Context, dir string) error {
	_, absent := os.Stat(image.FirecrackerDir(dir))
	switch s.Firecracker {
	case "none":
	case "download":
		return image.InstallFirecracker(ctx, dir, "")
	case "":
		if (absent != nil || s.Rebuild) && vmm.CheckKVM() == nil {
			fmt.Fprintln(s.Progress, "Fetching Firecracker.")
			if err := image.InstallFirecracker(ctx, dir, ""); err != nil {
				fmt.Fprintln(s.Progress, "Going on without Firecracker:", err)
			}
		}
	default:
		return image.InstallFirecracker(ctx, dir, s.Firecracker)
	}
	return nil
}

// programs installs Debian's packages of those that are missing, or else names them.
func (s Setup) programs(ctx context.Context) error {
	qemu := map[string][2]string{"amd64": {"qemu-system-x86_64", "qemu-system-x86"}, "arm64": {"qemu-system-aarch64", "qemu-system-arm"}}[runtime.GOARCH]
	var missing []string
	packagesOf := map[string]string{"mmdebstrap": "mmdebstrap debian-archive-keyring", qemu[0]: qemu[1]}
	for program, packages := range packagesOf {
		if _, err := vmm.LookPath(program); err != nil {
			missing = append(missing, strings.Fields(packages)...)
		}
	}
	if slices.Sort(missing); len(missing) == 0 {
		return nil
	} else if _, err := exec.LookPath("apt-get"); err != nil || os.Geteuid() != 0 {
		return fmt.Errorf("install these, or your distribution's equivalents: %s", strings.Join(missing, " "))
	}
	fmt.Fprintln(s.Progress, "Installing", strings.Join(missing, ", "))
	apt := func(args ...string) error {
		cmd := exec.CommandContext(ctx, "apt-get", append([]string{"-qq", "--yes", "--no-install-recommends"}, args...)...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin"), s.Progress, s.Progress
		return cmd.Run()
	}
	apt("update") // one source that is down need not matter
	if err := apt(append([]string{"install"}, missing...)...); err != nil {
		return fmt.Errorf("apt-get failed, as it says above: %w", err)
	}
	return nil
}
