package main

import (
	"archive/zip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

// withTools gives a user's scripts the repository as $REPO, and Go's caches.
func (u *user) withTools() *user {
	repo, _ := filepath.Abs("../..")
	caches, err := exec.Command("go", "env", "GOCACHE", "GOMODCACHE").Output()
	if _, missing := os.Stat(repo + "/bin/wheels"); err != nil || missing != nil {
		u.t.Fatalf(`%v %v; "make test" installs what this needs`, err, missing)
	}
	build, modules, _ := strings.Cut(strings.TrimSpace(string(caches)), "\n")
	u.env = append(
		u.env,
		"REPO="+repo,
		"GOCACHE="+build,
		"GOPATH="+u.home+"/gopath",
		"GOFLAGS=-modcacherw",
		"GOSUMDB=off",
		"GOPROXY=file://"+u.home+"/proxy,file://"+modules+"/cache/download",
		"CGO_ENABLED=0",
	)
	return u
}

// installSDKs builds each package, and installs it in an empty directory of its language's name.
func (u *user) installSDKs() {
	const module = "github.com/sandbar-edge/sandbar/sdk/go"
	version := u.home + "/proxy/" + module + "/@v/v0.1.0"
	u.sh(
		`mkdir -p typescript python go `+filepath.Dir(
			version,
		)+`; cp $REPO/sdk/go/go.mod `+version+`.mod; echo '{"Version": "v0.1.0"}' >`+version+".info",
		0,
		"^$",
	)
	file, _ := os.Create(version + ".zip")
	archive := zip.NewWriter(file)
	sources, _ := filepath.Glob("../../sdk/go/*.*")
	lowLevel, _ := filepath.Glob("../../sdk/go/httpapi/*")
	for _, source := range append(sources, lowLevel...) {
		text, _ := os.ReadFile(source)
		entry, _ := archive.Create(module + "@v0.1.0/" + strings.TrimPrefix(source, "../../sdk/go/"))
		entry.Write(text)
	}
	archive.Close()
	file.Close()
	var all sync.WaitGroup
	for _, script := range []string{
		`cd typescript; npm pack --silent $REPO/sdk/typescript; echo '{"type": "module"}' >package.json; ` +
			`npm install --offline --no-audit ./*.tgz; test "$(ls node_modules)" = @sandbar-edge`,
		`cd python; pip=$REPO/bin/venv/bin/pip; $pip wheel -q --no-deps --no-build-isolation $REPO/sdk/python; $REPO/bin/venv/bin/python -m venv --without-pip env
		$pip --python env/bin/python install -q --no-compile --no-index --find-links $REPO/bin/wheels ./*.whl`,
		`cd go; go mod init example.com/agent; go get ` + module + `@v0.1.0`,
	} {
		all.Go(func() { u.sh(script, 0, "") })
	}
	all.Wait()
	if u.t.Failed() {
		u.t.FailNow()
	}
}

func TestEachSDKPassesTheScenarioWithANodeKilledHalfWay(t *testing.T) {
	if !onlyLoopback(t) {
		return
	}
	u := newUser(t).withImages().withTools()
	u.installSDKs()
	c := lab.New(bin+"/sandbar", u.home, t.Output())
	var urls []string
	for i, name := range []string{"a", "b", "c"} {
		n := c.Add(name, name, fmt.Sprint("127.0.0.1:", 7001+i))
		n.Flags = []string{"--egress-allow-private", "127.0.0.1", "--egress-resolve", "site.test=127.0.0.1"}
		urls = append(urls, n.URL)
	}
	b := c.Named("b")
	b.Flags = append(b.Flags, "--vm-driver", "auto", "--warm-vms", "0")
	defer c.Kill()
	defer b.Stop(syscall.SIGTERM)
	if err := c.Up(t.Context()); err != nil {
		t.Fatal(err)
	}

	scenarios := map[string]string{
		"typescript": "cd typescript; cp $REPO/sdk/typescript/test/scenario.mjs .; timeout 5m node scenario.mjs",
		"sync":       "cd python; timeout 5m env/bin/python $REPO/sdk/python/test/scenario.py sync",
		"async":      "cd python; timeout 5m env/bin/python $REPO/sdk/python/test/scenario.py async",
		"go":         "cd go; cp $REPO/sdk/go/testdata/scenario/main.go .; go build; timeout 5m ./agent",
	}
	var halfway, all sync.WaitGroup
	halfway.Add(len(scenarios))
	kill := sync.OnceFunc(func() {
		halfway.Wait()
		c.Named("a").Stop(syscall.SIGKILL)
	})
	for name, script := range scenarios {
		arrive := sync.OnceFunc(halfway.Done)
		server := httptest.NewServer(control(b, func() {
			arrive()
			kill()
		}))
		defer server.Close()
		all.Go(func() {
			defer arrive()
			site := strings.Replace(server.URL, "127.0.0.1", "site.test", 1)
			u.sh(
				fmt.Sprintf(
					"export SANDBAR_URL=%s SANDBAR_TOKEN=%s CONTROL=%s SITE=%s/site # %s\n%s",
					strings.Join(urls, ","),
					c.Token,
					server.URL,
					site,
					name,
					script,
				),
				0,
				"^$",
			)
		})
	}
	all.Wait()
	if c.Named("a").JSON(t.Context(), "GET", "/healthz", nil, nil) == nil {
		t.Error("no node was killed")
	}

	// The guides' agents, which are given the dead node first too.
	u.env = append(u.env, "SANDBAR_URL="+strings.Join(urls, ","), "SANDBAR_TOKEN="+c.Token)
	u.save("typescript-agent", "typescript/agent.mjs")
	u.save("python-agent", "python/agent.py")
	u.save("go-agent", "go/main.go")
	for script, output := range map[string]string{
		"cd typescript; timeout 5m node agent.mjs":      outputOf(t, "typescript-agent"),
		"cd python; timeout 5m env/bin/python agent.py": outputOf(t, "python-agent"),
		"cd go; timeout 5m go run .":                    outputOf(t, "go-agent"),
	} {
		all.Go(func() { u.sh(script, 0, output) })
	}
	all.Wait()
}

// control serves a scenario: as a site that wants a key, as a browser for previews, and as its half-way mark.
func control(n *lab.Node, halfway func()) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/halfway", func(http.ResponseWriter, *http.Request) { halfway() })
	mux.HandleFunc("/site", func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, map[bool]string{true: "welcome"}[r.Header.Get("Key") == "s3cret-value"])
	})
	mux.HandleFunc("/visit", func(w http.ResponseWriter, r *http.Request) {
		visit, _ := http.NewRequest("GET", r.FormValue("url"), nil)
		visit.URL.Host = n.Address
		if response, err := http.DefaultClient.Do(visit); err == nil {
			defer response.Body.Close()
			io.Copy(w, response.Body)
		}
	})
	return mux
}
