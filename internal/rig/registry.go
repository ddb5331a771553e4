package rig

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/bcrypt"
)

// A Registry is Debian's docker-registry, running on loopback. Its Handler is a reverse proxy to that process.
type Registry struct {
	http.Handler
	// Address serves plain HTTP. Dir is the registry's data directory.
	Address, Dir string
	t            testing.TB
	password     string
}

// StartRegistry starts a registry until the test ends. With a password, it serves only the user "builder".
func StartRegistry(t testing.TB, password string) *Registry {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Registry{Address: free.Addr().String(), Dir: t.TempDir(), t: t, password: password}
	free.Close()
	config := fmt.Sprintf(
		"version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n",
		r.Dir,
		r.Address,
	)
	if password != "" {
		config += "auth: {htpasswd: {realm: test, path: users}}\n"
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	if err := errors.Join(err, os.WriteFile(r.Dir+"/users", append([]byte("builder:"), hash...), 0o600),
		os.WriteFile(r.Dir+"/config.yml", []byte(config), 0o600)); err != nil {
		t.Fatal(err)
	}
	server := exec.Command(Debian(t, "usr/bin/docker-registry"), "serve", "config.yml")
	server.Dir = r.Dir
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		server.Process.Kill()
		server.Wait()
	})
	Eventually(t, "the registry", func() bool {
		conn, err := net.Dial("tcp", r.Address)
		return err == nil && conn.Close() == nil
	})
	r.Handler = httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.Address})
	return r
}

// Push stores an image under a tag such as "app:1".
func (r *Registry) Push(tag string, image v1.Image) {
	r.t.Helper()
	ref, err := name.ParseReference(r.Address + "/" + tag)
	if err == nil {
		err = remote.Write(ref, image, remote.WithAuth(&authn.Basic{Username: "builder", Password: r.password}))
	}
	if err != nil {
		r.t.Fatal(err)
	}
}
