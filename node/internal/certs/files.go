package certs

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

// reloadEvery is how often the files are read. Their times would not show a change, since Kubernetes and certbot swap
// links and may keep the old times.
const reloadEvery = 2 * time.Second

// A pair is a certificate and its key, as they last matched.
type pair struct {
	cert, key string
	current   atomic.Pointer[tls.Certificate]
	loaded    []byte
	failures  int
}

// readPEM reads the file that a flag names, without any byte order marks.
func readPEM(flag, file string) ([]byte, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; give a file that user %d can read", flag, err, os.Geteuid())
	}
	return bytes.ReplaceAll(data, []byte("\ufeff"), nil), nil
}

func (p *pair) load() (changed bool, _ error) {
	certPEM, err := readPEM("--tls-cert", p.cert)
	if err != nil {
		return false, err
	}
	keyPEM, err := readPEM("--tls-key", p.key)
	if err != nil {
		return false, err
	}
	both := slices.Concat(certPEM, keyPEM)
	if p.loaded != nil && bytes.Equal(both, p.loaded) {
		return false, nil
	}
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return false, fmt.Errorf("%s and %s: %w; --tls-cert takes a certificate and its chain as PEM, "+
			"and --tls-key its key, without a passphrase", p.cert, p.key, err)
	}
	p.current.Store(&cert)
	p.loaded = both
	return true, nil
}

// reload does not log a first failure, since the two files are not replaced at the same instant. It logs the second
// failure, and then one every ten minutes.
func (p *pair) reload(log *slog.Logger) {
	changed, err := p.load()
	p.failures++
	if err == nil {
		p.failures = 0
	} else if p.failures%300 == 2 {
		log.Error("a certificate cannot be read again, so the last good one stays", "error", err)
	}
	if changed {
		log.Info("took up a new certificate", "file", p.cert, "expires", p.current.Load().Leaf.NotAfter)
	}
}
