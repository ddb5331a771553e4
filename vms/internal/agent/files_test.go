package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// scratch returns an empty directory, in which the file API's files belong to the user who runs the test.
func scratch(t *testing.T) string {
	templateSetup.Store(
		&channel.TemplateSetup{Owner: sandbox.Owner{UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}},
	)
	t.Cleanup(func() { templateSetup.Store(nil) })
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func mustDo(t *testing.T, op channel.FileOp) channel.FileAnswer {
	t.Helper()
	op.Anywhere = true
	answer, err := doFile(t.Context(), op)
	if err != nil {
		t.Fatalf("%s %s: %v", op.Op, op.Path, err)
	}
	return answer
}

func create(t *testing.T, name, content string) {
	t.Helper()
	mustDo(t, channel.FileOp{Op: "mkdir", Path: filepath.Dir(name), Flag: true})
	mustDo(t, channel.FileOp{Op: "write", Path: name, Data: []byte(content), Write: sandbox.Write{Create: true}})
}

func content(t *testing.T, name string) string {
	t.Helper()
	return string(mustDo(t, channel.FileOp{Op: "read", Path: name, Limit: 100}).Data)
}

func TestAPathThatLeavesTheWorkspaceIsRefused(t *testing.T) {
	for _, name := range []string{"..", "/", "/etc/passwd", "../workspace2", "../etc/../workspace/file"} {
		if got, err := resolve(name, true, false); !errors.Is(err, sandbox.OutsideWorkspace) {
			t.Errorf("%q resolved to %q: %v", name, got, err)
		}
	}
	if got, err := resolve("no-such-dir/../no-such-file", true, false); got != "/workspace/no-such-file" || err != nil {
		t.Errorf("a relative path resolved to %q: %v", got, err)
	}
}

func TestALinkIsFollowedToReadAndNotToRemove(t *testing.T) {
	dir := scratch(t)
	create(t, dir+"/sub/file", "content")
	mustDo(t, channel.FileOp{Op: "symlink", Path: dir + "/link", To: "sub/file"})
	link := mustDo(t, channel.FileOp{Op: "stat", Path: dir + "/link"})
	target := mustDo(t, channel.FileOp{Op: "stat", Path: dir + "/link", Flag: true})
	if link.Entries[0].Target != "sub/file" || target.Path != dir+"/sub/file" || content(t, dir+"/link") != "content" {
		t.Errorf("the link is %+v, and its target %+v", link, target)
	}
	mustDo(t, channel.FileOp{Op: "remove", Path: dir + "/link"})
	if content(t, dir+"/sub/file") != "content" {
		t.Error("removing the link changed its target")
	}
}

func TestAWriteOverwritesAppendsOrTruncates(t *testing.T) {
	for want, how := range map[string]sandbox.Write{
		"01X345":  {Offset: 2},
		"012345X": {Append: true},
		"01X":     {Offset: 2, Truncate: true},
		"X12345":  {Create: true},
	} {
		name := scratch(t) + "/file"
		create(t, name, "012345")
		mustDo(t, channel.FileOp{Op: "write", Path: name, Data: []byte("X"), Write: how})
		if got := content(t, name); got != want {
			t.Errorf("%+v left %q, want %q", how, got, want)
		}
	}
}

func TestAFailedFileOperationHasTheCodeThatTheTreeWouldGive(t *testing.T) {
	dir := scratch(t)
	create(t, dir+"/file", "")
	mustDo(t, channel.FileOp{Op: "symlink", Path: dir + "/loop", To: "loop"})
	for want, op := range map[sandbox.Code]channel.FileOp{
		sandbox.FileNotFound: {Op: "write", Path: dir + "/missing"},
		sandbox.FileExists:   {Op: "write", Path: dir + "/file", Write: sandbox.Write{Create: true, Exclusive: true}},
		sandbox.IsDirectory:  {Op: "write", Path: dir},
		sandbox.NotDirectory: {Op: "list", Path: dir + "/file"},
		sandbox.NotEmpty:     {Op: "remove", Path: dir},
		sandbox.SymlinkLoop:  {Op: "read", Path: dir + "/loop"},
	} {
		op.Anywhere = true
		if _, err := doFile(t.Context(), op); !errors.Is(err, want) {
			t.Errorf("%s %s: got %v, want %s", op.Op, op.Path, err, want)
		}
	}
}

func TestAListingComesInSortedPagesAndOmitsPipes(t *testing.T) {
	dir := scratch(t)
	for _, name := range []string{"d", "a", "c"} {
		create(t, dir+"/"+name, "")
	}
	unix.Mkfifo(dir+"/b", 0o600)
	for after, want := range map[string]string{"": "[a c] true", "c": "[d] false"} {
		page := mustDo(t, channel.FileOp{Op: "list", Path: dir, To: after, Limit: 2})
		var names []string
		for _, entry := range page.Entries {
			names = append(names, entry.Name)
		}
		if got := fmt.Sprint(names, page.More); got != want {
			t.Errorf("after %q: got %s, want %s", after, got, want)
		}
	}
}

func TestAnUploadMergesDirectoriesAndUpdatesEveryNameOfAFile(t *testing.T) {
	dir := scratch(t)
	create(t, dir+"/old/kept", "kept")
	create(t, dir+"/old/replaced", "old")
	create(t, dir+"/old/linked", "old and long")
	os.Link(dir+"/old/linked", dir+"/second-name")
	for _, name := range []string{"replaced", "linked", "sub/added"} {
		create(t, dir+"/staged/"+name, "new")
	}
	p := placer{kernel: true, openFiles: func() []openFile { return nil }, watchers: func() []string { return nil }}
	if err := p.merge(dir+"/staged", dir+"/old"); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"old/kept": "kept", "old/replaced": "new", "old/sub/added": "new", "second-name": "new",
	} {
		if got := content(t, dir+"/"+name); got != want {
			t.Errorf("%s has %q, want %q", name, got, want)
		}
	}
	create(t, dir+"/file", "")
	if err := p.merge(dir+"/file", dir+"/old"); !errors.Is(err, unix.EISDIR) {
		t.Errorf("a file replaced a directory: %v", err)
	}
}

func TestAPulledFileOmitsItsBlocksOfZeros(t *testing.T) {
	name := scratch(t) + "/sparse"
	create(t, name, strings.Repeat("\x00", 2*sandbox.BlockSize)+"end")
	var got []string
	s := sender{ctx: t.Context(), block: make([]byte, sandbox.BlockSize), take: func(p sandbox.DiffPart) error {
		if p.Entry != nil {
			got = append(got, fmt.Sprint(p.Entry.Path, " ", p.Entry.Size-2*sandbox.BlockSize))
		} else {
			got = append(got, fmt.Sprintf("%d %.9s", p.Block, p.Data))
		}
		return nil
	}}
	if err := s.send(name, "as"); err != nil || !slices.Equal(got, []string{"as 3", "2 end"}) {
		t.Errorf("sent %q: %v", got, err)
	}
}

func TestAProgramIsFoundOnlyIfItIsAnExecutableFile(t *testing.T) {
	dir := scratch(t)
	create(t, dir+"/plain/tool", "")
	create(t, dir+"/directory/tool/file", "")
	create(t, dir+"/bin/tool", "")
	os.Chmod(dir+"/bin/tool", 0o755)
	if got, err := findProgram("tool", dir, "plain:directory:bin"); got != dir+"/bin/tool" || err != nil {
		t.Errorf("found %q: %v", got, err)
	}
	if _, err := findProgram("tool", dir, "plain"); err != (startFailure{127, "tool: command not found"}) {
		t.Errorf("got %v", err)
	}
}
