package rig

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// S3Key is both the access key and the secret of an S3.
const S3Key = "test-key"

// An S3 is SeaweedFS on loopback, with a bucket named "files".
type S3 struct {
	*minio.Client
	URL     string
	Process *os.Process
}

// StartS3 starts an S3 server until the test ends.
func StartS3(t testing.TB) *S3 {
	_, here, _, _ := runtime.Caller(0)
	weed, err := exec.LookPath(filepath.Join(here, "../../../bin/tools/bin/weed"))
	if err != nil {
		t.Fatal(`SeaweedFS is missing; "make test" installs it`)
	}
	dir := t.TempDir()
	identities := fmt.Sprintf(
		`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %[1]q}], `+
			`"actions": ["Admin"]}]}`,
		S3Key,
	)
	if err := os.WriteFile(dir+"/s3.json", []byte(identities), 0o600); err != nil {
		t.Fatal(err)
	}
	server := exec.Command(
		weed,
		"server",
		"-dir",
		dir,
		"-ip",
		"127.0.0.1",
		"-ip.bind",
		"127.0.0.1",
		"-master.telemetry=false",
		"-master.electionTimeout",
		"200ms",
		"-master.volumeSizeLimitMB",
		"64",
		"-volume.max",
		"32",
		"-volume.minFreeSpace",
		"0",
		"-s3",
		"-s3.config",
		dir+"/s3.json",
		"-s3.port.iceberg",
		"0",
	)
	var address string
	var held []net.Listener
	for _, flag := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port",
		"filer.port.grpc", "s3.port.grpc", "s3.port"} {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		held, address = append(held, free), free.Addr().String()
		server.Args = append(server.Args, fmt.Sprintf("-%s=%d", flag, free.Addr().(*net.TCPAddr).Port))
	}
	for _, free := range held {
		free.Close()
	}
	server.Dir = dir
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		server.Process.Kill()
		server.Wait()
	})

	s := &S3{URL: "http://" + address + "/files", Process: server.Process}
	if s.Client, err = minio.New(address,
		&minio.Options{Creds: credentials.NewStaticV4(S3Key, S3Key, ""), MaxRetries: 1}); err != nil {
		t.Fatal(err)
	}
	Eventually(t, "SeaweedFS", func() bool {
		return s.MakeBucket(t.Context(), "files", minio.MakeBucketOptions{}) == nil
	})
	return s
}
