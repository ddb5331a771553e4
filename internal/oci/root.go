package oci

import (
	"archive/tar"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Format must rise whenever a change here makes the same layers produce a different root file system. A guest's saved
// memory is valid only with exactly the root that the guest had.
const Format = 1

const hosts = "127.0.0.1 localhost sandbox\n::1 localhost\n"

// ForGuest adds the mount points and files that a guest needs. The workspace is mounted over /workspace, so the image's
// own directory of that name moves to sandbox.ImageWorkspace.
func (t *Tree) ForGuest() {
	top := t.root.children
	own := newDir(0o755)
	if workspace := top[sandbox.Root[1:]]; workspace != nil && workspace.kind == tar.TypeDir {
		own.children["workspace"] = workspace
	}
	for _, name := range []string{"dev", "proc", "sys", sandbox.Root[1:]} {
		top[name] = newDir(0o755)
	}
	for name, mode := range map[string]uint16{"etc": 0o755, "tmp": 0o1777} {
		if top[name] == nil || top[name].kind != tar.TypeDir {
			top[name] = newDir(mode)
		}
	}
	top[".sandbar"] = own
	top["etc"].children["hosts"] = &inode{
		kind:    tar.TypeReg,
		mode:    0o644,
		content: io.NewSectionReader(strings.NewReader(hosts), 0, int64(len(hosts))),
	}
	delete(top["etc"].children, "resolv.conf")
	delete(top, "lost+found")
}

// MakeWorkdir makes an image's WORKDIR if it is missing, as Docker does.
func (t *Tree) MakeWorkdir(workdir string) error {
	if !sandbox.Below(sandbox.Root, workdir) {
		if _, err := t.walk(append(strings.Split(workdir, "/"), "."), true); err != nil {
			return fmt.Errorf("its WORKDIR %.200q %w", workdir, err)
		}
	}
	return nil
}

// WriteTar writes the tree as a tar archive. Each directory comes before its entries, which are sorted by name, so the
// same layers always give the same bytes.
func (t *Tree) WriteTar(w io.Writer) error {
	out := tar.NewWriter(w)
	written := map[*inode]string{}
	buffer := make([]byte, 256<<10)
	var write func(name string, n *inode) error
	write = func(name string, n *inode) error {
		header := &tar.Header{
			Name:       name,
			Typeflag:   n.kind,
			Mode:       int64(n.mode),
			Uid:        int(n.uid),
			Gid:        int(n.gid),
			ModTime:    time.Unix(n.modified, 0),
			Linkname:   n.target,
			PAXRecords: n.attributes,
		}
		if len(name) > maxPath {
			return fmt.Errorf("%.200q is too long a path", name)
		}
		if first, again := written[n]; again {
			return out.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: first})
		}
		if n.shared {
			written[n] = name
		}
		if n.content != nil {
			header.Size = n.content.Size()
		}
		err := out.WriteHeader(header)
		if err == nil && n.content != nil {
			_, err = io.CopyBuffer(out, io.NewSectionReader(n.content, 0, header.Size), buffer)
		}
		for _, child := range slices.Sorted(maps.Keys(n.children)) {
			if err == nil {
				err = write(name+"/"+child, n.children[child])
			}
		}
		return err
	}
	return cmp.Or(write(".", t.root), out.Close())
}

// find returns the fields of the line of /etc/passwd or /etc/group that has a name or a number.
func (t *Tree) find(file, key string) []string {
	if n, _ := t.walk([]string{"etc", file}, false); n != nil && n.content != nil {
		text, _ := io.ReadAll(io.NewSectionReader(n.content, 0, min(n.content.Size(), maxDocument)))
		for line := range strings.Lines(string(text)) {
			if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) >= 4 &&
				(fields[0] == key || fields[2] == key) {
				return fields
			}
		}
	}
	return []string{"", "", strings.Replace(key, "root", "0", 1), "0"}
}

// Owner resolves an image's USER, which is a name or a number, optionally followed by a colon and a group.
func (t *Tree) Owner(user string) (sandbox.Owner, error) {
	name, group, hasGroup := strings.Cut(user, ":")
	account := t.find("passwd", name)
	if hasGroup {
		account[3] = t.find("group", group)[2]
	}
	uid, err := strconv.ParseUint(account[2], 10, 31)
	gid, failure := strconv.ParseUint(account[3], 10, 31)
	if err != nil || failure != nil || len(user) > 64 {
		return sandbox.Owner{}, fmt.Errorf("its USER %.80q is not in its /etc/passwd and /etc/group", user)
	}
	return sandbox.Owner{UID: uint32(uid), GID: uint32(gid)}, nil
}
