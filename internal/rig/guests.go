package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Agent builds sandbar-guest. On a host without Go, TEST_AGENT names one.
func Agent(t *testing.T) string {
	if given := os.Getenv("TEST_AGENT"); given != "" {
		return given
	}
	dir := t.TempDir()
	if out, err := exec.Command("go", "build", "-o", dir, "github.com/sandbar-edge/sandbar/cmd/sandbar-guest").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(dir, "sandbar-guest")
}

// EachDriver runs a test with each driver that this host has the hardware and the rights for.
func EachDriver(t *testing.T, test func(t *testing.T, driver, agent string)) {
	agent := Agent(t)
	for _, driver := range []string{"firecracker", "gvisor", "qemu"} {
		t.Run(driver, func(t *testing.T) {
			if _, err := os.Stat("/dev/kvm"); err != nil && driver == "firecracker" {
				t.Skip("this host has no KVM")
			} else if os.Geteuid() != 0 && driver != "qemu" {
				t.Skip("only root can run this driver")
			}
			test(t, driver, agent)
		})
	}
}
