package main

import (
	"cmp"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

// packaged returns the directory that has a version's packages. It builds them only once in each run of the tests.
func packaged(t *testing.T, version, target string) string {
	dir := filepath.Join(bin, "packages-"+version+"-"+target)
	if _, err := os.Stat(dir + "/SHA256SUMS"); err != nil {
		shell(t, fmt.Sprintf("VERSION=%s ../../deploy/package/build.sh %s %s", version, dir, target))
	}
	return dir
}

func slow(t *testing.T) {
	rig.OnlyInFullSuite(t, "builds packages")
}

func TestThePackagesHaveTheirPartsAndTheClientBuildsForEverySystem(t *testing.T) {
	slow(t)
	u := newUser(t)
	node := packaged(t, "1.0.0", runtime.GOARCH)
	clients := packaged(t, "1.0.0", "clients")
	u.sh(
		"cd "+node+"; sha256sum --check SHA256SUMS; cd "+clients+"; sha256sum --check SHA256SUMS",
		0,
		`^(\S+: OK\n){10}$`,
	)
	u.sh(
		"rpm --query --package --list --scripts --requires "+node+"/*.rpm",
		0,
		`useradd.*glibc.*/etc/sandbar/config.yaml.*/usr/bin/sandbar-guest.*sandbar.service.*NOTICES`,
	)
	u.sh(
		"tar -xf "+node+"/*.tar.gz --strip-components 1; grep -E '^====? |^==> ' THIRD-PARTY-NOTICES; "+
			"ldd sandbar | grep -c stdc++ || true",
		0,
		`hashicorp/raft@.*v8go@.*V8\n.*console/generated.*\n0\n$`,
	)
	s := u.serve(u.shell("exec ./" + dev))
	u.sh(
		"mkdir client; tar -xf "+clients+"/*linux_"+runtime.GOARCH+
			".tar.gz -C client --strip-components 1; client/sandbar version; client/sandbar run a '6 * 7'; "+
			"client/sandbar dev --nodes 3",
		2,
		`^sandbar 1.0.0 .*\n42\n.*client-only build`,
	)
	s.stop(syscall.SIGTERM)
	u.sh(
		"for f in "+clients+"/*.tar.gz; do tar -xf $f; done; for f in "+clients+
			"/*.zip; do python3 -m zipfile -e $f .; done",
		0,
		"",
	)
	for _, system := range []string{"darwin", "linux", "windows"} {
		for _, architecture := range []string{"amd64", "arm64"} {
			found, _ := filepath.Glob(
				fmt.Sprintf("%s/sandbar-client_1.0.0_%s_%s/sandbar*", u.home, system, architecture),
			)
			info, err := buildinfo.ReadFile(append(found, "")[0])
			for _, want := range []string{"CGO_ENABLED=0", "GOOS=" + system, "GOARCH=" + architecture} {
				if err != nil || !strings.Contains(info.String(), want) {
					t.Errorf("%v lacks %s (%v)", found, want, err)
				}
			}
		}
	}
}

// unpackImage returns the image's settings, with its files in a directory.
func unpackImage(t *testing.T, packages, root string) v1.Config {
	layoutDir := t.TempDir()
	archive, _ := filepath.Glob(packages + "/*.oci.tar")
	shell(t, "tar -xf "+archive[0]+" -C "+layoutDir)
	index, err := layout.ImageIndexFromPath(layoutDir)
	image, failure := tarball.ImageFromPath(archive[0], nil) // Read the archive as Docker does.
	if err != nil || failure != nil {
		t.Fatal(err, failure)
	}
	if err := validate.Index(index); err != nil {
		t.Fatal(err)
	}
	unpack := exec.Command("tar", "-x", "--numeric-owner", "-C", root)
	unpack.Stdin = mutate.Extract(image)
	if out, err := unpack.CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	file, _ := image.ConfigFile()
	return file.Config
}

func TestTheImageRunsCodeAsItsOwnUserAndGuestsAsRoot(t *testing.T) {
	slow(t)
	if packages := packaged(t, "1.0.0", runtime.GOARCH); asRootAlone(t) {
		u := newUser(t)
		root := t.TempDir()
		image := unpackImage(t, packages, root)
		images, _ := disk.UserData("linux")
		u.env = append(u.env, "SANDBAR_URL=http://127.0.0.1:7070", "SANDBAR_TOKEN=t")
		shell(
			t,
			fmt.Sprintf(
				"cd %s; chmod 755 .; mount --bind . .; cd $PWD; mkdir old; for d in dev proc sys; "+
					"do mount --rbind /$d $d; done",
				root,
			),
		)
		t.Cleanup(func() { shell(t, "umount --lazy "+root) })
		// A chroot would forbid user namespaces, which a real container allows.
		run := func(user string) *server {
			uid, gid, _ := strings.Cut(user, ":")
			return background(t, u.shell(fmt.Sprintf("cd %s; exec unshare --mount sh -ec 'pivot_root . old; "+
				"exec /bin/busybox start-stop-daemon -S -p /none -c %s:%s -x /bin/busybox -- env -i %s "+
				"SANDBAR_TOKEN=t SANDBAR_NAME=n SANDBAR_REGION=r SANDBAR_BOOTSTRAP=yes %s'", root, uid, gid,
				strings.Join(image.Env, " "), strings.Join(slices.Concat(image.Entrypoint, image.Cmd), " ")))).
				says(t, "the node is ready")
		}
		s := run(image.User).says(t, `"jail":"namespaces"`)
		u.sh(
			fmt.Sprintf(
				`stat -c %%u /proc/%d; sandbar run a 'require("fs").writeFileSync("f", "kept"); 6 * 7'`,
				s.cmd.Process.Pid,
			),
			0,
			"^7070\n42\n$",
		)
		s.stop(syscall.SIGTERM)
		shell(t, "mount --bind -o ro "+cmp.Or(os.Getenv("SANDBAR_IMAGES"), images)+" "+root+"/var/lib/sandbar/linux")
		s = run("0:0")
		u.sh("sandbar exec a cat f", 0, "^kept$")
		s.stop(syscall.SIGTERM)
	}
}

func TestTheArm64PackageRunsCodeUnderEmulation(t *testing.T) {
	slow(t)
	if os.Geteuid() != 0 {
		t.Skip("only root can unpack the image")
	}
	u := newUser(t)
	root := t.TempDir()
	unpackImage(t, packaged(t, "1.0.0", "arm64"), root)
	os.WriteFile(root+"/init", []byte(`#!/bin/sh
export PATH=/usr/bin:/bin SANDBAR_TOKEN=t
if [ "$1" != moved ]; then busybox mount --bind / /tmp; cd /tmp; busybox mount --move . /; exec busybox chroot . /init moved; fi
busybox mount -t proc none /proc; busybox mount -t devtmpfs none /dev; busybox ip link set lo up
busybox start-stop-daemon -S -p /none -c sandbar -x /usr/bin/sandbar -- node --name n --region r --data /var/lib/sandbar/node --bootstrap &
sandbar cluster wait --timeout 2m
sandbar version
sandbar run a 'require("fs").writeFileSync("f", "4"); let n = 0; for (let i = 0; i < 2e6; i++) n += i & 1; n / 5e5'
sandbar run a 'require("fs").readFileSync("f", "utf8") + new Intl.NumberFormat("de").format(0.5)'
sandbar run a --timeout 2s 'for (;;);'
busybox poweroff -f
`), 0o755)
	kernel, _ := filepath.Abs("../../bin/arm64-kernel")
	u.sh(
		fmt.Sprintf(
			"(cd %s; chmod 755 .; find . | %s cpio -o -H newc) >initrd; "+
				"timeout 10m qemu-system-aarch64 -M virt -cpu cortex-a72 -smp 2 -m 2G -nographic -nic none "+
				"-no-reboot -kernel %s -initrd initrd -append 'quiet panic=-1' </dev/null | tr -d '\r'",
			root,
			rig.Debian(t, "bin/busybox"),
			kernel,
		),
		0,
		`"jail":"namespaces".*linux/arm64\n2\n40,5\n.*Timeout`,
	)
}

func TestABuildFromACloneRunsCode(t *testing.T) {
	slow(t)
	u := newUser(t)
	top, _ := filepath.Abs("../..")
	build := exec.Command("sh", "-ec", "git clone --quiet file://"+top+" clone; make -C clone build")
	build.Dir = u.home
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	u.serve(u.shell("exec clone/bin/" + dev))
	u.sh("clone/bin/sandbar run user-123 '6 * 7'", 0, "^42\n$")
}
