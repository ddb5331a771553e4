package e2e

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func TestRangesAndConditions(t *testing.T) {
	a := start(t)
	const file = "S/a/files?path=/workspace/d/f"
	content := "\ufeff\r\n\x00" + strings.Repeat("0123456789", 60_000)
	etag := a.Do(204, "PUT "+file+"&mode=755", content, "If-None-Match", "*").Header.Get("ETag")
	if got := a.Do(200, "GET "+file, "").Is(content).Header.Get("ETag"); got != etag {
		t.Errorf("ETag %s, then %s", etag, got)
	}
	expect(
		t,
		a.Do(206, "GET "+file, "", "Range", "bytes=262140-262149").Is(content[262140:262150]).
			Header.Get("Content-Range"),
		"bytes 262140-262149/600006",
	)
	a.Do(206, "GET "+file, "", "Range", "bytes=-3").Is("789")
	a.Do(206, "GET "+file, "", "Range", "bytes=600004-99999999999999999999").Is("89")
	a.Do(200, "GET "+file, "", "Range", "bytes=0-1", "If-Range", `"other"`).Is(content)
	expect(t, a.Do(416, "GET "+file, "", "Range", "bytes=600006-").Header.Get("Content-Range"), "*/600006")
	a.Do(412, "PUT "+file, "no", "If-None-Match", "*")
	a.Do(400, "DELETE "+file, "", "If-Match", `"other"`)
	a.Do(412, "PUT "+file+"2", "no", "If-Match", "*")

	if _, err := a.Open("PUT "+file,
		io.MultiReader(strings.NewReader(content+"more"), iotest.ErrReader(errors.New("cut")))); err == nil {
		t.Error("a broken upload was answered")
	}
	var racers sync.WaitGroup
	statuses := make([]int, 8)
	for i := range statuses {
		racers.Go(func() { statuses[i] = a.Try("PUT "+file, strconv.Itoa(i), "If-Match", etag).Status })
	}
	racers.Wait()
	winner, _ := strconv.Atoi(a.Do(200, "GET "+file, "").Body)
	for i, status := range statuses {
		if (status == 204) != (i == winner) {
			t.Errorf("writer %d won, with statuses %v", winner, statuses)
		}
	}
	a.Do(200, "GET S/a/dir?path=d", "").Has("entries.0.mode", "493", "entries.0.size", "1", "entries.0.type", "file")
}

func TestAnArchiveCarriesModesTimesAndLinks(t *testing.T) {
	a := start(t)
	a.Run(
		"a",
		`const fs = require('fs'); fs.mkdirSync('d/empty', {recursive: true}); fs.writeFileSync('d/é', 'x', {mode: 0o700})
		fs.symlinkSync('/etc/passwd', 'd/link'); fs.utimesSync('d/é', 5, 5); fs.utimesSync('d/empty', 6, 6)`,
	).Has(
		"error",
		"<nil>",
	)
	var zipped bytes.Buffer
	out := gzip.NewWriter(&zipped)
	io.WriteString(out, a.Do(200, "GET S/a/archive?path=d", "").Body)
	out.Close()
	a.Do(400, "PUT S/b/archive?path=x/y", zipped.String()[:zipped.Len()-4])
	a.Do(200, "GET S/b/dir", "").Has("entries.#", "0")
	a.Do(204, "PUT S/b/archive?path=x/y", zipped.String())
	a.Do(200, "GET S/b/dir?path=x/y", "").Is(a.Do(200, "GET S/a/dir?path=d", "").Body)
	a.Do(400, "GET S/b/files?path=x/y/link", "").Has("code", "outside_workspace")
}

func TestSnapshotsAndForksKeepTheirOwnFilesUntilTheLastIsDeleted(t *testing.T) {
	dir := t.TempDir()
	a, _ := launch(t, config(dir))
	a.Do(204, "PUT S/a/files?path=f", "one")
	snapshot := "S/a/snapshots/" + a.Do(201, "POST S/a/snapshots", `{"label": "first"}`).Has("bytes", "3").Get("id")
	a.Run("a", "var v = 1; require('fs').writeFileSync('f', 'two'); require('fs').writeFileSync('g', '')")
	a.Do(201, "POST S/a/fork", `{"name": "b"}`).Has("name", "b")
	a.Do(200, "GET S/a/snapshots", "").Has("snapshots.0.label", "first")
	a.Do(200, "POST "+snapshot+"/restore", "").Has("generation", "2")
	a.Run("a", "[typeof v, require('fs').readdirSync('.'), require('fs').readFileSync('f', 'utf8')]").
		Has("result", "[undefined [f] one]")
	a.Do(204, "DELETE "+snapshot, "")
	a.Do(404, "POST "+snapshot+"/restore", "")

	ofA := noise(1, 1000)
	ofB := noise(2, 100_000)
	a.Do(204, "PUT S/a/files?path=own", ofA)
	a.Do(204, "PUT S/b/files?path=own", ofB)
	if !onDisk(dir, ofA) || !onDisk(dir, ofB) {
		t.Fatal("the files are not where this test looks")
	}
	a.Do(204, "DELETE S/a", "")
	rig.Eventually(t, "the sweep", func() bool { return !onDisk(dir, ofA) })
	a.Do(200, "GET S/b/files?path=f", "").Is("two")
	a.Do(204, "DELETE S/b", "")
	rig.Eventually(t, "the chunks to be erased", func() bool { return !onDisk(dir, ofB) })
}

func TestQuotasRefuseGrowthAndAllowShrinking(t *testing.T) {
	a := start(t)
	a.Do(200, "PUT /v1/namespaces/default", `{"workspaceMb": 1, "workspaceFiles": 3, "maxSandboxes": 1}`)
	most := strings.Repeat("x", 900_000)
	a.Do(204, "PUT S/a/files?path=f", most)
	a.Do(204, "PUT S/a/files?path=f", most+"y")
	a.Do(413, "PUT S/a/files?path=g", most).Has("code", "quota_exceeded")
	a.Do(413, "PUT S/a/files?path=1/2/3", "")
	expect(t, a.Run("a", "require('fs').copyFileSync('f', 'g')").Get("error.message"), "EDQUOT", "1 MiB")
	a.Do(200, "PUT /v1/namespaces/default", `{"workspaceMb": 1, "maxSandboxes": 1}`)
	expect(
		t,
		a.Run("a", "const fs = require('fs'); fs.mkdirSync('d'); try { for (let i = 0; i < 99; "+
			"i++) fs.symlinkSync('x'.repeat(4000), 'd/' + i) } finally { fs.rmSync('d', {recursive: true}) }").
			Get("error.message"),
		"EDQUOT",
	)
	a.Do(409, "PUT S/b", "").Has("code", "limit_reached")
	a.Do(200, "GET S/a/dir", "").Has("entries.#", "1")
	a.Do(204, "DELETE S/a/files?path=f", "")
	a.Do(204, "PUT S/a/files?path=g", most)
}

func TestAWatchSeesEveryWriterAndOutlastsSleep(t *testing.T) {
	a := start(t)
	a.Do(201, "PUT S/a", "")
	next, _ := a.Stream("GET S/a/watch?path=d", "")
	a.Do(200, "GET S/a", "").Has("state", "sleeping")
	a.Do(204, "PUT S/a/files?path=dx", "not watched")
	a.Do(204, "PUT S/a/files?path=d/f", "1")
	id := a.Do(201, "POST S/a/snapshots", "").Get("id")
	a.Do(200, "POST S/a/sleep", "")
	a.Run("a", "require('fs').appendFileSync('d/f', '2'); require('fs').renameSync('d/f', 'd/g')")
	a.Do(200, "POST S/a/snapshots/"+id+"/restore", "")
	a.Do(204, "DELETE S/a", "")
	for _, want := range []string{"create d", "create d/f", "modify d/f", "delete d/f", "create d/g", "create d/f",
		"delete d/g"} {
		kind, path, _ := strings.Cut(want, " ")
		expect(t, next(), `change {"type":"`+kind+`","path":"/workspace/`+path+`"}`)
	}
	expect(t, next(), "error ", "sandbox_not_found")
}
