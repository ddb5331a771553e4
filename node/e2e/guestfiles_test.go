package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// These cases of TestConformance use files as real tools do.

// printsAfterACrash checks what the next guest finds, which has only what the tree has.
func (b box) printsAfterACrash(line, want string) {
	b.T.Helper()
	b.prints(line, want)
	killGuest(b)
	b.prints(line, want)
}

func topOfTheWorkspace(t *testing.T, b box) {
	b.sh("touch /workspace; mkdir ~/dir; echo unpacked >~/dir/f; chmod 750 ~/dir; tar -C ~/dir -c . | tar -x")
	b.sh("echo later >g; touch -d @1000000000 /workspace")
	b.exec("sudo mv /workspace /elsewhere").Has("exitCode", "1")
	b.printsAfterACrash("cat f g; stat -c '%a %Y' .", "unpacked\nlater\n750 1000000000")
}

func hardLinks(t *testing.T, b box) {
	b.prints("echo first >a; ln a b; echo second >>a; echo third >>b; cat a", "first\nsecond\nthird")
	// As git stores an object, and as dpkg replaces a file.
	b.sh("echo object >tmp; ln tmp object; rm tmp; ln object backup; echo new >new; mv new object")
	b.prints("cat backup object; rm backup", "object\nnew")
	b.Run(b.name, `require("fs").appendFileSync("b", "isolate\n")`).Has("error", "<nil>")
	if got := b.read("a"); got != "first\nsecond\nthird\nisolate\n" {
		t.Errorf("a is %q", got)
	}
	b.write("a", "uploaded\n")
	b.printsAfterACrash("test a -ef b && cat b && stat -c %h a", "uploaded\n2")
}

// linksAcrossBoots has each boot, which starts from the same memory, number its own files.
func linksAcrossBoots(t *testing.T, b box) {
	const boots = 4
	for boot := range boots {
		b.sh(fmt.Sprintf(`python3 -Sc 'import os
for name in ["%d-" + str(n) for n in range(60)]:
    with open(name, "w") as file: file.write(name)
    os.link(name, name + ".link")
    with open("/tmp/scratch", "w") as file: os.unlink(file.name); file.write("scratch")'`, boot))
		b.do(200, "POST", "/restart", "")
	}
	b.prints(
		`python3 -Sc 'import os; print(sum(open(name).read() == name.removesuffix(".link") for name in os.listdir()))'`,
		fmt.Sprint(boots*60*2),
	)
}

func oneMount(t *testing.T, b box) {
	b.sh(`mkdir /tmp/d; echo moved | tee /tmp/d/f >/tmp/f; echo cached >~/cached
		perl -e 'rename "/tmp/f", "f" and rename "/tmp/d", "d" and link "$ENV{HOME}/cached", "linked" or die $!'`)
	b.Run(b.name, `["f", "d/f", "linked"].map(name => require("fs").readFileSync(name)).join("")`).
		Has("result", "moved\nmoved\ncached\n")
	b.do(200, "POST", "/restart", `{"resetSystem": true}`)
	b.prints("cat f d/f linked; stat -c %h linked", "moved\nmoved\ncached\n1")
}

func uploads(t *testing.T, b box) {
	b.write("app.js", `console.log("version 0")`)
	watcher := b.spawn("node --watch app.js")
	for i := range 4 {
		if i > 0 {
			b.write("app.js", fmt.Sprintf(`console.log("version %d")`, i))
		}
		b.do(200, "POST", watcher+"/wait", fmt.Sprintf(`{"log": "version %d", "timeoutMs": 300000}`, i))
		rig.Eventually(t, "the watcher to wait", func() bool {
			return strings.Count(b.do(200, "GET", watcher+"/logs", "").Get("stdout"), "Completed running") > i
		})
	}
	b.do(204, "POST", watcher+"/signal", `{"signal": "SIGKILL"}`)

	// A program that only reads a file now and then finds one whole version or the other.
	versions := []string{strings.Repeat("a", 2<<20), strings.Repeat("b", 1<<20)}
	b.write("data", versions[0])
	reader := b.spawn(`python3 -uSc 'import os, time
print("begun")
while not os.path.exists("enough"):
    with open("data") as file: assert file.read() in ("a" * (2 << 20), "b" * (1 << 20))
    time.sleep(0.01)'`)
	b.do(200, "POST", reader+"/wait", `{"log": "begun", "timeoutMs": 300000}`)
	for i := range 20 {
		b.write("data", versions[i%2])
	}
	b.write("enough", "")
	b.do(200, "POST", reader+"/wait", `{"exit": true}`).Has("exitCode", "0")

	// A shell reads its script as it goes, so it must keep the old one.
	b.write("script.sh", "echo begun; read -r\n"+strings.Repeat("\n", 100_000)+"echo old ending")
	script := b.spawn("bash script.sh")
	b.do(200, "POST", script+"/wait", `{"log": "begun"}`)
	b.write("script.sh", strings.Repeat("echo new\n", 20_000))
	b.do(201, "POST", "/snapshots", "")
	b.do(200, "POST", "/sleep", "").Has("generation", "1")
	b.do(204, "POST", script+"/stdin", "\n")
	b.do(200, "POST", script+"/wait", `{"exit": true}`)
	b.do(200, "GET", script+"/logs", "").Has("stdout", "begun\nold ending\n")
	b.prints("bash script.sh | uniq; ls -A . /workspace/.. | grep -c incoming || true", "new\n0")
}

// deletedFiles has a program's files removed under it, as "rm -rf node_modules" does to a development server.
func deletedFiles(t *testing.T, b box) {
	b.sh("mkdir modules; cp /usr/bin/cat modules; echo kept >f")
	count := b.counter()
	holder := counter(b.spawn("cd modules; ./cat"))
	echoes := func(b box, line string) {
		b.do(204, "POST", string(holder)+"/stdin", line+"\n")
		b.do(200, "POST", string(holder)+"/wait", `{"log": "^`+line+`$"}`)
	}
	echoes(b, "started")
	b.sh("rm -r modules; mkdir modules")
	b.do(201, "POST", "/snapshots", "")
	b.do(201, "POST", "/fork", `{"name": "copy"}`)
	fork := b.named("copy")
	defer fork.do(204, "DELETE", "", "")
	fork.prints("cat f", "kept")
	echoes(b, "untouched")
	b.do(200, "POST", "/sleep", "").Has("state", "sleeping")
	count.says(b, "a", "1")

	if now := b.do(200, "GET", "", ""); now.Get("generation") == "1" {
		echoes(b, "woken")
		echoes(fork, "copied")
	} else { // gVisor before 2026 cannot save that process
		expect(t, now.Has("driver", "gvisor").Get("notice"), "were ended", "/workspace/modules")
		expect(t, fork.do(200, "GET", "", "").Get("notice"), "none of its processes", "/workspace/modules")
		b.do(200, "POST", string(holder)+"/wait", `{"exit": true}`).Has("signal", "SIGKILL")
	}
}

func busyConnections(t *testing.T, b box) {
	rig.OnlyInFullSuite(t, "sends much traffic through a guest")
	cycles := 30
	if !rig.Full() {
		cycles = 4
	}
	server := b.spawn(`node -e 'require("http").createServer((_, answer) => answer.end("ok\n")).listen(3000)'`)
	b.do(200, "POST", server+"/wait", `{"port": 3000, "timeoutMs": 300000}`)
	b.spawn("while :; do curl -s localhost:3000 >/dev/null; done")
	b.spawn(
		`node -e '(async () => { for (;;) await fetch("http://127.0.0.1:3000", ` +
			`{headers: {connection: "close"}}).then(r => r.text(), () => {}) })()'`,
	)
	// This one is always in the middle of a handshake, since nothing accepts its connections.
	b.spawn(`python3 -Sc 'import socket, time
listener = socket.create_server(("127.0.0.1", 3001), backlog=0)
clients = [socket.socket() for _ in range(4)]
for client in clients: client.setblocking(False); client.connect_ex(("127.0.0.1", 3001))
time.sleep(9999)'`)
	for range cycles {
		b.prints("sleep 0.2; curl -sS localhost:3000", "ok")
		b.do(200, "POST", "/sleep", "").Has("state", "sleeping", "generation", "1")
	}
	b.prints("curl -sS localhost:3000", "ok")
}

func changedImage(t *testing.T, b box) {
	b.exec(`set -e; rm /usr/bin/curl; rm -r /usr/share/doc; mkdir /usr/share/doc; echo added >>/etc/debian_version
		perl -e 'rename "/usr/share/git-core", "/opt/moved" or die $!'; mv /etc/skel /workspace`, `"user": "root"`).Has("exitCode", "0")
	b.printsAfterACrash(
		"ls -A /usr/share/doc; ls /usr/bin/curl /usr/share/git-core 2>&1 | grep -c 'No such'; "+
			"tail -1 /etc/debian_version; ls -d /opt/moved/templates",
		"2\nadded\n/opt/moved/templates",
	)
	expect(t, b.read("skel/.bashrc"), "bash")
}
