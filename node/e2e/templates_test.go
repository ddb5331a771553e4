package e2e

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

func dockerfile(text string) string {
	quoted, _ := json.Marshal(text)
	return `"dockerfile": ` + string(quoted)
}

func TestAGuestStartsHotOnAnotherNodeFromADockerfileOnAPushedImage(t *testing.T) {
	rig.OnlyInFullSuite(t, "builds a Dockerfile")
	eachDriver(t, func(t *testing.T, driver string, use func(*node.Config)) {
		internet := rig.NewInternet(t)
		registry := rig.StartRegistry(t, token)
		c := newCluster(t, "eu1 us1", use, func(cfg *node.Config) { outward(cfg, internet) })
		a := c[0].API
		host := fmt.Sprint("registry.test:", internet.Secure(registry))
		registry.Push(
			"team/base:1",
			rig.Image(
				t,
				v1.Config{Env: []string{"FROM_BASE=yes"}},
				rig.BusyBox(t),
				rig.Tar(
					t,
					rig.File("old", ""),
					rig.Entry{
						Header: tar.Header{Name: "dev/console", Typeflag: tar.TypeChar, Devmajor: 5, Devminor: 1},
					},
				),
			),
		)
		a.Do(200, "PUT /v1/secrets/login", `{"value": "`+token+`", "hosts": ["registry.test"]}`)
		a.Do(
			204,
			"PUT S/context/files?path=serve&mode=755",
			"#!/bin/sh\nhead -c 8 /dev/urandom | od -An -tx8 >index.html\nexec httpd -f -p 8080\n",
		)
		login := `"registries": [{"host": "` + host + `", "user": "builder", "secret": "login"}]`
		denied := fmt.Sprint("http://plain.test:", internet.Plain(http.HandlerFunc(echo)))
		text := "\ufeffFROM " + host + "/team/base:1\r\nARG WORD\r\nCOPY --link serve /bin/\r\nVOLUME /srv\r\n" +
			"RUN <<END\r\nset -e; echo >/dev/null; rm /old; wget -O- " + denied +
			" && exit 1\r\nmkdir -p /srv /workspace; echo $WORD >/workspace/given; ln -s /workspace/given /srv/link; " +
			"chown app /srv; echo ran $SSL_CERT_FILE\r\nEND\r\n" +
			"ENV MODE=hot\r\nUSER app\r\nWORKDIR /srv\r\nCMD [\"serve\"]\r\n"
		next, _ := a.Stream(
			"POST /v1/templates/app/builds",
			"{"+dockerfile(
				text,
			)+`, "sandbox": "context", "args": {"WORD": "two words"}, "size": "nano", "ready": {"port": 8080}, `+login+
				"}",
		)
		stdout, stderr, last := gather(next)
		if !strings.HasPrefix(last, `result {"name":"app","version":1,"state":"ready"`) ||
			strings.Contains(stdout+stderr, token) {
			t.Fatal(stdout, stderr, last)
		}
		expect(t, stdout+stderr, "403", "ran /dev/sandbar-certificates.crt", "Took a hot snapshot")
		steps := regexp.MustCompile(`"action":"(sandbox.update|exec)"|basicAuth`).
			FindAllString(a.Do(200, "GET /v1/audit/export", "").Body, -1)
		if want := []string{
			"basicAuth",
			`"action":"exec"`,
			`"action":"sandbox.update"`,
			`"action":"exec"`,
		}; !slices.Equal(
			steps,
			want,
		) {
			t.Errorf("the builder should have had its login only for a pull, and its steps were %q", steps)
		}

		// What the application drew as it started tells a snapshot from a new start.
		here := newBox(a, t, "here", `"template": "app"`)
		there := newBox(a, t, "there", `"template": "app"`, `"region": "us1"`)
		answer := func(b box) string { return b.sees(200, b.do(200, "PUT", "/ports/8080", "").Get("url")) }
		drawn := answer(there)
		there.do(200, "GET", "", "").Has("node", "us1")
		here.do(200, "GET", "", "").Has("node", "eu1")
		if len(drawn) < 16 || answer(here) != drawn {
			t.Errorf("the applications drew %q and %q", drawn, answer(here))
		} else if fresh := "head -c 8 /dev/urandom | od -An -tx8"; here.sh(fresh) == there.sh(fresh) {
			t.Error("two clones have the same random numbers")
		}
		there.prints(
			`test ! -e /old; echo "$(id -un) $PWD $FROM_BASE $MODE $(readlink link) $(cat link) $(stat -c %U .)"`,
			"app /srv yes hot /workspace/given two words app",
		)
		there.do(200, "GET", "/processes", "").Has("processes.#", "1", "processes.0.state", "running")
		there.write("mine", "")
		there.prints("stat -c %U /workspace/mine", "app")
		there.do(204, "DELETE", "/files?path=given", "")

		there.do(200, "POST", "/move", `{"region": "eu1"}`)
		if answer(there) != drawn {
			t.Error("the application did not outlast a move")
		} else {
			there.do(200, "POST", "/restart", `{"resetSystem": true}`)
			if answer(there) == drawn {
				t.Error("the application did not start again")
			}
		}
		there.prints("ls /workspace", "mine")

		expect(
			t,
			build(a, 422, "app", dockerfile("FROM "+host+"/team/base:1\nRUN echo the $((40 + 2))nd cause; exit 3"),
				login).Get("detail"),
			"did not build",
			"the 42nd cause",
			"status 3",
		)
		a.Do(200, "GET /v1/templates/app", "").Has("templates.#", "1")
	})
}

// muslProgram returns a layer with musl, and a program that it must link.
func muslProgram(t *testing.T) []byte {
	libc := rig.Debian(t, "lib/*-linux-musl/libc.so")
	loader := "/lib/" + filepath.Base(rig.Debian(t, "lib/ld-musl-*"))
	program := t.TempDir() + "/hello"
	cc := exec.Command(
		"cc",
		"-nostdlib",
		"-Wl,--dynamic-linker="+loader,
		"-o",
		program,
		"-L",
		filepath.Dir(libc),
		"-x",
		"c",
		"-",
		"-lc",
	)
	cc.Stdin = strings.NewReader(
		`long write(int, const void *, unsigned long); void _exit(int); void _start(void) { write(1, "musl", 4); ` +
			`_exit(0); }`,
	)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return rig.Tar(t, rig.Copy(t, loader, libc), rig.Copy(t, "usr/bin/hello", program))
}

func TestAGuestRunsAnImageWithMuslAndNoShellAndKeepsItsVersion(t *testing.T) {
	eachDriver(t, func(t *testing.T, driver string, use func(*node.Config)) {
		leaveToGVisor(t, driver)
		t.Parallel()
		cfg := config(t.TempDir())
		use(&cfg)
		a, _ := launch(t, cfg)
		build(
			a,
			200,
			"app",
			save(a, rig.Image(t, v1.Config{User: "123:456", WorkingDir: "/workspace/made"}, muslProgram(t))),
		)
		old := newBox(a, t, "old", `"template": "app"`)
		old.do(200, "POST", "/exec", `{"argv": ["hello"]}`).Has("stdout", "musl", "exitCode", "0")
		expect(t, old.exec("true").Has("exitCode", "127").Get("stderr"), "argv")

		second := save(a, rig.Image(
			t,
			v1.Config{User: "app"},
			rig.BusyBox(t),
			rig.Tar(
				t,
				rig.File("a/gone", ""),
				rig.File("b/gone", ""),
				rig.File("own", "1").Of(70, 0o640),
				rig.HardLink("same", "own"),
			),
			rig.Tar(
				t,
				rig.File("a/.wh.gone", ""),
				rig.File("b/.wh..wh..opq", ""),
				rig.File("b/new", ""),
				rig.File("usr/bin/sudo", ""),
				rig.File("etc/sudoers", "app ALL=(ALL) NOPASSWD: /bin/ls\n"),
			),
		))
		build(a, 200, "app", second, `"size": "nano"`).Has("version", "2")
		for start, causes := range map[string][]string{"echo $((6 * 7)); exit 4": {"exited with 4", "42"},
			"echo $((6 * 7)); sleep 999": {"not ready within 3s", "port 80", "42"}} {
			expect(
				t,
				build(a, 422, "app", second, `"size": "nano", "ready": {"port": 80, "timeoutMs": 3000}, "start": `+
					command(start)).Get("detail"),
				causes...)
		}
		b := newBox(a, t, "new", `"template": "app"`)
		if driver == "gvisor" {
			expect(t, b.exec("sudo id").Has("exitCode", "1").Get("stderr"), "only root")
		}
		b.prints(
			`echo $(ls /a /b; stat -c '%U %a %h' /same; id -u) $PWD $HOME`,
			"/a: /b: new app 640 2 70 /workspace /home/app",
		)
		old.do(200, "POST", "/restart", `{"resetSystem": true}`)
		old.do(200, "POST", "/exec", `{"argv": ["hello"]}`).Has("stdout", "musl")
	})
}
