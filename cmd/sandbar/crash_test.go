package main

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// "make crashes" sets KILLS and SEED. TEST_NODE names another build of sandbar to test.
func TestACrashCorruptsNoDatabaseAndLosesNoAcknowledgedWrite(t *testing.T) {
	seed, _ := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), "1"), 10, 64)
	kills, _ := strconv.Atoi(cmp.Or(os.Getenv("KILLS"), "3"))
	rig.EachDriver(t, func(t *testing.T, driver, _ string) {
		stores := []string{"journal", "wal", "log", "git"}
		if rig.Full() {
			stores = append(stores, "postgres")
		} else if driver == "qemu" && os.Geteuid() == 0 {
			t.Skip("is slow by emulation, and has run under gVisor")
		}
		c := newCrashTest(t, driver, stores)
		random := rand.New(rand.NewPCG(seed, 0))
		faults := []func() string{c.killGuest, c.restartOwner, c.loseOwner}
		for kill := range kills {
			stop := c.write()
			time.Sleep(time.Duration(random.Int64N(int64(2 * time.Second))))
			c.healthy.Store(false)
			fault := faults[kill%len(faults)]()
			stop()
			c.check(fmt.Sprintf("seed %d, kill %d, %s", seed, kill+1, fault))
			t.Logf("kill %d of %d is checked: %s", kill+1, kills, fault)
			must(t, c.cluster.Up(t.Context()))
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A crashTest has a sandbox whose server adds the next number to a store, and acknowledges that through a preview.
type crashTest struct {
	t       *testing.T
	cluster *lab.Cluster
	// entry is the node that requests are sent to, and owner is the node that owns the sandbox.
	entry, owner *lab.Node
	preview      string
	stores       []string
	// acknowledged has the last number that the server acknowledged for each store.
	acknowledged []atomic.Int64
	// server is the ID of the server's process, which must accept every number while it is healthy.
	server  string
	healthy atomic.Bool
}

const crashing = "/v1/sandboxes/crashing"

func newCrashTest(t *testing.T, driver string, stores []string) *crashTest {
	cluster := lab.New(cmp.Or(os.Getenv("TEST_NODE"), bin+"/sandbar"), t.TempDir(), t.Output())
	t.Cleanup(cluster.Kill)
	for _, name := range []string{"a", "b", "c"} {
		address, err := lab.FreeAddress()
		must(t, err)
		cluster.Add(name, "region-"+name, address).Flags = []string{"--vm-driver", driver, "--warm-vms", "0"}
	}
	must(t, lab.Until(t.Context(), 10*time.Minute, func() error { return cluster.Up(t.Context()) }))
	c := &crashTest{
		t:            t,
		cluster:      cluster,
		entry:        cluster.Nodes[0],
		stores:       stores,
		acknowledged: make([]atomic.Int64, len(stores)),
	}
	c.call("PUT", "", map[string]string{"size": "s"}, nil)
	script, err := os.Open("testdata/stores.py")
	must(t, err)
	must(t, c.entry.Write(t.Context(), "crashing", "stores.py", script))
	if stores[len(stores)-1] == "postgres" {
		c.installPostgres()
	}
	c.exec("making the stores", "make")
	var port struct{ URL string }
	c.call("PUT", "/ports/3000", map[string]bool{"public": true}, &port)
	link, err := url.Parse(port.URL)
	must(t, err)
	c.preview = link.Host
	c.check("the start")
	return c
}

func (c *crashTest) call(method, route string, in, out any) {
	c.t.Helper()
	must(c.t, c.entry.JSON(c.t.Context(), method, crashing+route, in, out))
}

var partsOfPostgres = regexp.MustCompile(
	`^\./usr/(lib/postgresql/15/(bin|lib)/[^/]+|share/postgresql/.*|lib/[\w-]+/` +
		`lib(pq|icu|xml2|lzma|lz4|systemd|ldap|lber|sasl|readline|gcrypt|gpg)[^/]*)$`,
)

// installPostgres uploads the parts of Debian's packages that the image lacks.
func (c *crashTest) installPostgres() {
	root, err := os.Open(atTop("bin/postgres.tar"))
	must(c.t, err)
	defer root.Close()
	r, w := io.Pipe()
	go func() {
		in := tar.NewReader(root)
		out := tar.NewWriter(w)
		for header, err := in.Next(); err == nil; header, err = in.Next() {
			if partsOfPostgres.MatchString(header.Name) {
				out.WriteHeader(header)
				io.Copy(out, in)
			}
		}
		w.CloseWithError(out.Close())
	}()
	response, err := c.entry.Send(c.t.Context(), "PUT", lab.FilePath("crashing", "archive", "/opt/postgres"), r)
	must(c.t, err)
	response.Body.Close()
}

func (c *crashTest) command(action string) sandbox.Exec {
	return sandbox.Exec{Argv: append([]string{"python3", "-S", "stores.py", action}, c.stores...), TimeoutMs: 900_000}
}

func (c *crashTest) exec(after, action string) string {
	c.t.Helper()
	// A request to a dying node or guest may fail, so start with a request that can be repeated.
	must(c.t, lab.Until(c.t.Context(), 5*time.Minute, func() error {
		return c.entry.JSON(c.t.Context(), "POST", crashing+"/exec", sandbox.Exec{Command: "true"}, nil)
	}))
	var result sandbox.ExecResult
	c.call("POST", "/exec", c.command(action), &result)
	if result.ExitCode != 0 {
		c.t.Fatalf("after %s: %s %s", after, result.Stderr, result.Reason)
	}
	return result.Stdout
}

// check has each store check itself, and finds the sandbox's owner.
func (c *crashTest) check(after string) {
	c.t.Helper()
	counts := strings.Fields(c.exec(after, "check"))
	for i, store := range c.stores {
		has, _ := strconv.ParseInt(counts[i], 10, 64)
		if acknowledged := c.acknowledged[i].Swap(has); has < acknowledged {
			c.t.Errorf("after %s: %s has %d of %d acknowledged writes", after, store, has, acknowledged)
		}
	}
	var now sandbox.Sandbox
	c.call("GET", "", nil, &now)
	c.t.Logf("after %s: on %s, %v have %v", after, now.Node, c.stores, counts)
	c.owner = c.cluster.Named(now.Node)
	for _, n := range c.cluster.Nodes {
		if n != c.owner {
			c.entry = n
		}
	}
}

// write starts the server and a client for each store, and returns once each has had an acknowledgement.
func (c *crashTest) write() (stop func()) {
	var server sandbox.Process
	c.call("POST", "/processes", c.command("serve"), &server)
	c.call("POST", "/processes/"+server.ID+"/wait", map[string]int{"port": 3000, "timeoutMs": 600_000}, nil)
	c.server = server.ID
	c.healthy.Store(true)
	ctx, cancel := context.WithCancel(c.t.Context())
	var begun, clients sync.WaitGroup
	for i, store := range c.stores {
		begun.Add(1)
		clients.Go(func() {
			c.acknowledged[i].Add(c.add(ctx, store, c.acknowledged[i].Load()+1))
			begun.Done()
			for added := int64(1); added == 1; c.acknowledged[i].Add(added) {
				added = c.add(ctx, store, c.acknowledged[i].Load()+1)
			}
		})
	}
	begun.Wait()
	return func() {
		cancel()
		clients.Wait()
	}
}

// add returns 1 if the server has acknowledged a number, and otherwise 0.
func (c *crashTest) add(ctx context.Context, store string, n int64) int64 {
	request, _ := http.NewRequestWithContext(ctx, "POST", fmt.Sprint(c.entry.URL, "/", store, "/", n), nil)
	request.Host = c.preview
	response, err := http.DefaultClient.Do(request)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode == http.StatusNoContent {
			return 1
		}
		problem, _ := io.ReadAll(response.Body)
		err = fmt.Errorf("%s: %s", response.Status, problem)
	}
	if c.healthy.Load() {
		var log struct{ Stderr string }
		c.entry.JSON(ctx, "GET", crashing+"/processes/"+c.server+"/logs", nil, &log)
		c.t.Errorf("%s did not take %d: %v; the server said: %s", store, n, err, log.Stderr)
	}
	return 0
}

func (c *crashTest) killGuest() string {
	guests := filepath.Join(c.owner.DataDir(), "vms", "guests")
	for _, holder := range holders(guests) {
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(holder))); err == nil {
			syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	rig.Eventually(c.t, "the guest's end", func() bool {
		var now sandbox.Sandbox
		c.call("GET", "", nil, &now)
		return strings.Contains(now.Notice, "VM stopped") && len(holders(guests)) == 0
	})
	return "of the guest"
}

func (c *crashTest) restartOwner() string {
	c.owner.Stop(syscall.SIGKILL)
	must(c.t, c.owner.Start())
	return "of the owner, which started again"
}

func (c *crashTest) loseOwner() string {
	c.owner.Stop(syscall.SIGKILL)
	return "of the owner, which stayed down"
}
