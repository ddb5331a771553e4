package vmm

import (
	"strings"
	"syscall"
	"testing"
)

func TestReleasesOfFirecrackerWithKnownFaultsAreRefused(t *testing.T) {
	for release, want := range map[string]bool{"1.14.4": false, "1.15.1": true, "1.16.0": false, "1.16.1": true,
		"2.0.0": true} {
		if isSupportedFirecracker("Firecracker v"+release) != want {
			t.Error(release)
		}
	}
}

func TestFirecrackerSaysThatItCannotRunOnANodevFileSystem(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mount("none", dir, "tmpfs", syscall.MS_NODEV, ""); err != nil {
		t.Skip("only root can mount a file system:", err)
	}
	defer syscall.Unmount(dir, 0)
	if _, err := new(firecracker).Start(t.Context(), Spec{Dir: dir}); err == nil ||
		!strings.Contains(err.Error(), "nodev") {
		t.Error(err)
	}
}
