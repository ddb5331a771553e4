package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// slowMirror stands in for mmdebstrap, and for minutes of downloads. Once the file "go" exists, it installs the
// parts that "make setup" has built on this machine.
const slowMirror = `#!/bin/bash
PATH=/usr/bin:/bin
trap exit INT
until [ -e ~/go ]; do sleep 0.05; done
cp "$BUILT/runsc" program
cp "$BUILT/runsc" "$SANDBAR_IMAGES"
ln -s "$BUILT/images" "$SANDBAR_IMAGES"
cp -r "$BUILT/recipes" "$SANDBAR_IMAGES"
cp -r "$BUILT/templates" ~/templates && mv ~/templates "$SANDBAR_IMAGES"
`

func TestALocalClusterInstallsLinuxWhileItServesAndEarlyRequestsWait(t *testing.T) {
	rig.OnlyInFullSuite(t, "installs the Linux tier")
	u := newUser(t)
	os.Chmod(u.home, 0o755) // VMMs run as other users, and must be able to enter the directory.
	u.env = append(u.env, "BUILT="+builtImages(t), "SANDBAR_IMAGES="+u.home+"/linux")
	u.sh(`mkdir -p programs linux/firecracker; ln -s "$(command -v sandbar)"* programs`, 0, "")
	s := u.serve(u.shell(`PATH=~/programs exec ` + dev + " --setup --nodes 3 --warm-vms 0"))
	defer func() {
		s.stop(syscall.SIGTERM)
		if t.Failed() {
			t.Log(s.output())
		}
	}()
	prints := func(text string) {
		t.Helper()
		rig.Eventually(t, text, func() bool { return strings.Contains(s.output(), text) })
	}

	// While programs are missing, setup is installing nothing, so a request fails and does not wait.
	prints("debian-archive-keyring mmdebstrap")
	u.sh(`sandbar run a '6 * 7'; sandbar exec a true`, 2, `^42\n.*sandbar setup`)
	os.WriteFile(u.home+"/mmdebstrap", []byte(slowMirror), 0o755)
	u.sh(`ln -s /usr/bin/qemu-system-* /usr/bin/newuidmap ~/mmdebstrap programs`, 0, "")
	prints("Setup is fetching gVisor.")
	rig.Eventually(t, "the node to see the setup", func() bool {
		said, _ := u.shell(`timeout 1 sandbar exec a true`).CombinedOutput()
		return strings.Contains(string(said), "waiting")
	})

	create := func(name, spec string) string {
		return fmt.Sprintf(
			`curl -sv --fail-with-body -X PUT -H 'Prefer: processing' -H 'Authorization: Bearer %s' -d '%s' -N `+
				`%s/v1/sandboxes/%s`,
			s.Token,
			spec,
			s.URL,
			name,
		)
	}
	early := []string{
		`sandbar exec a 'echo 42'`,
		`echo 42 >f; sandbar cp f a:/etc/early; sandbar cp a:/etc/early -`,
		`sandbar run a -l python '6 * 7'`,
		`sandbar run --once -l python '6 * 7'`,
		create("b", `{"tier": "vm"}`) + " && echo 42",
		`sandbar exec a --json 'echo 42' | grep 42`,
	}
	var waiting []*exec.Cmd
	for _, script := range early {
		client := &server{cmd: u.shell(script)}
		client.cmd.Stdout = client
		client.cmd.Stderr = client
		client.cmd.Start()
		rig.Eventually(t, script+" to say why it waits", func() bool {
			return strings.Contains(client.output(), "Linux is not installed yet; setup is fetching gVisor")
		})
		waiting = append(waiting, client.cmd)
	}
	u.sh(`sandbar run a '6 * 7'; `+create("c", `{"jurisdiction": "zz"}`), 22, `^42\n.*no node is in jurisdiction`)

	os.WriteFile(u.home+"/go", nil, 0o644)
	for _, cmd := range waiting {
		err := cmd.Wait()
		if said := cmd.Stdout.(*server).output(); err != nil || !strings.Contains(said, "42") {
			t.Errorf("%s: %v: %s", cmd, err, said)
		}
	}
	prints("Setup has finished")
	prints("Linux is ready")
	rig.Eventually(t, "every node to offer VMs", func() bool {
		status, _ := u.shell("sandbar cluster --json").Output()
		return strings.Count(string(status), `"template:base"`) == 3
	})
}
