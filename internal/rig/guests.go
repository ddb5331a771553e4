package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"
)

// Agent builds sandbar-guest, and returns its path. On a host without Go, TEST_AGENT names a prebuilt binary.
func Agent(t *testing.T) string {
	if given := os.Getenv("TEST_AGENT"); given != "" {
		return given
	}
	dir := t.TempDir()
	if out, err := exec.Command("go", "build", "-o", dir, "github.com/sandbar-edge/sandbar/cmd/sandbar-guest").
		CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(dir, "sandbar-guest")
}

// hasKVM reports whether KVM is usable. A VM can have /dev/kvm while its processor lacks virtualisation.
func hasKVM() bool {
	_, err := os.Stat("/dev/kvm")
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	return err == nil && (runtime.GOARCH != "amd64" || regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpu))
}

// EachDriver runs a test with each driver that this host has the hardware and the rights for.
func EachDriver(t *testing.T, test func(t *testing.T, driver, agent string)) {
	NotInQuickSuite(t, "it starts guests")
	agent := Agent(t)
	for _, driver := range []string{"firecracker", "gvisor", "qemu"} {
		t.Run(driver, func(t *testing.T) {
			if driver == "firecracker" && !hasKVM() {
				t.Skip("this host has no KVM")
			} else if os.Geteuid() != 0 && driver != "qemu" {
				t.Skip("only root can run this driver")
			}
			test(t, driver, agent)
		})
	}
}
