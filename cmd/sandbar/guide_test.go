package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A crowd has a user in each region, who writes new files through the nearest node that was ready when last asked, as a
// balancer would have it.
type crowd struct {
	t      *testing.T
	client *http.Client
	token  string

	mu       sync.Mutex
	ready    map[string]bool
	hashes   map[string][32]byte // of the confirmed files, by route
	failures []string
}

func (c *crowd) ask(node, method, route string, body []byte) ([]byte, error) {
	request, _ := http.NewRequest(method, "https://"+addressOf(node)+route, bytes.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+c.token)
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= 300 {
		return nil, fmt.Errorf("%s", answer)
	}
	return answer, err
}

// during returns how many requests succeeded, and those that failed, while something was done.
func (c *crowd) during(do func()) (int, []string) {
	ctx, stop := context.WithCancel(c.t.Context())
	var all sync.WaitGroup
	var served atomic.Int64
	defer all.Wait()
	defer stop()
	c.failures = nil
	for i, home := range regions {
		look := func() {
			_, err := c.ask(home, "GET", "/readyz", nil)
			c.mu.Lock()
			defer c.mu.Unlock()
			c.ready[home] = err == nil
		}
		look()
		all.Go(func() { sandbox.Every(ctx, 200*time.Millisecond, look) })
		all.Go(func() {
			sandbox.Every(ctx, 50*time.Millisecond, func() {
				c.mu.Lock()
				nearest := append(slices.DeleteFunc(slices.Concat(regions[i:], regions[:i]), func(node string) bool {
					return !c.ready[node]
				}), home)[0]
				c.mu.Unlock()
				n := served.Load()
				box := fmt.Sprintf("/v1/sandboxes/%s-%d", home, n%3)
				route := box + "/files?path=" + rand.Text()
				content := bytes.Repeat([]byte(rand.Text()), int(n%7)*3000)
				_, err := c.ask(nearest, "PUT", route, content)
				answer, failure := c.ask(nearest, "POST", box+"/run", []byte(`{"code": "6 * 7"}`))
				c.mu.Lock()
				defer c.mu.Unlock()
				if err == nil {
					c.hashes[route] = sha256.Sum256(content)
				}
				served.Add(1)
				if err != nil || !bytes.Contains(answer, []byte(`"result":42`)) {
					c.failures = append(
						c.failures,
						fmt.Sprintf(
							"%s %s through %s: %v %v %s\n",
							time.Now().Format(time.StampMilli),
							box,
							nearest,
							err,
							failure,
							answer,
						),
					)
				}
			})
		})
	}
	do()
	goal := served.Load() + 6
	rig.Eventually(c.t, "requests", func() bool { return served.Load() > goal })
	stop()
	all.Wait()
	return 2 * int(served.Load()), c.failures
}

func (c *crowd) unharmed(what string, do func()) {
	c.t.Helper()
	began := time.Now()
	served, failures := c.during(do)
	c.t.Logf("%s: %d requests in %.0f s", what, served, time.Since(began).Seconds())
	if len(failures) > 0 || c.t.Failed() {
		c.t.Fatalf("%d failed: %v", len(failures), failures[:min(len(failures), 10)])
	}
}

func (c *crowd) intact(node string, hashes map[string][32]byte) {
	c.t.Helper()
	var all errgroup.Group
	all.SetLimit(32)
	for route, want := range hashes {
		all.Go(func() error {
			if content, err := c.ask(node, "GET", route, nil); err != nil || sha256.Sum256(content) != want {
				return fmt.Errorf("%s has changed (%v)", route, err)
			}
			return nil
		})
	}
	if err := all.Wait(); err != nil || len(hashes) == 0 {
		c.t.Fatal(err, len(hashes))
	}
	c.t.Logf("%d files are intact through %s", len(hashes), node)
}

func TestTheGuideAndTheRunbooks(t *testing.T) {
	rig.OnlyInFullSuite(t, "builds packages, and restarts each machine five times")
	old := packaged(t, "1.0.0", runtime.GOARCH)
	next := packaged(t, "1.0.1", runtime.GOARCH)
	if !asRootAlone(t) {
		return
	}
	u := newUser(t)
	n := newInternet(t, u, 40*time.Millisecond)
	startPebble(t, n.dir+"/shared", addressOf("fra-1"), 24*time.Hour)
	boot := func(nodes ...string) {
		for _, node := range nodes {
			n.boot(
				node,
				"SANDBAR_ACME_DIRECTORY="+pebbleURL,
				"SSL_CERT_FILE=/shared/ca.pem",
				"SANDBAR_SHUTDOWN_DELAY=2s",
			)
		}
	}
	mustRun := func(script, pattern string) {
		t.Helper()
		u.sh(script, 0, pattern)
		if t.Failed() {
			t.FailNow()
		}
	}
	install := example(t, "deploy-install")
	u.env = append(u.env, "SSL_CERT_FILE="+n.dir+"/shared/ca.pem")
	boot(regions...)
	began := time.Now()
	mustRun(
		"cp "+old+"/*.deb sandbar.deb\n"+example(t, "deploy-keys")+install+example(t, "deploy-check"),
		`sin-1 +sin +alive +(voter|leader).* 1\.0\.0\n.*\n42\n$`,
	)
	t.Logf("three regions served after %.0f s", time.Since(began).Seconds())
	u.env = append(u.env, "SANDBAR_URL=https://sandbar.example.com", "SANDBAR_TOKEN_FILE=token")
	mustRun(
		`ssh iad-1 '! command -v go; stat -c %U /proc/$(systemctl show -P MainPID sandbar); `+
			`journalctl -u sandbar -o cat'`,
		`^sandbar\n.*"jail":"namespaces"`,
	)
	mustRun(
		`echo hush | sandbar secret set api --host api.test; until sandbar cluster | grep -E ' (8|9)[0-9]\.[0-9]ms'; `+
			`do sleep 1; done`,
		"",
	)

	roots := x509.NewCertPool()
	trusted, _ := os.ReadFile(n.dir + "/shared/ca.pem")
	token, _ := os.ReadFile(u.home + "/token")
	roots.AppendCertsFromPEM(trusted)
	c := &crowd{t: t, token: strings.TrimSpace(string(token)), ready: map[string]bool{}, hashes: map[string][32]byte{}}
	c.client = &http.Client{
		Timeout:   time.Minute,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "sandbar.example.com"}},
	}
	c.unharmed("upgrade", func() {
		mustRun(
			"cp "+next+"/*.deb sandbar.deb\n"+example(t, "runbook-rolling-upgrade"),
			`(alive[^\n]* 1\.0\.1\n[^\n]*){3}`,
		)
	})
	c.unharmed("rotation", func() {
		mustRun(
			example(t, "runbook-cluster-key")+example(t, "runbook-secrets-key")+
				"cat cluster-key secrets-key | cmp - <(ssh sin-1 'cat /etc/sandbar/*-key'); "+
				"cat *-key *-key.old | sort -u | wc -l",
			"1 secrets are sealed.*\n4\n$",
		)
	})
	saved := maps.Clone(c.hashes)
	c.unharmed("backup", func() {
		mustRun(
			example(t, "runbook-backup")+example(t, "runbook-fsck"),
			"Backed up 10 sandboxes.*is intact.*of 10 sandboxes",
		)
	})

	c.during(func() { n.destroy("sin-1") })
	c.unharmed("without a region", func() { c.intact("fra-1", saved) })
	c.intact("iad-1", c.hashes)
	n.destroy("fra-1")
	mustRun(
		example(t, "runbook-recover-status")+example(t, "runbook-recover-quorum"),
		"voter true.*only voter.*repaired",
	)
	c.intact("iad-1", c.hashes)
	mustRun(`sandbar run new 'require("fs").writeFileSync("f", "")'`, "")

	n.destroy("iad-1")
	boot(regions...)
	mustRun("sandbar keygen >cluster-key\n"+install+"sandbar cluster wait --nodes 3", "")
	u.sh(
		`cp cluster.sandbar damaged; printf x | dd of=damaged bs=1 seek=$(($(stat -c %s damaged) - 3)) conv=notrunc `+
			`status=none; sandbar restore damaged`,
		2,
		"is damaged.*nothing was changed",
	)
	mustRun("sandbar cluster --json", `"sandboxes": 0`)
	mustRun(example(t, "runbook-restore")+"sandbar secret ls", `Restored 10 sandboxes.*of 10 sandboxes.*api\.test`)
	c.intact("sin-1", saved)
	mustRun(example(t, "runbook-protocol-upgrade"), `(alive[^\n]* 1\.0\.1\n[^\n]*){3}`)
	c.intact("fra-1", saved)
	mustRun(
		`ssh sin-1 'cp /usr/share/sandbar/root.conf /etc/systemd/system/sandbar.service.d/; systemctl daemon-reload; systemctl restart sandbar
		until journalctl -o cat _PID=$(systemctl show -P MainPID sandbar) | grep "is ready" || [ $((n += 1)) = 60 ]; do sleep 1; done
		stat -c %U /proc/$(systemctl show -P MainPID sandbar)'`,
		`"jail":"namespaces".*\nroot\n$`,
	)
	mustRun(
		"ssh sin-1 'apt-get remove --yes sandbar && ! systemctl is-active sandbar && ls /var/lib/sandbar/node'",
		"chunks",
	)
}
