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

// reloadEvery reads the content, since Kubernetes and certbot swap links and may keep times.
const reloadEvery = 2 * time.Second

// A pair is a certificate and its key, as they last matched.
type pair struct {
	cert, key string
	current   atomic.Pointer[tls.Certificate]
	loaded    []byte
	failures  int
}

func (p *pair) load() (changed bool, _ error) {
	var content [2][]byte
	for i, file := range []string{p.cert, p.key} {
		data, err := os.ReadFile(file)
		content[i] = bytes.ReplaceAll(data, []byte("\ufeff"), nil)
		if err != nil {
			return false, fmt.Errorf(
				"--tls-%s: %w; give a file that user %d can read",
				[]string{"cert", "key"}[i],
				err,
				os.Geteuid(),
			)
		}
	}
	both := slices.Concat(content[0], content[1])
	if p.loaded != nil && bytes.Equal(both, p.loaded) {
		return false, nil
	}
	cert, err := tls.X509KeyPair(content[0], content[1])
	if err != nil {
		return false, fmt.Errorf(
			"%s and %s: %w; --tls-cert takes a certificate and its chain as PEM, and --tls-key its key, "+
				"without a passphrase",
			p.cert,
			p.key,
			err,
		)
	}
	p.current.Store(&cert)
	p.loaded = both
	return true, nil
}

// reload says nothing of a first failure, since the two files are not replaced at one instant.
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
