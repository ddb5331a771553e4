package agent

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// Debian's update-ca-certificates keeps what is in authorities in the bundle.
	authorities = "/usr/local/share/ca-certificates/sandbar.crt"
	bundle      = "/etc/ssl/certs/ca-certificates.crt"
)

// trustVariables reach the programs that bring a bundle of their own.
var trustVariables = map[string]string{
	"NODE_EXTRA_CA_CERTS": authorities,
	"SSL_CERT_FILE":       bundle,
	"REQUESTS_CA_BUNDLE":  bundle,
}

// openPlain opens a file, or makes it, and does not wait if a user has left a pipe there.
func openPlain(name string, flags int) (*os.File, error) {
	os.MkdirAll(path.Dir(name), 0o755) // if that fails, so does the opening
	return os.OpenFile(name, flags|os.O_CREATE|unix.O_NONBLOCK, 0o644)
}

func writePlain(name string, flags int, data []byte) error {
	f, err := openPlain(name, os.O_WRONLY|flags)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}

func hasContent(name string, want []byte) bool {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return false
	}
	f, err := openPlain(name, os.O_RDONLY)
	if err != nil {
		return false
	}
	defer f.Close()
	has, _ := io.ReadAll(io.LimitReader(f, int64(len(want))+1))
	return bytes.Equal(has, want)
}

// otherBundle returns that of a system, such as Red Hat's or SUSE's, that has none in Debian's place.
func otherBundle() []byte {
	for i, name := range []string{bundle, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"} {
		info, err := os.Stat(name)
		if err == nil && i == 0 {
			break
		}
		if err == nil && info.Mode().IsRegular() {
			certificates, _ := os.ReadFile(name)
			return certificates
		}
	}
	return nil
}

// trust adds certificates to the system's, unless they are the ones that it added last.
func trust(certificates []byte) error {
	if hasContent(authorities, certificates) {
		return nil
	}
	if err := writePlain(bundle, os.O_APPEND, slices.Concat(otherBundle(), []byte("\n"), certificates)); err != nil {
		return err
	}
	return writePlain(authorities, os.O_TRUNC, certificates)
}

// nameResolver leaves a system's own choice, since a query to any address reaches the agent.
func nameResolver() error {
	if err := writePlain(
		"/etc/resolv.conf",
		os.O_EXCL,
		[]byte("nameserver "+resolver+"\n"),
	); !errors.Is(
		err,
		os.ErrExist,
	) {
		return err
	}
	return nil
}
