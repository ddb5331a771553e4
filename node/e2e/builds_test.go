package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func holding(t *testing.T, contents ...string) v1.Image {
	var layers [][]byte
	for _, content := range contents {
		layers = append(layers, rig.Tar(t, rig.File("f", content)))
	}
	return rig.Image(t, v1.Config{}, layers...)
}

// save puts an image in the sandbox "files", as docker save writes it, and returns the fields that build from that.
func save(a rig.API, image v1.Image) string {
	var archive bytes.Buffer
	tag, _ := name.NewTag("saved:1")
	if err := tarball.Write(tag, image, &archive); err != nil {
		a.T.Fatal(err)
	}
	a.Do(204, "PUT S/files/files?path=image.tar", archive.String())
	return `"sandbox": "files", "archive": "image.tar"`
}

func build(a rig.API, status int, template string, fields ...string) rig.Reply {
	a.T.Helper()
	return a.Do(status, "POST /v1/templates/"+template+"/builds", "{"+strings.Join(fields, ", ")+"}")
}

func TestABadImageFailsItsBuildWithTheCauseAndLeavesThePreviousVersion(t *testing.T) {
	t.Parallel()
	cfg := config(t.TempDir())
	registry := rig.StartRegistry(t, "")
	outward(&cfg, rig.NewInternet(t))
	a, _ := launch(t, cfg)
	from := func(tag string) string {
		return fmt.Sprintf(
			`"image": "%s/%s", "registries": [{"host": %[1]q, "plainHttp": true}]`,
			registry.Address,
			tag,
		)
	}
	registry.Push("good", holding(t, "one"))
	build(a, 200, "app", from("good")).Has("version", "1", "state", "ready", "user", "root", "workdir", "/workspace")

	outside := t.TempDir() + "/planted"
	registry.Push("climbs", rig.Image(t, v1.Config{}, rig.Tar(t, rig.File("../../../../../../.."+outside, "x"))))
	registry.Push("nobody", rig.Image(t, v1.Config{User: "nemo"}))
	foreign, _ := mutate.ConfigFile(holding(t), &v1.ConfigFile{OS: "linux", Architecture: "s390x"})
	registry.Push("foreign", foreign)
	altered := holding(t, "two")
	registry.Push("altered", altered)
	manifest, _ := altered.Manifest()
	stored, _ := filepath.Glob(
		registry.Dir + "/docker/registry/v2/blobs/sha256/*/" + manifest.Layers[0].Digest.Hex + "/data",
	)
	data, _ := os.ReadFile(stored[0])
	data[4] ^= 1 // the time in its header, so that it is still valid gzip
	os.WriteFile(stored[0], data, 0o644)
	for tag, causes := range map[string][]string{
		"climbs": {"layer 1", "climbs out of the root", "Pulling", "Layer 1 of 1"}, "nobody": {`USER "nemo"`},
		"foreign": {"linux/s390x", "--platform"},
		"altered": {"layer 1", manifest.Layers[0].Digest.String()}, "absent": {"MANIFEST_UNKNOWN"},
		"good@sha256:" + strings.Repeat("0", 64): {"MANIFEST_UNKNOWN"},
	} {
		expect(t, build(a, 422, "app", from(tag)).Has("code", "build_failed").Get("detail"), causes...)
	}
	var zeros bytes.Buffer
	packer := gzip.NewWriter(&zeros)
	packer.Write(make([]byte, 4<<20))
	packer.Close()
	a.Do(204, "PUT S/files/files?path=bomb.tar.gz", strings.Repeat(zeros.String(), 2000))
	expect(t, build(a, 422, "app", `"sandbox": "files", "archive": "bomb.tar.gz"`).Get("detail"), "decompression bomb")
	expect(t, build(a, 422, "app", from("good"), `"ready": {"port": 80}`).Get("detail"), "no ENTRYPOINT or CMD")
	expect(t, build(a, 403, "app", `"image": "`+registry.Address+`/good"`, `"network": {}`).Get("detail"), "locked")
	expect(t, build(a, 400, "base", from("good")).Get("detail"), "built in")
	expect(t, build(a, 400, "app", from("good"), `"start": {"command": "x"}`).Get("detail"), "ready")
	build(a, 404, "app", `"sandbox": "files", "archive": "none"`).Has("code", "file_not_found")

	if _, err := os.Stat(outside); err == nil {
		t.Error("an image wrote to the host")
	}
	a.Do(200, "GET /v1/templates", "").Has("templates.#", "1", "templates.0.version", "1", "templates.0.state", "ready")
	a.Do(200, "GET /v1/sandboxes", "").Has("sandboxes.#", "1")
	expect(t, a.Do(409, "PUT S/new", `{"template": "typo"}`).Get("detail"), `no template "typo"`)
	a.Do(204, "DELETE /v1/templates/app", "")
	build(a, 200, "app", from("good")).Has("version", "2")
}

// The registry stands behind a front that works as Docker Hub's does: tokens come from one host, and blobs from
// another.
func TestARegistrysPasswordGoesOnlyToWhereItTakesThat(t *testing.T) {
	t.Parallel()
	cfg := config(t.TempDir())
	internet := rig.NewInternet(t)
	registry := rig.StartRegistry(t, "")
	outward(&cfg, internet)
	a, _ := launch(t, cfg)
	registry.Push("app:1", holding(t, "one"))
	port := internet.Secure(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, port, _ := strings.Cut(r.Host, ":")
		switch _, password, _ := r.BasicAuth(); {
		case host == "auth.test" && password == token:
			fmt.Fprint(w, `{"token": "granted"}`)
		case host == "other.test" && r.Header.Get("Authorization") == "":
			registry.ServeHTTP(w, r)
		case host != "registry.test" || r.Header.Get("Authorization") != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://auth.test:`+port+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(r.URL.Path, "/blobs/"):
			http.Redirect(w, r, "https://other.test:"+port+r.URL.Path, http.StatusTemporaryRedirect)
		default:
			registry.ServeHTTP(w, r)
		}
	}))
	image := fmt.Sprintf(`"image": "registry.test:%d/app:1"`, port)
	login := fmt.Sprintf(`"registries": [{"host": "registry.test:%d", "user": "builder", "secret": "login"}]`, port)
	expect(t, build(a, 422, "app", image).Get("detail"), "user and secret")
	a.Do(200, "PUT /v1/secrets/login", `{"value": "`+token+`", "hosts": ["registry.test"]}`)
	expect(t, build(a, 400, "app", image, login).Get("detail"), "takes its password at auth.test")
	a.Do(200, "PUT /v1/secrets/login", `{"value": "`+token+`", "hosts": ["auth.test"]}`)
	build(a, 200, "app", image, login).Has("version", "1")
	if log := a.Do(200, "GET /v1/audit?limit=1000", "").Body; strings.Contains(log, token) ||
		!strings.Contains(log, `"target":"app:1"`) ||
		!strings.Contains(log, `"methods":["POST","PUT","PATCH","DELETE"],"action":"deny"`) {
		t.Error(log)
	}
}

func TestVersionsStayInTheirNamespaceAndJurisdictionAndAreErasedWhenDeleted(t *testing.T) {
	c := newCluster(t, "eu1 eu2 us1")
	a := c[2].API
	shared := noise(1, 100_000)
	first := noise(2, 100_000)
	second := noise(3, 100_000)
	a.Do(201, "PUT S/files", `{"jurisdiction": "eu"}`)
	build(a, 200, "app", save(a, holding(t, shared, first))).Has("version", "1", "jurisdiction", "eu")
	a.Do(201, "PUT S/old", `{"template": "app"}`).Has("spec.templateVersion", "1", "spec.jurisdiction", "eu")
	build(a, 200, "app", save(a, holding(t, shared, second))).Has("version", "2")
	a.Do(204, "DELETE S/files", "")
	a.Do(200, "PUT S/old", `{"template": "app"}`).Has("spec.templateVersion", "1")
	a.Do(201, "POST S/old/fork", `{"name": "fork"}`).Has("spec.templateVersion", "1")
	a.Do(201, "PUT S/new", `{"template": "app"}`).Has("spec.templateVersion", "2")
	a.Do(409, "PATCH S/old", `{"templateVersion": 2}`)
	a.Do(404, "PUT S/none", `{"template": "app", "templateVersion": 3}`)
	a.Do(409, "PUT S/none", `{"template": "app", "jurisdiction": "us"}`).Has("code", "unplaceable")

	other, reader := a, a
	other.Token = a.Do(201, "POST /v1/tokens", `{"namespace": "other"}`).Get("token")
	other.Do(404, "GET /v1/templates/app", "")
	other.Do(404, "PUT S/a", `{"template": "app", "templateVersion": 1}`)
	reader.Token = a.Do(201, "POST /v1/tokens", `{"namespace": "default", "scopes": ["read"]}`).Get("token")
	reader.Do(200, "GET /v1/templates/app", "").Has("templates.#", "2")
	reader.Do(403, "DELETE /v1/templates/app", "")
	build(reader, 403, "app", `"image": "registry.test/app"`)

	for _, name := range []string{"old", "fork"} {
		a.Do(409, "DELETE /v1/templates/app?version=1", "").Has("code", "template_in_use")
		a.Do(204, "DELETE S/"+name, "")
	}
	a.Do(204, "DELETE /v1/templates/app?version=1", "")
	rig.Eventually(t, "the layer to go", func() bool { return !c[0].stores(first) && !c[1].stores(first) })
	for i, m := range c {
		if m.stores(shared) != (i < 2) || m.stores(second) != (i < 2) {
			t.Errorf("%s has the wrong layers", m.cfg.Name)
		}
	}
}
