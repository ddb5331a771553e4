package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandbar-edge/sandbar/internal/backup"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

const backupRoute = " /v1/cluster/backup"

// heirs is a new cluster that has the keys of an old one.
func (c members) heirs(t *testing.T, names string, adjust ...func(*node.Config)) (fresh members) {
	for name := range strings.FieldsSeq(names) {
		fresh = append(fresh, fresh.another(t, name, append(adjust, func(cfg *node.Config) {
			cfg.ClusterKey = cmp.Or(c[0].cfg.ClusterKey, cfg.ClusterKey)
		})...).start())
	}
	fresh.settle()
	return fresh
}

func summary(t *testing.T, file string) backup.Summary {
	t.Helper()
	all, err := backup.Check(strings.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return all[0]
}

func TestABackupTakenWhileServingRestoresEverything(t *testing.T) {
	internet := rig.NewInternet(t)
	out := func(cfg *node.Config) { outward(cfg, internet) }
	c, port := newCluster(
		t,
		"eu1 us1 us2",
		out,
	), internet.Secure(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+token)
		}),
	)
	bound := noise(1, 100_000)
	large := noise(2, 3<<20)
	c[0].Do(200, "PUT /v1/namespaces/acme", `{"maxSandboxes": 77}`)
	acme, _ := grant(c[0].API, `{"namespace": "acme"}`)
	acme.Do(204, "PUT S/theirs/files?path=f", "acme's")
	c[0].Do(200, "PUT /v1/secrets/api", setToken)
	c[0].Do(201, "PUT S/bound", `{"jurisdiction": "eu", "labels": {"a": "b"}, `+withToken+`}`)
	c[0].Do(204, "PUT S/bound/files?path=f&mode=751", bound)
	c[0].Do(201, "PUT S/empty", `{"deleteAfter": "1h"}`)
	c[1].place("large", "before")
	snapshot := c[0].Do(201, "POST S/large/snapshots", "").Get("id")
	c[0].Do(204, "PUT S/large/files?path=f", large)
	for i := range 20 {
		c[0].Do(201, "POST S/large/fork", fmt.Sprintf(`{"name": "fork-%d"}`, i))
	}
	c[0].Run("large", "'audited'")
	was := c[0].Do(200, "GET S/bound", "")

	var writers rig.Writers
	stop := writers.Start(c[1].API)
	rig.Eventually(t, "writes", func() bool { return writers.Total.Load() > 20 })
	confirmed := writers.Acknowledged()
	file := c[2].Do(200, "GET"+backupRoute, "").Body
	stop()
	if s := summary(t, file); s.Sandboxes != 26 || fmt.Sprint(s.Jurisdictions, s.Omissions) != "[eu us] []" {
		t.Error(s)
	}
	acme.Do(403, "GET"+backupRoute, "")
	acme.Do(403, "PUT"+backupRoute, "")
	expect(
		t,
		c[0].Do(409, "PUT"+backupRoute, c[0].Do(200, "GET"+backupRoute+"?jurisdiction=eu", "").Body).Body,
		"new, empty one",
	)
	for _, m := range c {
		m.kill()
	}

	fresh := c.heirs(t, "us7 eu7 us8", out)
	fresh[0].Do(400, "PUT"+backupRoute, "not one").Has("code", "invalid_archive")
	body, send := io.Pipe()
	go func() {
		io.WriteString(send, file[:len(file)-100])
		send.Close()
	}()
	if response, err := fresh[0].Open("PUT"+backupRoute, body); err != nil || response.StatusCode != 400 ||
		response.Body.Close() != nil {
		t.Fatal(response, err)
	}
	expect(t, fresh[0].Do(503, "PUT S/squatter", "").Body, "being restored")
	fresh[2].Do(200, "PUT"+backupRoute, file).Has("sandboxes", "26", "omissions", "<nil>")

	if err := rig.Check(fresh[1].API, confirmed); err != nil {
		t.Error(err)
	}
	fresh[0].Do(200, "GET S/bound", "").
		Has("id", was.Get("id"), "spec", was.Get("spec"), "createdAt", was.Get("createdAt"), "state", "sleeping")
	fresh[0].holds("bound", bound)
	fresh[0].Do(200, "GET S/bound/stat?path=f", "").Has("mode", fmt.Sprint(0o751))
	fresh[0].Run("bound", fetching("api.test", port)).Has("result", "true")
	if fresh[0].stores(bound) || fresh[2].stores(bound) {
		t.Error("a file has left its jurisdiction")
	}
	acme.URL = fresh[1].URL
	acme.Do(200, "GET S/theirs/files?path=f", "").Is("acme's")
	fresh[0].Do(200, "GET /v1/namespaces/acme", "").Has("maxSandboxes", "77")
	fresh[0].Do(200, "GET /v1/usage?namespace=acme", "").Has("storedBytes", "6", "bytesWritten", "6")
	expect(t, fresh[0].Do(200, "GET /v1/audit?sandbox=large", "").Body, "'audited'")
	fresh.settle()
	fresh[0].Do(200, "POST /v1/cluster/fsck", "").Has("sandboxes", "26", "damaged", "[]", "unchecked", "[]")
	fresh[0].kill() // which loaded some of it
	fresh[1].holds("fork-19", large)
	fresh[1].Do(200, "POST S/large/snapshots/"+snapshot+"/restore", "")
	fresh[1].holds("large", "before")
	fresh[1].Do(201, "PUT S/squatter", "")
}

func TestABackupForEachJurisdictionAndWhatAClusterCannotHold(t *testing.T) {
	c := newCluster(t, "eu1 us1")
	bound := noise(3, 10_000)
	c[0].Do(201, "PUT S/bound", `{"jurisdiction": "eu"}`)
	c[0].Do(204, "PUT S/bound/files?path=f", bound)
	c[0].Run("bound", "'private code'")
	c[0].Do(204, "PUT S/free/files?path=f", "free")
	c[0].Do(200, "PUT /v1/secrets/api", setToken)
	c[0].Do(400, "GET"+backupRoute+"?jurisdiction=mars", "")
	eu := c[0].Do(200, "GET"+backupRoute+"?jurisdiction=eu", "").Body
	rest := c[1].Do(200, "GET"+backupRoute+"?jurisdiction=us&jurisdiction=none", "").Body
	if has := func(file string) string {
		return fmt.Sprint(
			strings.Contains(file, bound[:64]),
			strings.Contains(file, "private code"),
			strings.Contains(file, token),
		)
	}; has(eu) != "true true false" || has(rest) != "false false false" {
		t.Error(has(eu), has(rest))
	}
	both := c.heirs(t, "eu7 us7")
	both[1].Do(200, "PUT"+backupRoute, eu+rest).Has("sandboxes", "2")
	both[1].holds("bound", bound)
	both[1].holds("free", "free")

	stranger := members{}.another(t, "us9").start()
	expect(t, stranger.Do(400, "PUT"+backupRoute, rest).Body, "SANDBAR_SECRETS_KEY", "--partial")
	expect(t, c.heirs(t, "us8")[0].Do(409, "PUT"+backupRoute, eu).Body, `jurisdiction \"eu\"`)
	stranger.Do(200, "PUT"+backupRoute+"?partial=true", eu+rest).Has("sandboxes", "1", "omissions.#", "2")
	stranger.holds("free", "free")
	stranger.Do(200, "GET /v1/secrets", "").Has("secrets.#", "0")
}

func TestANameThatWasUsedAgainBetweenBackupsGetsItsLaterSandbox(t *testing.T) {
	c := newCluster(t, "eu1")
	c[0].place("x", "old")
	c[0].place("alone", "old")
	for _, name := range []string{"y", "z"} {
		c[0].Do(201, "POST S/x/fork", `{"name": "`+name+`"}`)
	}
	earlier := c[0].Do(200, "GET"+backupRoute+"?jurisdiction=none", "").Body
	for _, name := range []string{"x", "y", "alone"} {
		c[0].Do(204, "DELETE S/"+name, "")
		c[0].Do(201, "PUT S/"+name, `{"jurisdiction": "eu"}`)
		c[0].Do(204, "PUT S/"+name+"/files?path=f", "new")
	}
	later := c[0].Do(200, "GET"+backupRoute+"?jurisdiction=eu", "").Body
	for _, files := range []string{earlier + later, later + earlier} {
		heir := c.heirs(t, "eu7")[0]
		heir.Do(200, "PUT"+backupRoute, files).Has("sandboxes", "4")
		for name, content := range map[string]string{"x": "new", "y": "new", "alone": "new", "z": "old"} {
			heir.holds(name, content)
		}
	}
}

func TestABackupLeavesOutWhatNoNodeCanGiveOnlyWhenAsked(t *testing.T) {
	c := newCluster(t, "us1 us2 eu1")
	c[0].Do(201, "PUT S/bound", `{"jurisdiction": "eu"}`)
	c[0].Do(204, "PUT S/bound/files?path=f", "bound")
	c[0].Do(204, "PUT S/free/files?path=f", "free")
	c[2].Close()
	response, _ := c[0].Open("GET"+backupRoute, nil)
	defer response.Body.Close()
	if _, err := backup.Check(response.Body); !strings.Contains(fmt.Sprint(err), "--partial") {
		t.Error(err)
	}
	s := summary(t, c[0].Do(200, "GET"+backupRoute+"?partial=true", "").Body)
	expect(t, fmt.Sprint(s.Sandboxes, s.Omissions), `1 [sandbox "bound"`)
}

func TestWhatIsErasedDuringABackupIsTakenAgainOrLeftOut(t *testing.T) {
	c := newCluster(t, "eu1")
	const count = 2 * 16 // twice as many as are read at once, each too large to wait in memory
	for i := range count {
		c[0].Do(204, fmt.Sprintf("PUT S/s%d/files?path=f", i), noise(byte(i), 1200<<10))
		c[0].Do(201, fmt.Sprintf("POST S/s%d/snapshots", i), "")
	}
	response, err := c[0].Open("GET"+backupRoute, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	head, _ := io.ReadAll(io.LimitReader(response.Body, 100_000))
	for i := range count {
		if name := fmt.Sprint("S/s", i); i%2 == 0 {
			c[0].Do(204, "DELETE "+name, "")
		} else {
			c[0].Do(204, "PUT "+name+"/files?path=f", "later")
			c[0].Do(200, "POST "+name+"/sleep", "")
			c[0].Do(
				204,
				"DELETE "+name+"/snapshots/"+c[0].Do(200, "GET "+name+"/snapshots", "").Get("snapshots.0.id"),
				"",
			)
		}
	}
	rig.Eventually(t, "the sweeps", func() bool {
		packs, _ := filepath.Glob(c[0].cfg.DataDir + "/chunks/packs/[a-z0-9]*/*")
		return len(packs) <= count*2/3
	})
	tail, _ := io.ReadAll(response.Body)
	fresh := c.heirs(t, "eu7")
	fresh[0].Do(200, "PUT"+backupRoute, string(head)+string(tail)).Has("omissions", "<nil>")
	seen := map[string]int{}
	for i := range count {
		switch reply := fresh[0].Try(fmt.Sprintf("GET S/s%d/files?path=f", i), ""); {
		case reply.Body == noise(byte(i), 1200<<10):
			seen["as it was"]++
		case reply.Body == "later" && i%2 == 1 || reply.Get("code") == "sandbox_not_found" && i%2 == 0:
			seen[fmt.Sprint(reply.Status)]++
		default:
			t.Errorf("s%d: %.200s", i, reply.Body)
		}
	}
	if seen["as it was"] == 0 || len(seen) < 2 {
		t.Error(seen)
	}
}

// spoil changes a byte of some text, wherever a node has that.
func (m *member) spoil(text string) {
	packs, _ := filepath.Glob(m.cfg.DataDir + "/chunks/packs/*/*")
	for _, pack := range packs {
		data, _ := os.ReadFile(pack)
		if i := strings.Index(string(data), text[:64]); i >= 0 {
			f, _ := os.OpenFile(pack, os.O_WRONLY, 0)
			f.WriteAt([]byte{^text[0]}, int64(i))
			f.Close()
		}
	}
}

func TestFsckRepairsWhatItCanAndNamesTheRestWhichABackupOutlives(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	mendable := noise(4, 50_000)
	doomed := noise(5, 50_000)
	c[0].place("a", mendable)
	c[0].Do(204, "PUT S/a/files?path=dir/doomed", doomed)
	snapshot := c[0].Do(201, "POST S/a/snapshots", "").Get("id")
	c[0].Do(200, "POST S/a/sleep", "")
	rig.Eventually(t, "three copies", func() bool { return c[1].stores(doomed) && c[2].stores(doomed) })
	c[0].Do(200, "POST /v1/cluster/fsck", "").Has("repaired", "0", "damaged", "[]", "unchecked", "[]")
	c[1].spoil(mendable)
	c[0].Do(200, "POST /v1/cluster/fsck", "").Has("repaired", "1", "damaged", "[]")
	c[0].Do(200, "POST /v1/cluster/fsck", "").Has("repaired", "0")
	for _, m := range c {
		m.spoil(doomed)
	}
	c[0].Do(200, "POST /v1/cluster/fsck", "").Has("damaged.#", "2", "damaged.0.sandbox", "a", "damaged.0.paths",
		"[/workspace/dir/doomed]", "damaged.1.snapshot", snapshot)

	file := c[0].Do(200, "GET"+backupRoute, "").Body
	expect(t, fmt.Sprint(summary(t, file).Omissions), `sandbox "a"`, "has lost")
	fresh := c.heirs(t, "eu7 us7 ap7")
	fresh[0].Do(200, "PUT"+backupRoute, file).Has("omissions.#", "1")
	fresh[0].holds("a", mendable)
	fresh[0].Do(500, "GET S/a/files?path=dir/doomed", "").Has("code", "corrupt")

	c[0].Do(204, "DELETE S/a/snapshots/"+snapshot, "")
	c[0].Do(204, "PUT S/a/files?path=dir/doomed", "written again")
	c[0].Do(200, "POST /v1/cluster/fsck", "").Has("damaged", "[]")
	c[2].Close()
	c[0].Do(200, "POST /v1/cluster/fsck", "").Has("unchecked", `[node "ap1": it is down]`)
	expect(
		t,
		fmt.Sprint(summary(t, c[0].Do(200, "GET"+backupRoute, "").Body).Omissions),
		`audit log and usage of node "ap1"`,
	)
}

func TestAGuestComesBackFromABackupWithItsProcessesAndItsTemplate(t *testing.T) {
	rig.OnlyInFullSuite(t, "copies an image three times")
	eachDriver(t, func(t *testing.T, driver string, use func(*node.Config)) {
		c := newCluster(t, "eu1", use)
		b := newBox(c[0].API, t, "a")
		b.sh("echo kept | sudo tee /etc/note")
		count := b.counter()
		count.says(b, "one", "1")
		b.do(200, "POST", "/sleep", "")
		var image bytes.Buffer
		tag, _ := name.NewTag("app:1")
		tarball.Write(
			tag,
			rig.Image(t, v1.Config{}, rig.BusyBox(t), rig.Tar(t, rig.File("own", "from the template"))),
			&image,
		)
		c[0].Do(204, "PUT S/source/files?path=image", image.String())
		build(c[0].API, 200, "app", `"sandbox": "source", "archive": "image"`)
		file, _ := os.Create(filepath.Join(t.TempDir(), "backup"))
		defer file.Close()
		response, err := c[0].Open("GET"+backupRoute, nil)
		if err != nil {
			t.Fatal(err)
		}
		io.Copy(file, response.Body)
		file.Seek(0, io.SeekStart)
		c[0].Close()

		fresh := c.heirs(t, "eu7", use)
		if response, err := fresh[0].Open("PUT"+backupRoute, file); err != nil || response.StatusCode != 200 ||
			response.Body.Close() != nil {
			t.Fatal(response, err)
		}
		b = b.through(fresh[0].API)
		count.says(b, "two", "2")
		b.prints("cat /etc/note", "kept")
		newBox(fresh[0].API, t, "b", `"template": "app"`).prints("cat /own", "from the template")
	})
}
