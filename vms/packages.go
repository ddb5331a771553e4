package vms

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbar-edge/sandbar/vms/internal/image"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// MissingPackages is the error for Debian packages that a setup needs and cannot install.
type MissingPackages []string

func (m MissingPackages) Error() string {
	packages := strings.Join(m, " ")
	if _, err := exec.LookPath("apt-get"); err != nil {
		return "install your distribution's equivalents of these Debian packages: " + packages
	}
	return "some programs are missing, and only root can install them; run:\n\n" +
		"  sudo sh -c 'apt-get update; apt-get install --yes --no-install-recommends " + packages + "'\n"
}

// FindMissingPackages returns the packages for the programs that a setup needs and the host lacks.
func FindMissingPackages() (missing MissingPackages) {
	packagesOf := map[string]string{"mmdebstrap": "mmdebstrap debian-archive-keyring"}
	if runtime.GOARCH == "arm64" {
		packagesOf["qemu-system-aarch64"] = "qemu-system-arm"
	} else {
		packagesOf["qemu-system-x86_64"] = "qemu-system-x86"
	}
	if os.Geteuid() != 0 { // mmdebstrap then works in a user namespace
		packagesOf["newuidmap"] = "uidmap"
	}
	for program, packages := range packagesOf {
		if _, err := vmm.LookPath(program); err != nil {
			missing = append(missing, strings.Fields(packages)...)
		}
	}
	slices.Sort(missing)
	return missing
}

// installPackages installs the missing packages with apt. Without apt or root, it returns them as the error.
func installPackages(ctx context.Context, report image.Reporter) error {
	missing := FindMissingPackages()
	if len(missing) == 0 {
		return nil
	}
	if _, err := exec.LookPath("apt-get"); err != nil || os.Geteuid() != 0 {
		return missing
	}
	report.Step("installing " + strings.Join(missing, ", "))
	// An apt that is interrupted leaves the host's packages half configured, so a cancellation waits for it.
	apt := func(args ...string) error {
		options := []string{"-qq", "--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=600"}
		cmd := exec.Command("apt-get", append(options, args...)...)
		cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
		cmd.Stdout = report.Output
		cmd.Stderr = report.Output
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the terminal's Ctrl-C
		return cmd.Run()
	}
	apt("update") // one source that is down need not matter
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := apt(append([]string{"install"}, missing...)...); err != nil {
		return fmt.Errorf("apt-get failed, as it says above: %w", err)
	}
	return nil
}
