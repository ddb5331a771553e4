package node

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func dockerfile(text string) string {
	quoted, _ := json.Marshal(text)
	return `"dockerfile": ` + string(quoted)
}

func TestAGuestStartsHotOnAnotherNodeFromADockerfileOnAPushedImage(t *testing.T) {
	eachDriver(t, func(t *testing.T, driver string, use func(*Config)) {
		if driver == "qemu" && testing.Short() {
			t.Skip("Buildah takes minutes under emulation")
		}
		internet, registry := rig.NewInternet(t), rig.StartRegistry(t, token)
		c := newCluster(t, "eu1 us1", use, func(cfg *Config) { outward(cfg, internet) })
		a, host := c[0].API, fmt.Sprint("registry.test:", internet.Secure(registry))
		registry.Push("team/base:1", rig.Image(t, v1.Config{Env: []string{"FROM_BASE=yes"}}, rig.BusyBox(t), rig.Tar(t, rig.File("old", ""))))
		a.Do(200, "PUT /v1/secrets/login", `{"value": "`+token+`", "hosts": ["registry.test"]}`)
		a.Do(204, "PUT S/context/files?path=serve&mode=755", "#!/bin/sh\nhead -c 8 /dev/urandom | od -An -tx8 >index.html\nexec httpd -f -p 8080\n")
		login := `"registries": [{"host": "` + host + `", "user": "builder", "secret": "login"}]`
		denied := fmt.Sprint("http://plain.test:", internet.Plain(http.HandlerFunc(echo)))
		text := "\ufeffFROM " + host + "/team/base:1\r\nARG WORD\r\nCOPY serve /bin/\r\n" +
			"RUN ! wget -qO- " + denied + " && rm /old && mkdir /srv /workspace && echo $WORD | cat >/workspace/given && ln -s /workspace/given /srv/link && chown app /srv && echo ran $SSL_CERT_FILE\r\n" +
			"ENV MODE=hot\r\nUSER app\r\nWORKDIR /srv\r\nCMD [\"serve\"]\r\n"
		next, _ := a.Stream("POST /v1/templates/app/builds", "{"+dockerfile(text)+`, "sandbox": "context", "args": {"WORD": "two words"}, "size": "nano", "ready": {"port": 8080}, `+login+"}")
		stdout, stderr, last := gather(next)
		if !strings.HasPrefix(last, `result {"name":"app","version":1,"state":"ready"`) || strings.Contains(stdout+stderr, token) {
			t.Fatal(stdout, stderr, last)
		}
		expect(t, stdout+stderr, "403", "ran /dev/sandbar-certificates.crt", "Took a hot snapshot")

		// What the application drew as it started tells a snapshot from a new start.
		here, there := newBox(a, t, "here", `"template": "app"`), newBox(a, t, "there", `"template": "app"`, `"region": "us1"`)
		answer := func(b box) string { return b.sees(200, b.do(200, "PUT", "/ports/8080", "").Get("url")) }
		drawn := answer(there)
		there.do(200, "GET", "", "").Has("node", "us1")
		if here.do(200, "GET", "", "").Has("node", "eu1"); len(drawn) < 16 || answer(here) != drawn {
			t.Errorf("the applications drew %q and %q", drawn, answer(here))
		} else if fresh := "head -c 8 /dev/urandom | od -An -tx8"; here.sh(fresh) == there.sh(fresh) {
			t.Error("two clones have the same random numbers")
		}
		there.prints(`test ! -e /old; echo "$(id -un) $PWD $FROM_BASE $MODE $(readlink link) $(cat link) $(stat -c %U .)"`, "app /srv yes hot /workspace/given two words app")
		there.do(200, "GET", "/processes", "").Has("processes.#", "1", "processes.0.state", "running")
		there.write("mine", "")
		there.prints("stat -c %U /workspace/mine", "app")
		there.do(204, "DELETE", "/files?path=given", "")

		there.do(200, "POST", "/move", `{"region": "eu1"}`)
		if answer(there) != drawn {
			t.Error("the application did not outlast a move")
		} else if there.do(200, "POST", "/restart", `{"resetSystem": true}`); answer(there) == drawn {
			t.Error("the application did not start again")
		}
		there.prints("ls /workspace", "mine")

		expect(t, build(a, 422, "app", dockerfile("FROM "+host+"/team/base:1\nRUN echo the $((40 + 2))nd cause; exit 3"), login).Get("detail"), "did not build", "the 42nd cause", "status 3")
		a.Do(200, "GET /v1/templates/app", "").Has("templates.#", "1")
	})
}

// muslProgram returns a layer with musl, and a program that it must link.
func muslProgram(t *testing.T) []byte {
	libc, loader, program := rig.Debian(t, "lib/*-linux-musl/libc.so"), "/lib/"+filepath.Base(rig.Debian(t, "lib/ld-musl-*")), t.TempDir()+"/hello"
	cc := exec.Command("cc", "-nostdlib", "-Wl,--dynamic-linker="+loader, "-o", program, "-L", filepath.Dir(libc), "-x", "c", "-", "-lc")
	cc.Stdin = strings.NewReader(`long write(int, const void *, unsigned long); void _exit(int); void _start(void) { write(1, "musl", 4); _exit(0); }`)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return rig.Tar(t, rig.Copy(t, loader, libc), rig.Copy(t, "usr/bin/hello", program))
}

func TestAGuestRunsAnImageWithMuslAndNoShellAndKeepsItsVersion(t *testing.T) {
	eachDriver(t, func(t *testing.T, driver string, use func(*Config)) {
		t.Parallel()
		cfg := config(t.TempDir())
		use(&cfg)
		a, _ := launch(t, cfg)
		build(a, 200, "app", save(a, rig.Image(t, v1.Config{User: "123:456", WorkingDir: "/made"}, muslProgram(t))))
		old := newBox(a, t, "old", `"template": "app"`)
		old.do(200, "POST", "/exec", `{"argv": ["hello"]}`).Has("stdout", "musl", "exitCode", "0")
		expect(t, old.exec("true").Has("exitCode", "127").Get("stderr"), "argv")

		second := save(a, rig.Image(t, v1.Config{User: "app"}, rig.BusyBox(t),
			rig.Tar(t, rig.File("a/gone", ""), rig.File("b/gone", ""), rig.File("own", "1").Of(70, 0o640), rig.HardLink("same", "own")),
			rig.Tar(t, rig.File("a/.wh.gone", ""), rig.File("b/.wh..wh..opq", ""), rig.File("b/new", ""))))
		build(a, 200, "app", second, `"size": "nano"`).Has("version", "2")
		for start, causes := range map[string][]string{"echo $((6 * 7)); exit 4": {"exited with 4", "42"}, "echo $((6 * 7)); sleep 999": {"not ready within 3s", "port 80", "42"}} {
			expect(t, build(a, 422, "app", second, `"size": "nano", "ready": {"port": 80, "timeoutMs": 3000}, "start": `+command(start)).Get("detail"), causes...)
		}
		newBox(a, t, "new", `"template": "app"`).prints(`echo $(ls /a /b; stat -c '%U %a %h' /same; id -u) $PWD $HOME`, "/a: /b: new app 640 2 70 /workspace /home/app")
		old.do(200, "POST", "/restart", `{"resetSystem": true}`)
		old.do(200, "POST", "/exec", `{"argv": ["hello"]}`).Has("stdout", "musl")
	})
}

// kits is a case of the conformance suite.
func kits(t *testing.T, b box) {
	apply := func(status int, steps ...string) rig.Reply {
		t.Helper()
		return b.do(status, "POST", "/kits", `{"kits": [
			{"name": "a", "env": {"WORD": "a", "FROM": "kit"}, "network": {"rules": [{"host": "api.test"}]}, "files": [{"path": "conf", "content": "given"}, {"path": "/usr/local/bin/note", "mode": "755", "content": "#!/bin/sh\necho $1 >>log"}]},
			{"name": "b", "env": {"WORD": "b"}, "network": {"rules": [{"host": "git.test"}, {"host": "api.test"}]}, "setup": [`+strings.Join(steps, ", ")+`]}]}`)
	}
	first, second := command("note $WORD"), command("echo lacks $FROM; test -e go && note second")
	expect(t, apply(422, first, second).Has("code", "setup_failed").Get("detail"), `step 2 of kit "b" exited with 1`, "lacks kit")
	b.sh("touch go; echo edited >conf")
	apply(200, first, second).Has("changed", "true")
	state := func() string {
		return b.do(200, "GET", "", "").Has("spec.network.rules.#", "2").Get("spec") + b.sh("find /workspace /usr/local/bin /var/lib/sandbar -printf '%p %T@\n'")
	}
	before := state()
	if apply(200, first, second).Has("changed", "false"); state() != before {
		t.Error("applying the kits again changed something")
	}
	apply(200, first, command("note changed"))
	b.prints("cat conf log", "edited\nb\nsecond\nchanged")
	b.do(200, "POST", "/restart", `{"resetSystem": true}`)
	apply(200, first).Has("changed", "true")
	b.prints("cat conf log", "edited\nb\nsecond\nchanged\nb")
	expect(t, b.do(400, "POST", "/kits", `{"kits": [{"name": "c", "env": {"WORD": "c"}, "network": {"rules": [{"host": "a.test", "headers": {"Key": "${secret:none}"}}]}}]}`).Get("detail"), `kit "c"`, `"none"`)
	b.prints("echo $WORD", "b")
}
