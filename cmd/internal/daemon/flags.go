package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandbar-edge/sandbar/cmd/internal/cli"
	"github.com/sandbar-edge/sandbar/cmd/internal/settings"
	"github.com/sandbar-edge/sandbar/node"
)

// nodeFlags are a node's settings. Each flag's help text is also its entry in the reference of settings.
type nodeFlags struct {
	node.Config
	memoryMB            int64
	logLevel, logFormat string
	sources             settings.Sources
}

// add adds the flags that "sandbar dev" and "sandbar node" share.
func (f *nodeFlags) add(flags *pflag.FlagSet, logLevel, logFormat string) {
	f.ReplaceAfter = 5 * time.Minute
	flags.StringVar(&f.Listen, "listen", cli.DefaultListen, "address of the API")
	flags.StringVar(&f.DataDir, "data", "", "directory for the node's data")
	flags.BoolVar(&f.InsecureHTTP, "insecure-http", false, "serve without TLS on a public address, or on all addresses")
	flags.StringSliceVar(
		&f.TrustedProxies,
		"trusted-proxy",
		nil,
		"addresses or ranges of reverse proxies, whose X-Forwarded-For names the client",
	)
	flags.BoolVar(&f.AllowNoJail, "insecure-no-jail", false, "start even if workers cannot be jailed on this host")
	flags.Int64Var(
		&f.memoryMB,
		"memory-limit-mb",
		0,
		"memory above which sandboxes are put to sleep (default 80% of the machine's)",
	)
	flags.Int64Var(
		&f.MinFreeDiskMB,
		"min-free-disk-mb",
		0,
		"free space below which the node takes no new sandboxes (default 5% of the disk, up to 2048)",
	)
	flags.StringVar(&f.VMDriver, "vm-driver", "auto", "what runs Linux: auto, firecracker, qemu, gvisor or none")
	flags.IntVar(&f.WarmVMs, "warm-vms", 2, "guests to keep ready for each template and size in use")
	flags.StringVar(&f.Languages, "languages", "", "YAML file that says how to compile and run more languages")
	flags.StringVar(
		&f.PreviewDomain,
		"preview-domain",
		"localhost",
		"domain whose subdomains lead to this node, for previews of ports",
	)
	flags.StringSliceVar(
		&f.AllowOrigins,
		"allow-origin",
		nil,
		"origins whose pages may use the API and its terminals, such as https://app.example.com",
	)
	flags.StringSliceVar(
		&f.EgressAllowPrivate,
		"egress-allow-private",
		nil,
		"ranges that are not public and that the default namespace's rules may reach, such as 10.1.0.0/16",
	)
	flags.StringSliceVar(&f.EgressResolve, "egress-resolve", nil, "HOST=IP, for the gate to use in place of DNS")
	flags.StringVar(
		&f.EgressCA,
		"egress-ca",
		"",
		"file of certificates, as PEM, to trust in upstreams beside the system's",
	)
	flags.StringVar(&f.EgressProxy, "egress-proxy", "", "HTTP proxy through which sandboxes reach public addresses")
	flags.StringVar(
		&f.IdentityIssuer,
		"identity-issuer",
		"",
		"the URL of the API that sandboxes' identities name (default from --listen)",
	)
	flags.StringVar(&f.OIDCIssuer, "oidc-issuer", "", "URL of the identity provider whose JWTs sign users in")
	flags.StringSliceVar(&f.OIDCAudiences, "oidc-audience", nil, "what a JWT's aud must hold one of")
	flags.Var(
		settings.YAML{Text: &f.OIDCRules},
		"oidc-rules",
		"list that maps a JWT's claims to a namespace, a role and perhaps one sandbox",
	)
	flags.StringVar(
		&f.OTLPEndpoint,
		"otlp-endpoint",
		"",
		"URL of an OpenTelemetry collector that takes traces over HTTP, such as http://localhost:4318",
	)
	flags.Float64Var(
		&f.TraceRatio,
		"trace-ratio",
		0.01,
		"the part of requests to trace, of those whose callers have not decided",
	)
	flags.StringVar(
		&f.Bucket,
		"bucket",
		"",
		"keep new sandboxes' files at https://S3-ENDPOINT/BUCKET/PREFIX, and not on replicas",
	)
	flags.Var(
		settings.Duration{Duration: &f.ReplaceAfter},
		"replace-after",
		"how long a node is down before its files are copied to another",
	)
	flags.StringVar(&f.logLevel, "log-level", logLevel, "debug, info, warn or error")
	flags.StringVar(&f.logFormat, "log-format", logFormat, "json or text")
	settings.Paths(flags, "data", "languages", "egress-ca")
}

// addProduction adds all the flags of "sandbar node".
func (f *nodeFlags) addProduction(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.String(settings.File, "", "YAML file of settings, keyed by these flags' names")
	flags.StringVar(&f.Name, "name", "", "the node's name, which its data directory keeps")
	flags.StringVar(&f.Region, "region", "", "where the node is")
	flags.StringVar(&f.Jurisdiction, "jurisdiction", "", "whose law its disk is under")
	flags.StringVar(&f.PeerListen, "peer-listen", "127.0.0.1:7071", "UDP address for other nodes")
	flags.StringVar(
		&f.Advertise,
		"advertise",
		"",
		"the address or DNS name, with a port, at which other nodes reach that (default --peer-listen)",
	)
	flags.StringSliceVar(
		&f.Join,
		"join",
		nil,
		"peer addresses or DNS names of other nodes, with ports; one that answers is enough",
	)
	flags.BoolVar(
		&f.Bootstrap,
		"bootstrap",
		false,
		"found a cluster if the data directory holds none; for one node only",
	)
	flags.String("token-file", "", "file with the admin token, in place of SANDBAR_TOKEN")
	flags.String("cluster-key-file", "", "file with the cluster key, in place of SANDBAR_CLUSTER_KEY")
	flags.String("secrets-key-file", "", "file with the key that protects secrets, in place of SANDBAR_SECRETS_KEY")
	flags.StringSliceVar(
		&f.TLSCerts,
		"tls-cert",
		nil,
		"files of certificates for the API and previews, as PEM; read again when they change",
	)
	flags.StringSliceVar(&f.TLSKeys, "tls-key", nil, "files of their keys, in the same order")
	flags.StringSliceVar(
		&f.ACMEDomains,
		"acme-domain",
		nil,
		"names to get certificates for, which accepts the authority's terms; a wildcard needs --acme-dns-hook",
	)
	flags.StringVar(&f.ACMEEmail, "acme-email", "", "the address that the authority may write to")
	flags.StringVar(&f.ACMEDirectory, "acme-directory", "", "URL of the ACME authority (default Let's Encrypt)")
	flags.StringVar(
		&f.ACMEDNSHook,
		"acme-dns-hook",
		"",
		"program that sets and removes a TXT record, to prove the names by DNS",
	)
	flags.Var(
		settings.Duration{Duration: &f.ShutdownDelay},
		"shutdown-delay",
		"how long the node serves on after SIGTERM, with /readyz failing, for a load balancer to notice",
	)
	settings.Paths(flags, "token-file", "cluster-key-file", "secrets-key-file", "tls-cert", "tls-key", "acme-dns-hook")
	f.add(flags, "info", "json")
}

// load reads the settings from the environment and the configuration file, and creates the logger.
func (f *nodeFlags) load(flags *pflag.FlagSet) (err error) {
	if f.sources, err = settings.Load(flags); err != nil {
		return err
	}
	for _, list := range []*[]string{&f.Join, &f.TrustedProxies, &f.ACMEDomains} {
		*list = strings.Fields(strings.Join(*list, " "))
	}
	var level slog.Level
	if err := level.UnmarshalText([]byte(f.logLevel)); err != nil {
		return fmt.Errorf("--log-level is %q; use debug, info, warn or error", f.logLevel)
	}
	switch options := (&slog.HandlerOptions{Level: level}); strings.ToLower(f.logFormat) {
	case "json":
		f.Log = slog.New(slog.NewJSONHandler(os.Stderr, options))
	case "text":
		f.Log = slog.New(slog.NewTextHandler(os.Stderr, options))
	default:
		return fmt.Errorf("--log-format is %q; use json or text", f.logFormat)
	}
	f.VMDriver = strings.ToLower(f.VMDriver)
	f.MemoryLimit = f.memoryMB << 20
	if f.memoryMB < 0 {
		return errors.New("--memory-limit-mb cannot be negative")
	}
	return nil
}

// loadProduction calls load, reads the secrets, and fails if a setting that a production node needs is missing.
func (f *nodeFlags) loadProduction(flags *pflag.FlagSet) (err error) {
	if err := cmp.Or(f.load(flags), require(flags, "name", "region", "data")); err != nil {
		return err
	}
	for name, secret := range f.secrets() {
		if *secret, err = settings.Secret(flags, f.sources, name); err != nil {
			return err
		}
	}
	if f.AdminToken == "" {
		return errors.New(
			"set SANDBAR_TOKEN to a long random secret, or name a file that has one with --token-file; " +
				"it is the admin token",
		)
	}
	return nil
}

func (f *nodeFlags) secrets() map[string]*string {
	return map[string]*string{"token": &f.AdminToken, "cluster-key": &f.ClusterKey, "secrets-key": &f.SecretsKey}
}

func require(flags *pflag.FlagSet, names ...string) (missing error) {
	for _, name := range names {
		if flags.Lookup(name).Value.String() == "" {
			missing = errors.Join(
				missing,
				fmt.Errorf(
					"the node needs --%s, or %s, or %[1]s in the file of --config",
					name,
					settings.Variable(name),
				),
			)
		}
	}
	return missing
}
