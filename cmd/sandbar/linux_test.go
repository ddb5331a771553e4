package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

// builtImages is where "make setup" has built templates for the user who runs the tests.
func builtImages(t *testing.T) string {
	dir, err := disk.Parts()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// withImages lets a user find those templates.
func (u *user) withImages() *user {
	u.env = append(u.env, "SANDBAR_IMAGES="+builtImages(u.t))
	return u
}

func TestTheLinuxPagesExamples(t *testing.T) {
	u := newUser(t).withImages().withBin()
	u.sh(dryMake()+example(t, "linux-setup"), 0, `bin/sandbar setup base builder.*ok +Templates`)
	s := u.dev()
	defer s.stop(syscall.SIGTERM)
	u.follow("readme-run")
	u.follow("readme-exec")
	u.withAPI(s).follow("api-exec")
	u.follow("linux-first-command")
	u.sh(example(t, "linux-preview"), 0, `running +.*http.server.*data.csv.*\n$`)
	u.sh(example(t, "linux-snapshot"), 0, `^1,2,3.*running`)
	u.sh(`printf '\377' | sandbar exec user-123 -i -- od -An -tx1; sandbar exec user-123 'exit 9'`, 9, `^ ff\n$`)
	u.sh(
		`id=$(sandbar exec user-123 -d 'echo begun; sleep 99'); until sandbar logs user-123 $id | grep -q begun; do sleep 0.1; done
		sandbar kill user-123 $id; sandbar logs -f user-123 $id`,
		143,
		`^begun\n$`,
	)
	u.sh(
		`exec 3< <(exec sandbar ports user-123 0:3000); read -r address _ <&3; curl -sS $address/data.csv; kill $!`,
		0,
		`^1,2,3$`,
	)
}

func TestTheLanguagesPagesExamples(t *testing.T) {
	u := newUser(t).withImages()
	u.save("languages-file", "languages.yaml")
	s := u.serve(u.shell("exec " + dev + " --warm-vms 0 --languages languages.yaml"))
	defer s.stop(syscall.SIGTERM)
	u.sh(
		"echo mine >chart-1.png\n"+example(t, "languages-python")+"cat chart-1.png; head -c 4 chart-2.png | tail -c 3",
		0,
		`^42\n.*Saved chart-2.png\n.*mine\nPNG$`,
	)
	u.follow("languages-pyodide")
	u.sh("sandbar exec user-123 cat data.txt", 0, `^1 2 6\n$`)
	u.follow("languages-perl")
	u.sh(
		"sandbar languages; sandbar run user-123 -l awk 'BEGIN { print 6 * 7; exit 3 }'",
		1,
		`awk .*42\n.*exited with 3`,
	)
}

func TestDoctorSaysHowToMendWhatDoesNotWork(t *testing.T) {
	u := newUser(t)
	u.sh(`sandbar doctor`, 2, `no +Templates .*sandbar setup.*only isolates`)
	u.sh(dev+` --vm-driver qemu`, 2, `qemu does not work here.*sandbar setup`)
}

// holders returns the processes and the loop devices that use a directory.
func holders(dir string) (found []string) {
	cwds, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, cwd := range cwds {
		if target, _ := os.Readlink(cwd); strings.HasPrefix(target, dir) {
			found = append(found, cwd)
		}
	}
	jails, _ := filepath.Glob(dir + "/*/jail/*/*/root") // Firecracker sees no path outside its own
	for _, cwd := range cwds {
		root, err := os.Stat(filepath.Join(filepath.Dir(cwd), "root"))
		for _, jail := range jails {
			if info, _ := os.Stat(jail); err == nil && os.SameFile(root, info) {
				found = append(found, cwd)
			}
		}
	}
	for _, pattern := range []string{"/proc/[0-9]*/cmdline", "/sys/block/loop*/loop/backing_file"} {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			if text, _ := os.ReadFile(name); strings.Contains(string(text), dir) {
				found = append(found, name)
			}
		}
	}
	return found
}

func TestAKilledNodeLeavesNoVMMMountOrDiskAndLosesNoConfirmedFile(t *testing.T) {
	u := newUser(t).withImages()
	s := u.dev()
	guests := u.home + "/.local/share/sandbar/dev/dev-1/vms/guests"
	u.sh(
		`sandbar exec a 'echo slept >~/f'; sandbar sleep a; sandbar exec a 'echo confirmed >f'; `+
			`sandbar exec a -d 'sleep 999'`,
		0,
		"",
	)
	u.sh(`sandbar exec a 'mkdir -p /tmp/p/DEBIAN /tmp/p/usr/bin; cd /tmp; cp /bin/echo p/usr/bin/say
		printf "Package: say\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: says\n" >p/DEBIAN/control
		dpkg-deb --build p && sudo dpkg --install p.deb && sudo dpkg --install p.deb && sync'`, 0, "Setting up say")
	u.sh(`sandbar backup cluster.sandbar`, 0, "VM was awake: 1. .* none of their processes")
	if len(holders(guests)) == 0 || !regexp.MustCompile(`driver: \w+`).MatchString(s.output()) {
		t.Fatal("no guest is to be seen:", s.output())
	}
	s.stop(syscall.SIGKILL)
	s = u.serve(u.shell("exec " + dev + " --warm-vms 0"))
	defer s.stop(syscall.SIGTERM)
	rig.Eventually(t, "the guests to go", func() bool { return len(holders(guests)) == 0 })
	if left, _ := os.ReadDir(guests); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
	u.sh(`sandbar exec a 'cat ~/f f; dpkg --verify say && say installed'; sandbar ps a; sandbar inspect a`, 0,
		`^slept\nconfirmed\ninstalled\nID [^\n]*\n\{.*"generation": 2.*"notice": "[^"]*processes were lost`)
}
