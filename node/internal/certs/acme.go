package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// hookTimeout is long enough for a DNS record to reach every name server.
const hookTimeout = 10 * time.Minute

func (cfg Config) checkACME() error {
	for i, domain := range cfg.Domains {
		cfg.Domains[i] = strings.ToLower(domain)
		if !certmagic.SubjectQualifiesForCert(domain) || strings.ContainsAny(domain, ":/") {
			return fmt.Errorf(
				"--acme-domain has %.80q; give names such as sandbar.example.com or *.previews.example.com",
				domain,
			)
		}
		if strings.Contains(domain, "*") && cfg.DNSHook == "" {
			return fmt.Errorf(
				"--acme-domain has %s, and a wildcard can be proved only by DNS; "+
					"add --acme-dns-hook, or give its certificate with --tls-cert",
				domain,
			)
		}
	}
	if len(cfg.Domains) == 0 && cfg.Email+cfg.Directory+cfg.DNSHook != "" {
		return errors.New("the ACME settings have no effect without --acme-domain; give the names there")
	}
	if cfg.Directory != "" && !strings.HasPrefix(cfg.Directory, "https://") {
		return fmt.Errorf("--acme-directory is %.100q; give an https:// URL", cfg.Directory)
	}
	if _, err := exec.LookPath(hook(cfg.DNSHook).path()); cfg.DNSHook != "" && err != nil {
		return fmt.Errorf("--acme-dns-hook: %w; give a program that user %d can run", err, os.Geteuid())
	}
	return nil
}

// managed holds the certificates that the authority issues. The nodes share the certificates, the locks and the
// challenges, so one node asks for all of them, and any node can answer the authority.
type managed struct {
	domains []string
	cache   *certmagic.Cache
	config  *certmagic.Config
	// answering bounds what strangers who pose as the authority can ask of the cluster at once.
	answering chan struct{}
}

func manage(ctx context.Context, cfg Config, api *net.TCPAddr, s *store) *managed {
	m := &managed{domains: cfg.Domains, answering: make(chan struct{}, 8)}
	log := bridge(cfg.Log)
	m.cache = certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert:   func(certmagic.Certificate) (*certmagic.Config, error) { return m.config, nil },
		RenewCheckInterval: 30 * time.Second,
		Logger:             log,
	})
	m.config = certmagic.New(m.cache, certmagic.Config{
		Storage:             s,
		Logger:              log,
		DisableStorageCheck: true,
		OCSP:                certmagic.OCSPConfig{DisableStapling: true},
		DefaultServerName:   cfg.Domains[0], // A health check may know only an address, and send no name.
	})
	issuer := certmagic.ACMEIssuer{
		CA:                   cfg.Directory,
		Email:                cfg.Email,
		Agreed:               true,
		Logger:               log,
		DisableHTTPChallenge: true,
		ListenHost:           api.IP.String(),
		AltTLSALPNPort:       api.Port,
	}
	if cfg.DNSHook != "" {
		issuer.DNS01Solver = hook(cfg.DNSHook)
	}
	m.config.Issuers = []certmagic.Issuer{certmagic.NewACMEIssuer(m.config, issuer)}
	m.config.ManageAsync(ctx, cfg.Domains) // The library logs its failures, and tries again.
	return m
}

func (m *managed) choose(hello *tls.ClientHelloInfo, challenge bool) (*tls.Certificate, error) {
	if challenge {
		if !slices.Contains(m.domains, strings.ToLower(hello.ServerName)) {
			return nil, errors.New("that name is not being proved")
		}
		select {
		case m.answering <- struct{}{}:
			defer func() { <-m.answering }()
		case <-hello.Context().Done():
			return nil, hello.Context().Err()
		}
	}
	return m.config.GetCertificate(hello)
}

func (m *managed) expiry(domain string) (latest int64) {
	if m != nil {
		for _, cert := range m.cache.AllMatchingCertificates(domain) {
			latest = max(latest, cert.Leaf.NotAfter.Unix())
		}
	}
	return latest
}

// A hook is a program that is run with "present" or "cleanup", a name with its final dot, and the text of a TXT record.
type hook string

// path keeps a bare name from being looked for on the PATH.
func (h hook) path() string {
	full, _ := filepath.Abs(string(h))
	return full
}

func (h hook) Present(ctx context.Context, c acme.Challenge) error { return h.run(ctx, "present", c) }
func (h hook) CleanUp(ctx context.Context, c acme.Challenge) error {
	return h.run(context.WithoutCancel(ctx), "cleanup", c)
}

func (h hook) run(ctx context.Context, verb string, c acme.Challenge) error {
	ctx, cancel := context.WithTimeout(ctx, hookTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, h.path(), verb, c.DNS01TXTRecordName()+".", c.DNS01KeyAuthorization())
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SANDBAR_") })
	cmd.WaitDelay = time.Second
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %.1000s", h, verb, err, out)
	}
	return nil
}

// bridge returns a zap logger, which certmagic requires, that writes to log. It turns errors into warnings.
func bridge(log *slog.Logger) *zap.Logger {
	encoding := zapcore.EncoderConfig{
		MessageKey:       "message",
		ConsoleSeparator: " ",
		EncodeDuration:   zapcore.StringDurationEncoder,
		EncodeTime:       zapcore.RFC3339TimeEncoder,
	}
	core := func(level slog.Level, takes zap.LevelEnablerFunc) zapcore.Core {
		lines := slog.NewLogLogger(log.With("part", "acme").Handler(), level).Writer()
		return zapcore.NewCore(zapcore.NewConsoleEncoder(encoding), zapcore.AddSync(lines), takes)
	}
	return zap.New(zapcore.NewTee(
		core(slog.LevelInfo, func(l zapcore.Level) bool { return l == zap.InfoLevel }),
		core(slog.LevelWarn, func(l zapcore.Level) bool { return l > zap.InfoLevel }),
	))
}
