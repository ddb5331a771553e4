package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/prometheus/procfs"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

// token is in no request but the one that sets it, and the gate's.
const token = "tok-9f41c07be2d85a63c1e7"

// outward lets a node's default namespace reach a test's own servers, under some names.
func outward(cfg *node.Config, i *rig.Internet) {
	cfg.EgressAllowPrivate = []string{"127.0.0.1"}
	cfg.EgressCA = i.File
	for name := range strings.FieldsSeq("api git pypi npm plain other hook auth registry") {
		cfg.EgressResolve = append(cfg.EgressResolve, name+".test=127.0.0.1")
	}
}

func demandToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token && r.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "no token", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func echo(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Seen", r.Header.Get("Authorization"))
	fmt.Fprintf(w, "%s [%s]", r.Proto, r.Header.Get("Authorization"))
}

var masked = "Bearer " + strings.Repeat("*", len(token))

// registries serves a repository, a wheel, a package of npm's and an echo.
func registries(t *testing.T) http.Handler {
	dir := t.TempDir()
	script := exec.Command(
		"sh",
		"-ec",
		"git init -q repo; cd repo; head -c 300000 /dev/urandom >large; echo cloned >README; git add .; "+
			"git -c user.name=u -c user.email=u@example.com commit -qm first",
	)
	script.Dir = dir
	git, _ := exec.LookPath("git")
	if out, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	var wheel, tarball bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"inner.py":                     "word = 'installed'",
		"inner-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: inner\nVersion: 1.0\n",
		"inner-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"inner-1.0.dist-info/RECORD":   "",
	} {
		f, _ := archive.Create(name)
		io.WriteString(f, content)
	}
	archive.Close()
	packed := gzip.NewWriter(&tarball)
	files := tar.NewWriter(packed)
	for name, content := range map[string]string{"package.json": `{"name": "inner", "version": "1.0.0"}`,
		"index.js": "module.exports = 'required'"} {
		files.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(content))})
		io.WriteString(files, content)
	}
	files.Close()
	packed.Close()

	mux := http.NewServeMux()
	serve := func(pattern, kind, content string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", kind)
			io.WriteString(w, strings.Replace(content, "HOST", r.Host, 1))
		})
	}
	mux.Handle(
		"git.test/",
		&cgi.Handler{
			Path: git,
			Args: []string{"http-backend"},
			Env:  []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"},
		},
	)
	serve("pypi.test/simple/inner/", "text/html", `<a href="/inner-1.0-py3-none-any.whl">inner</a>`)
	serve("pypi.test/inner-1.0-py3-none-any.whl", "application/octet-stream", wheel.String())
	serve(
		"npm.test/inner",
		"application/json",
		`{"name": "inner", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "inner", `+
			`"version": "1.0.0", "dist": {"tarball": "https://HOST/inner.tgz"}}}}`,
	)
	serve("npm.test/inner.tgz", "application/octet-stream", tarball.String())
	mux.HandleFunc("api.test/", echo)
	return demandToken(mux)
}

// inflated returns what is compressed in some data: the zstd frames of a pack, or the parts of gVisor's checkpoint.
func inflated(data []byte) (all [][]byte) {
	frames, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	defer frames.Close()
	if records, ok := bytes.CutPrefix(data, []byte("sandbar pack 1\n")); ok {
		for len(records) > 36 {
			size := min(int(binary.BigEndian.Uint32(records[32:])), len(records)-36)
			chunk, _ := frames.DecodeAll(records[36:36+size], nil) // one that is dead has been overwritten
			all = append(all, chunk)
			records = records[36+size:]
		}
	} else if parts, ok := bytes.CutPrefix(data, []byte("gVisorSF")); ok {
		for parts = parts[8+binary.BigEndian.Uint64(parts)+32+4:]; len(parts) > 4; {
			size := min(int(binary.BigEndian.Uint32(parts)), len(parts)-4)
			part, _ := io.ReadAll(flate.NewReader(bytes.NewReader(parts[4 : 4+size])))
			all = append(all, part)
			parts = parts[4+size:]
		}
	}
	return all
}

// hunt says where each of some texts is: in a file below dir, inside a chunk, or in a worker's memory.
func hunt(t *testing.T, dir string, texts ...string) map[string][]string {
	found := map[string][]string{}
	look := func(where string, data []byte) {
		for _, text := range texts {
			if bytes.Contains(data, []byte(text)) {
				found[text] = append(found[text], where)
			}
		}
	}
	filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || strings.Contains(path, "/seeds/") { // which no sandbox has used
			return nil
		}
		name, _ := filepath.Rel(dir, path)
		f, err := os.Open(path)
		if err != nil {
			return nil
		}
		defer f.Close()
		const seekData, seekHole = 3, 4 // since disks are sparse
		for from, err := f.Seek(0, seekData); err == nil; from, err = f.Seek(from, seekData) {
			to, _ := f.Seek(from, seekHole)
			data := make([]byte, to-from)
			f.ReadAt(data, from)
			look(name, data)
			for _, inner := range inflated(data) {
				look("inside "+name, inner)
			}
			from = to
		}
		return nil
	})
	for _, pid := range workers() {
		proc, _ := procfs.NewProc(pid)
		regions, _ := proc.ProcMaps()
		memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
		if line, _ := proc.CmdLine(); err != nil || len(line) == 0 || line[0] != "sandbar-worker" {
			memory.Close()
			continue
		}
		pages, _ := os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
		for _, r := range regions {
			// The race detector maps terabytes of its own.
			if size := int64(r.EndAddr - r.StartAddr); r.Perms.Read && r.Perms.Write && size <= 256<<20 {
				present := make([]byte, size/4096*8)
				data := []byte{}
				pages.ReadAt(present, int64(r.StartAddr)/4096*8)
				for i := range size / 4096 {
					if present[8*i+7]&0xc0 != 0 {
						data = append(data, make([]byte, 4096)...)
						memory.ReadAt(data[len(data)-4096:], int64(r.StartAddr)+i*4096)
					}
				}
				look("a worker", data)
			}
		}
		memory.Close()
		pages.Close()
	}
	return found
}

func TestAGuestUsesCredentialsThatItNeverHolds(t *testing.T) {
	eachDriver(t, func(t *testing.T, driver string, use func(*node.Config)) {
		if driver == "qemu" && !rig.Full() {
			t.Skip("pip and npm take minutes under emulation")
		}
		internet := rig.NewInternet(t)
		cfg := config(t.TempDir())
		log, _ := os.Create(filepath.Join(cfg.DataDir, "log"))
		cfg.Log = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		use(&cfg)
		outward(&cfg, internet)
		a, _ := launch(t, cfg)
		port := internet.Secure(registries(t))
		answers := a.Do(200, "PUT /v1/secrets/api", `{"value": "`+token+`", "hosts": ["*.test"]}`).Body
		b := newBox(a, t, "agent", `"network": {"rules": [
			{"host": "git.test", "basicAuth": {"user": "x-access-token", "password": "${secret:api}"}},
			{"host": "*.test", "headers": {"Authorization": "Bearer ${secret:api}"}}]}`, fmt.Sprintf(`"env": {"PORT": "%d"}`, port))
		b.do(200, "PATCH", "", `{"size": "s"}`)
		b.prints("git clone -q https://git.test:$PORT/repo; git -C repo fsck; cat repo/README", "cloned")
		b.prints(
			"pip install -q --disable-pip-version-check --index-url https://pypi.test:$PORT/simple inner; "+
				"python3 -c 'import inner; print(inner.word)'",
			"installed",
		)
		b.prints(
			`npm install --silent --no-audit --no-update-notifier --registry https://npm.test:$PORT inner; `+
				`node -p 'require("inner")'`,
			"required",
		)
		b.prints("curl -fsS https://api.test:$PORT/ | tee ~/answer", "HTTP/2.0 ["+masked+"]")
		b.prints(
			`python3 -c 'import os, urllib.request as u; print(u.urlopen("https://api.test:" + `+
				`os.environ["PORT"]).headers["seen"])'`,
			masked,
		)
		b.gives(
			"await (await fetch(`https://api.test:${process.env.PORT}/`)).text()",
			`"HTTP/2.0 [`+masked+`]"`,
			`"tier": "vm"`,
		)
		b.gives(
			"globalThis.kept = [await (await fetch(`https://api.test:${process.env.PORT}/`)).text(), ['canary', "+
				"'of', 'the', 'isolate'].join('+')]; kept[0]",
			`"HTTP/2.0 [`+masked+`]"`,
		)

		// No request has the canaries as they are here.
		b.do(
			200,
			"POST",
			b.spawn(
				`kept=$(echo canary of the memory | tr ' ' +); echo canary of the disk | tr ' ' + >~/kept; `+
					`echo ready; sleep 1000; :`,
			)+"/wait",
			`{"log": "ready"}`,
		)
		forms := []string{token, base64.StdEncoding.EncodeToString([]byte("x-access-token:" + token))[24:]}
		texts := append(forms, "canary+of+the+isolate", "canary+of+the+memory", "canary+of+the+disk")
		awake := hunt(t, t.TempDir(), texts...)
		b.do(200, "POST", "/sleep", "")
		for _, route := range []string{"/v1/secrets", "/v1/audit?limit=1000", "/v1/audit/export", "/v1/sandboxes",
			"/v1/namespaces/default", "/metrics", b.path + "/usage", b.path + "/recordings"} {
			answers += a.Do(200, "GET "+route, "").Body
		}
		expect(
			t,
			answers,
			`"secrets":["api"]`,
			fmt.Sprintf("GET https://pypi.test:%d/simple/inner/", port),
			`"action":"file.change"`,
			"/workspace/repo/README",
		)
		found := hunt(t, cfg.DataDir, texts...)
		for _, form := range forms {
			if len(found[form])+len(awake[form]) > 0 || strings.Contains(answers, form) {
				t.Errorf("the token is in an answer, or in %v %v", found[form], awake[form])
			}
		}
		expect(t, fmt.Sprint(awake["canary+of+the+isolate"]), "a worker")
		expect(t, fmt.Sprint(found["canary+of+the+disk"]), "inside chunks/packs/")
		expect(
			t,
			fmt.Sprint(found["canary+of+the+memory"]),
			map[bool]string{true: "inside vms/guests/", false: "inside chunks/packs/"}[driver == "gvisor"],
		)
	})
}

// network is a case of the conformance suite.
func network(t *testing.T, b box, internet *rig.Internet) {
	secure := internet.Secure(http.HandlerFunc(echo))
	plain := internet.Plain(http.HandlerFunc(echo))
	lines := internet.TCP(func(conn *net.TCPConn) {
		io.WriteString(conn, "hello\n")
		io.Copy(conn, conn)
	})
	b.Do(200, "PUT /v1/secrets/api", `{"value": "`+token+`", "hosts": ["api.test"]}`)
	b.do(200, "PATCH", "", fmt.Sprintf(`{"env": {"SECURE": "%d", "PLAIN": "%d", "TALK": "%d"}}`, secure, plain, lines))
	expect(
		t,
		b.sh("curl -sS https://api.test:$SECURE/x"),
		fmt.Sprintf("Sandbar: GET api.test:%d/x is denied by the sandbox's preset locked", secure),
		`{"host": "api.test", "action": "allow"}`,
	)
	b.do(
		200,
		"PATCH",
		"",
		`{"network": {"preset": "open", "rules": [{"host": "api.test", `+
			`"headers": {"Authorization": "Bearer ${secret:api}"}}]}}`,
	)
	b.prints(
		`curl -sS https://api.test:$SECURE/ https://other.test:$SECURE/ http://plain.test:$PLAIN/`,
		"HTTP/2.0 ["+masked+"]HTTP/2.0 []HTTP/1.1 []",
	)
	expect(t, b.sh("curl -sS http://10.9.8.7:$PLAIN/"), "10.9.8.7 is not a public address")
	b.prints(
		`for i in {1..260}; do exec {fd}<>/dev/tcp/plain.test/$TALK; done; getent ahostsv4 other.test | grep -c STREAM`,
		"1",
	)

	// A connection outlasts neither a snapshot nor its rule, and its program hears of that.
	talker := b.spawn(
		`while read -r; do exec 3<>/dev/tcp/plain.test/$TALK; echo "$REPLY" >&3; head -n 2 <&3 | tr '\n' ' '; echo; ` +
			`cat <&3; echo "$REPLY ended"; done`,
	)
	endedBy := func(word string, end func()) {
		b.do(204, "POST", talker+"/stdin", word+"\n")
		b.do(200, "POST", talker+"/wait", `{"log": "^hello `+word+`"}`)
		end()
		b.do(200, "POST", talker+"/wait", `{"log": "^`+word+` ended"}`)
	}
	endedBy("snapshot", func() { b.do(201, "POST", "/fork", `{"name": "NetworkFork"}`) })
	fork := b.named("NetworkFork")
	fork.prints("curl -sS https://api.test:$SECURE/", "HTTP/2.0 ["+masked+"]")
	fork.do(204, "DELETE", "", "")
	endedBy("rule", func() { b.do(200, "PATCH", "", `{"network": {}}`) })
	expect(
		t,
		b.Do(200, "GET /v1/audit?sandbox="+b.name, "").Body,
		`"action":"egress.close"`,
		`"action":"egress.lookup"`,
		`"action":"egress.connect"`,
	)
}
