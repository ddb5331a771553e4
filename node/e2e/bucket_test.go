package e2e

import (
	"github.com/minio/minio-go/v7"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

func init() {
	os.Setenv("AWS_ACCESS_KEY_ID", rig.S3Key)
	os.Setenv("AWS_SECRET_ACCESS_KEY", rig.S3Key)
}

// inBucket returns the first MiB of every object.
func inBucket(t *testing.T, s3 *rig.S3) (content string) {
	for object := range s3.ListObjectsIter(t.Context(), "files", minio.ListObjectsOptions{Recursive: true}) {
		if body, err := s3.GetObject(t.Context(), "files", object.Key, minio.GetObjectOptions{}); err == nil {
			data, _ := io.ReadAll(io.LimitReader(body, 1<<20))
			body.Close()
			content += string(data)
		}
	}
	return content
}

func TestFilesInABucketOutliveEveryDiskThatHeldThem(t *testing.T) {
	var s3 *rig.S3
	c := newCluster(t, "eu1 us1 ap1", func(cfg *node.Config) {
		if s3 == nil {
			s3 = rig.StartS3(t)
		}
		cfg.Bucket = s3.URL + "/a/prefix"
	})
	cfg := config(t.TempDir())
	cfg.Bucket = s3.URL + "-missing"
	if _, err := node.Start(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), "no such bucket") {
		t.Error(err)
	}

	large := noise(7, 600_000)
	dropped := noise(8, 1000)
	if rig.Full() {
		large = noise(7, 20<<20) // several packs
	}
	c[0].place("a", dropped)
	snapshot := c[0].Do(201, "POST S/a/snapshots", "{}").Get("id")
	c[0].Do(204, "PUT S/a/files?path=f", large)
	c[0].Do(200, "GET S/a", "").Has("copies", "1")
	if content := inBucket(t, s3); c[1].stores(large) || !strings.Contains(content, large[:64]) ||
		!strings.Contains(content, dropped[:64]) {
		t.Error("the files are on another node, or not in the bucket")
	}
	c[0].Do(204, "DELETE S/a/snapshots/"+snapshot, "")
	rig.Eventually(t, "the snapshot to be erased", func() bool {
		return !strings.Contains(inBucket(t, s3), dropped[:64])
	})

	file := c[1].Do(200, "GET"+backupRoute, "").Body
	twin := c.heirs(t, "eu6", func(cfg *node.Config) { cfg.Bucket = c[0].cfg.Bucket })[0]
	expect(t, twin.Do(400, "PUT"+backupRoute+"?partial=true", file).Body, "another prefix")
	twin.Close()
	for _, bucket := range []string{"", s3.URL + "/another"} {
		heir := c.heirs(t, "eu7", func(cfg *node.Config) { cfg.Bucket = bucket })[0]
		heir.Do(200, "PUT"+backupRoute+"?partial=true", file).Has("sandboxes", "1")
		heir.holds("a", large)
		heir.Do(204, "DELETE S/a", "")
		rig.Eventually(t, "its copy to be erased", func() bool {
			return strings.Count(inBucket(t, s3), large[:64]) == 1
		})
		heir.Close()
	}

	kept := forkWhile(t, c, func() {})
	plain := c.another(t, "sa1").start()
	plain.Do(409, "POST S/a/move", `{"node": "sa1"}`).Has("code", "unplaceable")
	c[0].kill()
	plain.holds("a", large)
	c[1].holdsForks(kept)

	if rig.Full() {
		s3.Process.Signal(syscall.SIGSTOP)
		plain.Do(503, "PUT S/a/files?path=f", "refused").Has("code", "unavailable")
		s3.Process.Signal(syscall.SIGCONT)
		plain.holds("a", large)
	}
	rig.Eventually(t, "every sandbox to be deleted", func() bool {
		name := c[2].Do(200, "GET /v1/sandboxes", "").Get("sandboxes.0.name")
		return name == "<nil>" || c[2].Do(204, "DELETE S/"+name, "").Status == 0
	})
	rig.Eventually(t, "the bucket to empty", func() bool { return len(inBucket(t, s3)) < 1000 })
}
