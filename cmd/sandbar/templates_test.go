package main

import (
	"bytes"
	"fmt"
	"image/png"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// standIn starts a node for which some of the internet's hosts are a handler. It needs a network of its own.
func (u *user) standIn(hosts string, handler http.Handler, flags string) {
	internet := rig.NewInternet(u.t)
	internet.SecureAt(netip.MustParseAddrPort("127.0.0.1:443"), handler)
	resolve := strings.Join(strings.Fields(hosts), "=127.0.0.1,") + "=127.0.0.1"
	s := u.serve(
		u.shell(
			"exec " + dev + " --warm-vms 0 --egress-allow-private 127.0.0.1 --egress-resolve " + resolve +
				" --egress-ca " + internet.File + " " + flags,
		),
	)
	u.t.Cleanup(func() { s.stop(syscall.SIGTERM) })
	u.env = append(u.env, "SANDBAR_URL="+s.URL, "SANDBAR_TOKEN="+s.Token)
}

const dockerHub = "index.docker.io registry-1.docker.io "

// hub serves busybox, and to any other host that host's name.
func hub(t *testing.T) *http.ServeMux {
	registry := rig.StartRegistry(t, "")
	mux := http.NewServeMux()
	registry.Push("library/busybox", rig.Image(t, v1.Config{}, rig.BusyBox(t)))
	for host := range strings.FieldsSeq(dockerHub) {
		mux.Handle(host+"/", registry)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "this is", r.Host) })
	return mux
}

// slowAndApart is onlyLoopback for a test of the full suite.
func slowAndApart(t *testing.T, why string) bool {
	if !rig.Full() {
		t.Skip(why)
	}
	return onlyLoopback(t)
}

func TestTheTemplatesPagesExamples(t *testing.T) {
	if !slowAndApart(t, "builds several templates") {
		return
	}
	u := newUser(t).withImages()
	mux := hub(t)
	private := rig.StartRegistry(t, "first-token")
	app := rig.Image(t, v1.Config{Env: []string{"WHO=acme"}}, rig.BusyBox(t))
	private.Push("acme/app:1", app)
	tag, _ := name.NewTag("app")
	tarball.WriteToFile(u.home+"/app.tar", tag, app)
	mux.Handle("ghcr.io/", private)
	u.env = append(u.env, "REGISTRY_TOKEN=first-token")
	u.standIn(dockerHub+"ghcr.io", mux, "")
	u.sh("{\n"+example(t, "templates-dockerfile")+"} 2>&1 | tee log", 0, outputOf(t, "templates-dockerfile"))
	u.sh("cat log", 0, `STEP 1/.*site:1\n`)
	u.sh(
		example(t, "templates-image"),
		0,
		`tools:1\n.*app:1\n.*app:2\n.*app +1 +ready +no .*ghcr.io/acme/app:1 .*site +1 +ready `+
			`+(gvisor|qemu|firecracker) `,
	)
	u.sh(
		`gzip <app.tar | sandbar template build app --archive - 2>/dev/null; `+
			`sandbar up -d --name a --template app:2; sandbar exec a 'echo $WHO'`,
		0,
		`^app:3\na\nacme\n$`,
	)
	u.sh("sandbar template rm app", 2, `version 2 of template "app" is in use`)

	u.sh(
		`cd site; echo x >.env; printf '\xef\xbb\xbf.env\r\n' >.dockerignore; printf 'FROM busybox AS one\r\nCOPY . /c\r\nFROM busybox\r\nCOPY --from=one /c /c\r\nRUN ls -A /c; exit 3\r\n' >Dockerfile
		sandbar template build site`,
		1,
		"\nDockerfile\nindex.html\n.*status 3.*did not build",
	)
	u.sh("sandbar template ls site | wc -l; sandbar ls | grep -c template- || true", 0, "^2\n0\n$")
}

func TestDockerBuildsRunsAndComposesUnderTheSandboxsPolicy(t *testing.T) {
	if !slowAndApart(t, "needs the template docker") {
		return
	}
	rig.EachDriver(t, func(t *testing.T, driver, _ string) {
		u := newUser(t).withImages()
		plain := rig.NewInternet(t).Plain(hub(t))
		u.standIn(dockerHub+"allowed.test denied.test", hub(t), "--vm-driver "+driver)
		u.sh(example(t, "templates-docker"), 0, "Pull complete.*hello\n")
		u.sh("sandbar policy set ci --allow allowed.test; sandbar exec ci docker pull busybox:other", 1, "denied")
		network, peer := "default", "web"
		if driver == "gvisor" {
			network, peer = "host", "127.0.0.1"
		}
		os.Mkdir(u.home+"/app", 0o755)
		os.WriteFile(
			u.home+"/app/Dockerfile",
			fmt.Appendf(
				nil,
				"FROM busybox\nRUN mkdir /srv && wget -qO /srv/index.html http://allowed.test:%d\n",
				plain,
			),
			0o644,
		)
		os.WriteFile(u.home+"/app/compose.yaml", []byte(strings.ReplaceAll(`services:
  web: {image: app, command: httpd -f -p 8080 -h /srv, network_mode: `+network+`, stop_grace_period: 0s}
  client: {image: app, command: "sh -c 'until wget -qO /work/got http://`+peer+`:8080; do sleep 1; done'", network_mode: `+network+`, volumes: [".:/work"]}
`, ", network_mode: default", "")), 0o644)
		u.sh(
			"sandbar cp app ci:app; sandbar exec ci -- docker build --quiet --network "+network+" --tag app app",
			0,
			"sha256:",
		)
		u.sh(
			fmt.Sprintf(
				"sandbar exec ci -- docker run --rm --network %s app wget -qO- http://denied.test:%d",
				network,
				plain,
			),
			1,
			"403",
		)
		u.sh(
			"sandbar exec ci 'cd app; docker compose up --detach web'; sandbar sleep ci; sandbar exec ci 'cd app; "+
				"docker compose run --rm -T client; docker compose down'; sandbar cp ci:app/got -",
			0,
			`this is allowed.test:\d+\n$`,
		)
		u.sh(
			"sandbar restart ci; sandbar exec ci -- docker run --rm app cat /srv/index.html",
			0,
			"this is allowed.test",
		)
	})
}

func TestPlaywrightTakesAScreenshotWithAGuestsBrowser(t *testing.T) {
	if !slowAndApart(t, "needs the template browser") {
		return
	}
	u := newUser(t).withImages().withTools()
	u.standIn("example.com denied.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, `<body style="background: #0a7"><h1>Hello from `+r.Host)
	}), "")
	u.sh(
		"mkdir -p node_modules/@sandbar-edge; ln -s $REPO/sdk/typescript node_modules/@sandbar-edge/sdk; "+
			"ln -s $REPO/node/internal/console/node_modules/playwright-core node_modules",
		0,
		"",
	)
	u.save("templates-browser", "example.mjs")
	denied := strings.NewReplacer("https://example.com", "https://denied.test",
		`await page.screenshot({ path: "example.png" })`, "console.log(await page.content())").
		Replace(example(t, "templates-browser"))
	os.WriteFile(u.home+"/denied.mjs", []byte(denied), 0o644)
	u.sh("node example.mjs; sandbar sleep surfer; node denied.mjs", 0, "GET denied.test.* is denied")
	data, _ := os.ReadFile(u.home + "/example.png")
	picture, err := png.Decode(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	if r, g, b, _ := picture.At(300, 300).RGBA(); r != 0 || g != 0xaaaa || b != 0x7777 {
		t.Errorf("the page's colour is %x %x %x", r, g, b)
	}
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		os.WriteFile(filepath.Join(dir, "guest-browser.png"), data, 0o644)
	}
}

func TestTheExampleKitsSetUpAProjectAndAnAgent(t *testing.T) {
	if !slowAndApart(t, "runs npm and pip") {
		return
	}
	u := newUser(t).withImages().withTools()
	mux := http.NewServeMux()
	u.sh(
		`mkdir package; echo '{"name": "p", "version": "1.0.0", "bin": {"claude": "cli"}}' >package/package.json; echo 'module.exports = "required"' >package/index.js
		printf '#!/bin/sh\ncurl -sS -H "X-Api-Key: $ANTHROPIC_API_KEY" https://api.anthropic.com/v1/messages\n' >package/cli; tar -czf p.tgz package
		mkdir inner-1.0.dist-info; echo 'print("imported")' >inner.py; cd inner-1.0.dist-info; touch RECORD; printf 'Metadata-Version: 2.1\nName: inner\nVersion: 1.0\n' >METADATA
		printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >WHEEL; cd ..; python3 -m zipfile -c inner-1.0-py3-none-any.whl inner*
		git init -q repo; cd repo; echo inner >requirements.txt; echo '{"dependencies": {"p": "1"}}' >package.json; echo node_modules >.gitignore`,
		0,
		"",
	)
	mux.Handle("/", http.FileServer(http.Dir(u.home)))
	mux.HandleFunc("registry.npmjs.org/p.tgz", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(w, r, u.home+"/p.tgz")
	})
	mux.HandleFunc("registry.npmjs.org/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(
			w,
			`{"name": %q, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": %[1]q, `+
				`"version": "1.0.0", "bin": {"claude": "cli"}, "dist": {"tarball": `+
				`"https://registry.npmjs.org/p.tgz"}}}}`,
			r.URL.Path[1:],
		)
	})
	mux.HandleFunc("pypi.org/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!DOCTYPE html><a href="https://files.pythonhosted.org/inner-1.0-py3-none-any.whl">inner</a>`)
	})
	mux.HandleFunc("api.anthropic.com/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "the key is right:", fmt.Sprint(r.Header["X-Api-Key"]) == "[first-token]")
	})
	u.standIn("registry.npmjs.org pypi.org files.pythonhosted.org api.anthropic.com", mux, "")
	const kits = "--kit $REPO/docs/guides/kits/python.yaml --kit $REPO/docs/guides/kits/agent.yaml"
	u.sh("cd repo; sandbar up --clone . --name a "+kits+" -- claude", 2, `kit "agent".*"anthropic"`)
	u.sh(
		"printf first-token | sandbar secret set anthropic --host api.anthropic.com; cd repo; "+
			"sandbar up --clone . --name a "+kits+" -- claude",
		0,
		"the key is right: true",
	)
	u.sh(
		`cd repo; sandbar exec a 'python3 -m inner; node -p "require(\"p\")"'; `+
			`sandbar kit apply a $REPO/docs/guides/kits/*; sandbar diff`,
		0,
		"^imported\nrequired\nNothing changed.\n$",
	)
}
