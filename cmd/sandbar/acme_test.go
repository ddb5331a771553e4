package main

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

// background runs a program until the test ends, or until the returned server is stopped.
func background(t *testing.T, cmd *exec.Cmd) (s *server) {
	s = &server{cmd: cmd}
	cmd.Stdout = s
	cmd.Stderr = s
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		s.stop(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("%.100s:\n%s", cmd, s.output()[max(len(s.output())-4000, 0):])
		}
	})
	return s
}

func (s *server) says(t *testing.T, text string) *server {
	t.Helper()
	rig.Eventually(t, text, func() bool { return strings.Contains(s.output(), text) })
	return s
}

// certify writes a certificate and key for host as NAME.crt and NAME.key, and their authority as ca.pem.
func certify(dir, name string, authority *keys.Authority, host string) {
	cert, _ := authority.Leaf(host)
	key, _ := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	os.MkdirAll(dir, 0o755)
	os.WriteFile(
		dir+"/"+name+".crt",
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}),
		0o644,
	)
	os.WriteFile(dir+"/"+name+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o644)
	os.WriteFile(dir+"/ca.pem", authority.PEM, 0o644)
}

const pebbleURL = "https://acme.test:14000/dir"

// startPebble starts Let's Encrypt's test authority, for a test that has a network of its own. The authority resolves
// every name to the address everyName. Afterwards, dir/ca.pem has every certificate that a node or a client must trust.
func startPebble(t *testing.T, dir, everyName string, lifetime time.Duration) *server {
	authority, _ := keys.New().Authority("test")
	certify(dir, "pebble", authority, "acme.test")
	os.WriteFile(
		dir+"/pebble.json",
		fmt.Appendf(
			nil,
			`{"pebble": {"listenAddress": ":14000", "managementListenAddress": "127.0.0.1:15000", "certificate": "pebble.crt", "privateKey": "pebble.key",
		"httpPort": 80, "tlsPort": 443, "certificateValidityPeriod": %d}}`,
			int(lifetime.Seconds()),
		),
		0o644,
	)
	background(t, exec.Command(rig.Debian(t, "usr/bin/pebble-challtestsrv"), "-defaultIPv4", everyName, "-defaultIPv6",
		"", "-dns01", "127.0.0.1:8053", "-management", "127.0.0.1:8055", "-http01", "", "-https01", "",
		"-tlsalpn01", "")).says(t, "Starting management server")
	cmd := exec.Command(rig.Debian(t, "usr/bin/pebble"), "-config", "pebble.json", "-dnsserver", "127.0.0.1:8053")
	cmd.Dir = dir
	cmd.Env = []string{"PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0", "PEBBLE_AUTHZREUSE=0"}
	pebble := background(t, cmd).says(t, "ACME directory available")
	shell(
		t,
		"curl --silent --show-error --retry 20 --retry-connrefused --noproxy '*' --insecure "+
			"https://127.0.0.1:15000/roots/0 >>"+dir+"/ca.pem",
	)
	return pebble
}

// ownHosts adds lines to /etc/hosts, for a test that has a mount namespace of its own.
func ownHosts(t *testing.T, lines string) {
	file := filepath.Join(t.TempDir(), "hosts")
	os.WriteFile(file, []byte("127.0.0.1 localhost\n"+lines), 0o644)
	shell(t, "ip link set lo up; mount --bind "+file+" /etc/hosts")
}

// at returns a curl command that reaches host at the node whose address ends in the given number.
func at(number int, host string) string {
	return fmt.Sprintf("curl --silent --show-error --connect-to ::127.0.0.%d https://%s", number, host)
}

func (u *user) soon(script string) {
	u.t.Helper()
	rig.Eventually(u.t, script, func() bool { return u.shell(script).Run() == nil })
}

func TestNodesShareOneCertificateFromACMEAndKeepItWithoutAQuorum(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t) {
		return
	}
	ownHosts(t, "127.0.0.1 acme.test\n")
	u := newUser(t)
	pebble := startPebble(t, u.home, "127.0.0.3", time.Hour) // so the authority calls only the node that may not ask it
	os.WriteFile(u.home+"/proxy.conf", []byte("Port 3128\nListen 127.0.0.1\nLogLevel Connect\n"), 0o644)
	proxy := background(t, u.shell("exec "+rig.Debian(t, "usr/bin/tinyproxy")+" -d -c proxy.conf")).
		says(t, "Reloading config file finished")
	u.env = append(
		u.env,
		"SANDBAR_TOKEN=t",
		"SANDBAR_CLUSTER_KEY="+mesh.NewKey().Text(),
		"SSL_CERT_FILE="+u.home+"/ca.pem",
		"CURL_CA_BUNDLE="+u.home+"/ca.pem",
		"SANDBAR_ACME_DIRECTORY="+pebbleURL,
	)
	node := func(number int, more string) *server {
		return background(
			t,
			u.shell(
				fmt.Sprintf(
					"HTTPS_PROXY=http://127.0.0.1:3128 exec sandbar node --name n%d --region r --data n%[1]d "+
						"--listen 127.0.0.%[1]d:443 --peer-listen 127.0.0.%[1]d:7071 --vm-driver none "+
						"--acme-domain API.test --acme-email a@example.com %s",
					number,
					more,
				),
			),
		)
	}
	// The founder has no way out to the authority until the other answers for the name.
	proxy.cmd.Process.Signal(syscall.SIGSTOP)
	first := node(2, "--bootstrap").says(t, "lock acquired")
	second := node(3, "--join 127.0.0.2:7071").says(t, "the node is ready")
	proxy.cmd.Process.Signal(syscall.SIGCONT)
	for number := range 2 {
		u.soon(at(2+number, "api.test/readyz") + " --fail")
	}
	second.says(t, `\"distributed\": true`)
	proxy.says(t, "CONNECT acme.test:14000")
	if issued := strings.Count(pebble.output(), "Issued certificate"); issued != 1 {
		t.Errorf("%d certificates were issued", issued)
	}
	u.sh(at(3, "api.test/.well-known/openid-configuration"), 0, `"issuer":"https://api.test"`)
	first.stop(syscall.SIGKILL)
	second.stop(syscall.SIGKILL)
	node(3, "--join 127.0.0.2:7071")
	u.soon(at(3, "api.test/healthz") + " --fail")
}

func TestAWildcardIsProvedByDNSAndRenewed(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t) {
		return
	}
	ownHosts(t, "127.0.0.1 acme.test\n")
	u := newUser(t)
	pebble := startPebble(t, u.home, "127.0.0.9", 3*time.Second)
	os.WriteFile(u.home+"/hook", []byte(`#!/bin/sh
echo "$1 $2 $SANDBAR_TOKEN" >>hooked
curl --silent --fail --data "{\"host\": \"$2\", \"value\": \"$3\"}" 127.0.0.1:8055/$([ "$1" = present ] && echo set || echo clear)-txt`), 0o755)
	const node = "SANDBAR_TOKEN=t SSL_CERT_FILE=ca.pem exec sandbar node --name n --region r --data d --bootstrap " +
		"--listen 127.0.0.2:443 --vm-driver none --preview-domain previews.test " +
		"--acme-domain '*.previews.test' --acme-dns-hook ./hook --acme-directory " + pebbleURL
	for issued := 1; issued <= 2; issued++ { // The second start finds that the first certificate has expired.
		s := background(t, u.shell(node))
		u.soon(at(2, "80-abc.previews.test") + " --insecure --verbose 2>&1 | tee answer | grep -q not_found")
		u.sh("cat answer", 0, "issuer: CN=Pebble")
		rig.Eventually(t, "the certificate", func() bool {
			return strings.Count(pebble.output(), "Issued certificate") == issued
		})
		s.says(t, "releasing lock")
		if issued == 1 {
			s.stop(syscall.SIGTERM)
			time.Sleep(3 * time.Second)
		}
	}
	// Even when it is told never to, Pebble now and then takes the first proof for the second.
	proofs := strings.Count(pebble.output(), "set VALID by completed challenge")
	u.sh(
		"cat hooked",
		0,
		fmt.Sprintf(
			`^(present _acme-challenge.previews.test. \ncleanup _acme-challenge.previews.test. \n){%d}$`,
			proofs,
		),
	)
	if rig.Full() { // A running node checks its certificates only twice a minute.
		time.Sleep(3 * time.Second)
		u.soon(at(2, "80-abc.previews.test") + " --cacert ca.pem")
	}
}

func TestStreamsUploadsAndTerminalsPassThroughNginx(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t) {
		return
	}
	ownHosts(t, "127.0.0.1 sandbar.example.com\n")
	u := newUser(t)
	authority, _ := keys.New().Authority("test")
	certify(u.home, "tls", authority, "sandbar.example.com")
	ours, _ := os.ReadFile("../../deploy/nginx.conf")
	os.WriteFile(
		u.home+"/nginx.conf",
		[]byte(
			"daemon off; master_process off; user root root; pid pid; events {} http { access_log off; "+
				"client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; "+
				"scgi_temp_path t;\n"+
				strings.ReplaceAll(
					string(ours),
					"/etc/sandbar",
					u.home,
				)+"}",
		),
		0o644,
	)
	s := u.serve(
		u.shell("exec sandbar dev --vm-driver none --trusted-proxy 127.0.0.1 --preview-domain previews.example.net"),
	)
	background(t, u.shell("exec "+rig.Debian(t, "usr/sbin/nginx")+" -e stderr -p . -c nginx.conf"))
	u.env = append(
		u.env,
		"SANDBAR_URL=https://sandbar.example.com",
		"SANDBAR_TOKEN="+s.Token,
		"SSL_CERT_FILE=ca.pem",
		"CURL_CA_BUNDLE=ca.pem",
	)
	u.soon("sandbar ls")
	u.sh(`head -c 5000000 /dev/urandom >f; sandbar cp f 'auth0|5f/7:'; sandbar cp 'auth0|5f/7:f' - | cmp - f`, 0, "^$")
	u.sh(
		`{ sandbar run a 'console.log("early"); await new Promise(r => setTimeout(r, `+
			`1e6))' --timeout 10m & echo $! >pid; } | { read -r line; echo $line; kill $(cat pid); }`,
		0,
		"early",
	)
	u.sh(
		`{ printf '6 * 7\r'; until grep -q 42 screen; do sleep 0.05; done; printf '\035'; `+
			`} | sandbar attach a repl --shell js >screen`,
		0,
		"Detached",
	)
	u.sh(
		`curl -s --interface 127.0.0.77 -X PUT -H "Authorization: Bearer $SANDBAR_TOKEN" -H 'X-Forwarded-For: `+
			`192.0.2.1' $SANDBAR_URL/v1/sandboxes/b; sandbar audit b --json`,
		0,
		`"client":"127.0.0.77"`,
	)
	u.sh(`curl -s -H 'Host: 80-abc.previews.example.net' $SANDBAR_URL/healthz`, 0, "preview")
}
