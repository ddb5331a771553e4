package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

// releases has a folder for each release, with the data that the release stored, the answers that it gave and the names
// that it had. A folder is never changed. To record a new folder, run TestTodaysBuildCouldBeARelease with RELEASE set
// to its name.
const releases = "testdata/releases"

// A call is a recorded request with its answer. Stored is the answer that a node gave when it was started from the
// recorded data directory.
type call struct {
	Route, Body    string
	Status         int
	Answer, Stored any `json:",omitempty"`
}

// The fields in passing differ from one start to the next, and the fields in personal differ from one cluster to the
// next. Only their types are compared.
var (
	passing = strings.Fields(
		"detail message stack reason epoch generation state awakeReason cpuMs wallMs memoryBytes memoryByteSeconds " +
			"storedByteSeconds cpu memory storage total address release capabilities full awake chunks bytes",
	)
	personal = slices.Concat(
		passing,
		strings.Fields(
			"id sandboxId token ticket requestId previous time createdAt updatedAt modifiedAt startedAt expiresAt "+
				"sequence size",
		),
	)
)

// lacks lists what a recorded answer had and today's answer does not. Today's answer may have more.
func lacks(path string, was, now any, loose []string) (missing []string) {
	if reflect.TypeOf(was) != reflect.TypeOf(now) {
		return []string{fmt.Sprintf("%s was %v, and is %v", path, was, now)}
	}
	if slices.Contains(loose, path[strings.LastIndex(path, ".")+1:]) {
		return nil
	}
	switch was := was.(type) {
	case map[string]any:
		for field, value := range was {
			missing = append(missing, lacks(path+"."+field, value, now.(map[string]any)[field], loose)...)
		}
		return missing
	case []any:
		if len(was) == len(now.([]any)) {
			for i := range was {
				missing = append(missing, lacks(fmt.Sprint(path, ".", i), was[i], now.([]any)[i], loose)...)
			}
			return missing
		}
	}
	if !reflect.DeepEqual(was, now) {
		return []string{fmt.Sprintf("%s was %v, and is %v", path, was, now)}
	}
	return nil
}

// ask makes calls in order, and returns them with today's answers.
func ask(s *server, calls []call) (answered []call) {
	var last rig.Reply
	for _, c := range calls {
		last = s.Try(regexp.MustCompile(`\{.*\}`).ReplaceAllStringFunc(c.Route, func(path string) string {
			return last.Get(strings.Trim(path, "{}"))
		}), c.Body)
		now := call{Route: c.Route, Body: c.Body, Status: last.Status}
		if json.Unmarshal([]byte(last.Body), &now.Answer) != nil {
			now.Answer = last.Body
		}
		answered = append(answered, now)
	}
	return answered
}

func (u *user) released(data string) *server {
	address, _ := lab.FreeAddress()
	s := background(u.t, u.shell(
		"SANDBAR_TOKEN=release-token exec sandbar node --name n --region r --bootstrap --vm-driver none --data "+
			data+" --listen "+address)).says(u.t, "the node is ready")
	s.API = rig.API{T: u.t, URL: "http://" + address, Token: "release-token"}
	u.env = append(u.env, "SANDBAR_URL="+s.URL, "SANDBAR_TOKEN="+s.Token)
	return s
}

func record(t *testing.T, dir string) {
	text, _ := os.ReadFile("testdata/calls.txt")
	var phases [2][]call
	for i, part := range regexp.MustCompile(`(?m)^#.*\n`).Split(string(text), -1)[1:] {
		for line := range strings.Lines(part) {
			route, body, _ := strings.Cut(strings.TrimSpace(line), "\t")
			phases[i] = append(phases[i], call{Route: route, Body: body})
		}
	}
	u := newUser(t)
	s := u.released("data")
	calls := ask(s, phases[0][:13])
	// A recovery writes a snapshot of the records, so the directory has one of those and a log.
	s.stop(syscall.SIGTERM)
	u.sh("sandbar recover quorum --data data", 0, "only voter")
	s = u.released("data")
	calls = append(calls, ask(s, phases[0][13:])...)
	u.sh("mkdir -p "+dir+"; sandbar backup "+dir+"/cluster.sandbar", 0, "Backed up 3 ")
	s.stop(syscall.SIGTERM)
	u.sh("tar --exclude ballast --owner 0 --group 0 --numeric-owner -czf "+dir+"/data.tar.gz data", 0, "")
	for _, c := range ask(u.released("data"), phases[1]) {
		c.Stored = c.Answer
		c.Answer = nil
		calls = append(calls, c)
	}
	var lines bytes.Buffer
	for _, c := range calls {
		json.NewEncoder(&lines).Encode(c)
		if c.Status == 0 || c.Status >= 500 {
			t.Error(c)
		}
	}
	os.WriteFile(dir+"/calls.jsonl", lines.Bytes(), 0o644)
	os.WriteFile(dir+"/names.txt", []byte(strings.Join(publicNames(t, u), "\n")+"\n"), 0o644)
}

// changedNames has what was changed on purpose. CHANGELOG.md has the upgrade step for each.
var changedNames = map[string]string{"error wait_timeout 408": "error wait_timeout 409"}

// neverPublic has names that the first release recorded from the SDKs' private modules. The packages never exported
// these names, so they were free to change.
var neverPublic = map[string][]string{
	"python": strings.Fields(`AsyncLink AsyncPlace Broken Link Patience Place Printer apply beside broken
		doubtful heard outcome overloaded pages patience pause pieces print refusal
		settle turn_from unavailable unknown_outcome`),
	"typescript": strings.Fields(`Place apply perform segment transport`),
}

func honour(t *testing.T, dir string) {
	u := newUser(t)
	var all, stored []call
	for in := json.NewDecoder(bytes.NewReader(u.output("cat " + dir + "/calls.jsonl"))); in.More(); {
		var c call
		if err := in.Decode(&c); err != nil {
			t.Fatal(err)
		}
		if c.Stored != nil {
			c.Answer = c.Stored
			stored = append(stored, c)
		}
		all = append(all, c)
	}
	same := func(of string, s *server, calls []call, loose []string) {
		for i, now := range ask(s, calls) {
			if missing := lacks("", calls[i].Answer, now.Answer, loose); now.Status != calls[i].Status ||
				missing != nil {
				t.Errorf("%s: %s answers %d, and did %d: %v", of, now.Route, now.Status, calls[i].Status, missing)
			}
		}
	}
	same("a new node", u.released("new"), all, personal)
	u.sh("tar --no-same-owner -xf "+dir+"/data.tar.gz", 0, "")
	same("the data directory", u.released("data"), stored, passing)
	s := u.released("restored")
	u.sh("sandbar restore "+dir+"/cluster.sandbar", 0, "Restored")
	same("the backup", s, stored, passing)
	today := publicNames(t, u)
	for name := range strings.Lines(string(u.output("cat " + dir + "/names.txt"))) {
		name = strings.TrimSpace(name)
		if language, identifier, _ := strings.Cut(name, " "); slices.Contains(neverPublic[language], identifier) {
			continue
		}
		if _, found := slices.BinarySearch(today, cmp.Or(changedNames[name], name)); !found {
			t.Errorf("this is gone: %s", name)
		}
	}
}

func TestWhatEachReleaseStoredAnsweredAndNamedStillHolds(t *testing.T) {
	t.Parallel()
	dirs, _ := filepath.Glob(atTop("cmd/sandbar/" + releases + "/*"))
	for _, dir := range dirs {
		honour(t, dir)
	}
	var was, now any
	json.Unmarshal([]byte(`{"a": [{"b": 1, "id": "x", "time": "t", "c": 1}], "d": [1]}`), &was)
	json.Unmarshal([]byte(`{"a": [{"b": 2, "id": "y", "time": 7, "new": 1}], "d": []}`), &now)
	if missing := lacks("", was, now, personal); len(dirs) == 0 || len(missing) != 4 {
		t.Error(dirs, missing)
	}
}

func TestTodaysBuildCouldBeARelease(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if name := os.Getenv("RELEASE"); name != "" {
		dir = atTop("cmd/sandbar/" + releases + "/" + name)
		if os.Mkdir(dir, 0o755) != nil {
			t.Fatal("a release is never changed; choose a new name")
		}
	}
	record(t, dir)
	honour(t, dir)
}

func TestNewerDataIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.released("data").stop(syscall.SIGKILL)
	const state = "find data -printf '%p %T@ %s\n' -type f -exec sha256sum {} +"
	before := u.output("echo 'sandbar data 3' >data/format; rm data/ballast data/lock; " + state)
	for _, command := range []string{"node --name n --region r", "config check --name n --region r", "recover quorum"} {
		u.sh("sandbar "+command+" --data data", 2, "has format 3 and this build reads format 2.*upgrade sandbar")
	}
	if after := u.output(state); !bytes.Equal(before, after) {
		t.Errorf("it was\n%s\nand is\n%s", before, after)
	}
}
