package main

import (
	"os"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

const firstRelease = "8450506"

// buildFirstRelease returns a directory with that release's programs, and with its images in "images".
// The directory is kept, since it takes minutes to make.
func buildFirstRelease(t *testing.T) string {
	dir := atTop("bin/release-" + firstRelease)
	u := newUser(t)
	u.env = append(os.Environ(), "DIR="+dir, "TOP="+atTop(""), "RELEASE="+firstRelease)
	u.output(`if [ ! -e "$DIR/sandbar" ]; then
			git -C "$TOP" archive "$RELEASE" | tar -x
			go build -o "$DIR/" ./cmd/sandbar-guest ./cmd/sandbar
		fi
		SANDBAR_IMAGES="$DIR/images" "$DIR/sandbar" setup base docker`)
	return dir
}

// node starts a node from a directory of programs, and points the user's commands at that node.
func (u *user) node(programs, driver, data string) *server {
	address, _ := lab.FreeAddress()
	u.env = append(
		u.env,
		"SANDBAR_URL=http://"+address,
		"SANDBAR_TOKEN=release-token",
		"PATH="+programs+":"+os.Getenv("PATH"),
	)
	flags := " --vm-driver " + driver + " --data " + data + " --listen " + address
	return background(u.t, u.shell("exec sandbar node --name n --region r --bootstrap --warm-vms 0"+flags)).
		says(u.t, "the node is ready")
}

// joinImages makes the directory "both", which has today's images and the first release's, as a node does after an
// upgrade and "sandbar setup". It returns a directory that has only today's images.
func (u *user) joinImages(first string) (today string) {
	today = string(u.withImages().output(`printf %s "$SANDBAR_IMAGES"`))
	u.output(
		`mkdir -p both/images; ln -s ` + today + `/{templates,runsc} both; ln -sf ` + today + `/images/* ` + first +
			`/images/images/* both/images`,
	)
	return today
}

// changeTheSystem makes every kind of change that an overlay file system must record.
const changeTheSystem = `sandbar exec a 'echo home >~/f; echo workspace >f; mkdir -p d/e; ln -s ../f d/link; sudo sh -ec "
	echo added >>/etc/debian_version; rm /usr/bin/curl; rm -r /usr/share/doc; mkdir /usr/share/doc; echo new >/usr/share/doc/only
	perl -e \"rename q(/usr/share/git-core), q(/opt/moved) or die; rename q(/etc/skel), q(/etc/renamed) or die\"
	seq 1000000 >/opt/large; chown 7:8 /opt/large; chmod 4751 /opt/large; ln /opt/large /opt/linked; truncate -s 5G /opt/sparse"'`

// describeTheFiles is a command whose output stays the same for as long as those changes are kept.
const describeTheFiles = `'cat ~/f d/link; tail -1 /etc/debian_version; ls /usr/bin/curl /usr/share/git-core /etc/skel 2>&1 | grep -c "No such"
	sudo find /opt /usr/share/doc /etc/renamed /workspace ! -type d -printf "%p %y %m %U:%G %n %s %Ts\n" | sort; sudo sha256sum /opt/large'`

func TestWhatTheFirstReleaseStoredOfVMsOpensWhole(t *testing.T) {
	rig.OnlyInFullSuite(t, "builds the first release")
	first := buildFirstRelease(t)
	rig.EachDriver(t, func(t *testing.T, driver, _ string) {
		u := newUser(t)
		u.env = append(u.env, "SANDBAR_IMAGES="+first+"/images")
		tag, _ := name.NewTag("app")
		furniture := rig.Tar(t, rig.File("workspace/index.html", "from the template\n"))
		must(t, tarball.WriteToFile(u.home+"/app.tar", tag, rig.Image(t, v1.Config{}, rig.BusyBox(t), furniture)))

		old := u.node(first, driver, "data")
		u.output(`sandbar template build app --archive app.tar --size nano --start 'httpd -f -p 3000' --ready-port 3000
			sandbar up -d --name own --template app; sandbar exec own 'echo own >/etc/own; echo edited >>index.html'
			sandbar run plain 'require("fs").writeFileSync("f", "no VM")'
			sandbar up -d --name spoiled --size nano; sandbar exec spoiled 'echo committed >f'
			sandbar exec spoiled 'mkdir ~/d; tar -C ~/d -c . | tar -x; echo never committed >g' || sandbar sleep spoiled
			sandbar up -d --name a --size nano; ` + changeTheSystem)
		described := string(u.output("sandbar exec a " + describeTheFiles))
		snapshot := string(u.output(`sandbar exec a -d 'sleep 9999' >&2; sandbar snapshot a | tr -d '\n'`))
		u.output(
			`sandbar fork a copy; sandbar exec a 'echo later | tee later >~/later'; sandbar sleep a; sandbar sleep own
			sandbar run a 'require("fs").writeFileSync("last", "last\n")'; sandbar sleep a; sandbar backup old.sandbar`,
		)
		must(t, old.stop(syscall.SIGTERM))

		// A node that restores has only today's images.
		today := u.joinImages(first)
		for _, from := range []struct{ data, images, restore string }{{"data", u.home + "/both", ""},
			{"restored", today, "sandbar restore old.sandbar"}} {
			u.env = append(u.env, "SANDBAR_IMAGES="+from.images)
			s := u.node(bin, driver, from.data)
			u.output(from.restore)
			same := func(sandbox string) {
				t.Helper()
				if now := string(u.output("sandbar exec " + sandbox + " " + describeTheFiles)); now != described {
					t.Errorf("from %s, %s has\n%s\nand had\n%s", from.data, sandbox, now, described)
				}
			}
			u.sh(
				`sandbar exec a 'cat later ~/later last; rm later last; seq 100000 >/tmp/room'; sandbar inspect a`,
				0,
				`^later\nlater\nlast\n.*"notice": "[^"]*upgraded`,
			)
			same("a")
			same("copy")
			u.sh(`sandbar snapshot a --restore `+snapshot+` >/dev/null; sandbar exec a 'ls ~'`, 0, `^f\n$`)
			same("a")
			u.sh(
				`sandbar exec spoiled 'cat f /workspace.recovered/g'; sandbar inspect spoiled`,
				0,
				`^committed\nnever committed\n.*/workspace.recovered`,
			)
			u.sh(`sandbar run plain 'require("fs").readFileSync("f", "utf8")'`, 0, `no VM`)
			u.sh(`sandbar exec own 'cat /etc/own; wget -qO- localhost:3000'`, 0, `^own\nfrom the template\nedited\n$`)
			u.sh(
				`sandbar up -d --name new --template app; sandbar exec new 'wget -qO- localhost:3000'`,
				0,
				`^new\nfrom the template\n$`,
			)
			u.sh(`sandbar sleep copy; sandbar backup `+from.data+`.sandbar`, 0, "Backed up")
			same("copy")
			must(t, s.stop(syscall.SIGTERM))
		}
		u.sh(first+"/sandbar node --name n --region r --data data", 2, "has format 2.*upgrade sandbar")
	})
}

func TestDockersImagesAndVolumesOutlastTheUpgrade(t *testing.T) {
	rig.OnlyInFullSuite(t, "builds the first release")
	first := buildFirstRelease(t)
	rig.EachDriver(t, func(t *testing.T, driver, _ string) {
		u := newUser(t)
		u.env = append(u.env, "SANDBAR_IMAGES="+first+"/images")
		must(t, os.WriteFile(u.home+"/root.tar", rig.BusyBox(t), 0o644))
		const run = "docker run --rm --network host --volume kept:/kept app "

		old := u.node(first, driver, "data")
		u.output(`sandbar up -d --name ci --size xs --template docker; sandbar cp root.tar ci:root.tar
			sandbar exec ci "docker import root.tar app; ` + run + `sh -c 'echo stored >/kept/f'"`)
		must(t, old.stop(syscall.SIGTERM))

		u.joinImages(first)
		u.env = append(u.env, "SANDBAR_IMAGES="+u.home+"/both")
		if driver != "gvisor" { // Under gVisor, the first release's template still works.
			u.refusesTheOldDockerTemplate(first, driver)
		}
		s := u.node(bin, driver, "data")
		u.sh(`sandbar exec ci '`+run+`cat /kept/f'`, 0, "^stored\n$")
		must(t, s.stop(syscall.SIGTERM))
	})
}

// refusesTheOldDockerTemplate starts a node as it is if "sandbar setup" was run after the upgrade without "docker".
func (u *user) refusesTheOldDockerTemplate(first, driver string) {
	u.output(
		`mv both/templates today; cp -rL today both/templates; cp ` + first + `/images/templates/docker both/templates`,
	)
	s := u.node(bin, driver, "data")
	u.sh("sandbar exec ci true", 2, "sandbar setup docker")
	must(u.t, s.stop(syscall.SIGTERM))
	u.output("rm -r both/templates; mv today both/templates")
}
