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
	// The file authorities holds the node's certificates. Debian's update-ca-certificates keeps them in the bundle from
	// there.
	authorities = "/usr/local/share/ca-certificates/sandbar.crt"
	bundle      = "/etc/ssl/certs/ca-certificates.crt"
)

// trustVariables make the programs that bring their own bundle trust the node's certificates too.
var trustVariables = map[string]string{
	"NODE_EXTRA_CA_CERTS": authorities,
	"SSL_CERT_FILE":       bundle,
	"REQUESTS_CA_BUNDLE":  bundle,
}

// openNonblocking opens or creates a file. It does not block if a user has left a pipe at that path.
func openNonblocking(name string, flags int) (*os.File, error) {
	os.MkdirAll(path.Dir(name), 0o755) // if that fails, so does the opening
	return os.OpenFile(name, flags|os.O_CREATE|unix.O_NONBLOCK, 0o644)
}

func writeNonblocking(name string, flags int, data []byte) error {
	f, err := openNonblocking(name, os.O_WRONLY|flags)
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
	f, err := openNonblocking(name, os.O_RDONLY)
	if err != nil {
		return false
	}
	defer f.Close()
	has, _ := io.ReadAll(io.LimitReader(f, int64(len(want))+1))
	return bytes.Equal(has, want)
}

// otherBundle returns the certificates of a system, such as Red Hat or SUSE, that has no bundle at Debian's path.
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

// addCertificates appends certificates to the system's bundle, unless they are the ones that it appended last.
func addCertificates(certificates []byte) error {
	if hasContent(authorities, certificates) {
		return nil
	}
	err := writeNonblocking(bundle, os.O_APPEND, slices.Concat(otherBundle(), []byte("\n"), certificates))
	if err != nil {
		return err
	}
	return writeNonblocking(authorities, os.O_TRUNC, certificates)
}

// writeResolvConf creates /etc/resolv.conf if it is missing. An existing file is fine, because a query to any address
// reaches the agent.
func writeResolvConf() error {
	err := writeNonblocking("/etc/resolv.conf", os.O_EXCL, []byte("nameserver "+resolver+"\n"))
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	return err
}
