package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A mix is the varied work that runs alongside the history. A job may fail during a fault, and must succeed again
// between faults.
type mix struct {
	*chaos
	site    string
	numbers atomic.Int64

	mu        sync.Mutex
	done      map[string]int
	failed    map[string]error
	broke     map[string][]error // These are the failures that wrap errCode.
	confirmed []string           // These are the lines that commands have appended.
	counted   int64              // This is the last number that Python has written.
}

func newMix(c *chaos) *mix {
	internet := rig.NewInternet(c.t)
	internet.SecureAt(
		netip.MustParseAddrPort("10.0.0.1:443"),
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("X-Key") == "the-secret")
		}),
	)
	for _, n := range c.Nodes {
		n.Flags = []string{
			"--vm-driver",
			"gvisor",
			"--warm-vms",
			"0",
			"--egress-allow-private",
			"10.0.0.1",
			"--egress-resolve",
			"api.test=10.0.0.1",
			"--egress-ca",
			internet.File,
		}
	}
	return &mix{
		chaos:  c,
		site:   "https://api.test/",
		done:   map[string]int{},
		failed: map[string]error{},
		broke:  map[string][]error{},
	}
}

var (
	errWrong = errors.New("a wrong answer")
	// A fault may make the code itself fail: its time may run out during a pause, or its egress gate may close.
	errCode = errors.New("the code failed")
)

func (m *mix) run(ctx context.Context, n *lab.Node, path string, run sandbox.Run, want string) error {
	var result sandbox.Result
	if err := n.JSON(ctx, "POST", path, run, &result); err != nil {
		return err
	}
	if result.Error != nil {
		return fmt.Errorf("%w: %s", errCode, result.Error.Report())
	}
	if string(result.Result) != want {
		return fmt.Errorf("%w: %s", errWrong, result.Result)
	}
	return nil
}

func (m *mix) exec(ctx context.Context, n *lab.Node, box, command, want string) error {
	var result sandbox.ExecResult
	if err := n.JSON(ctx, "POST", lab.SandboxPath(box)+"/exec", sandbox.Exec{Command: command}, &result); err != nil {
		return err
	}
	if result.ExitCode != 0 {
		return fmt.Errorf("%w: %+v", errCode, result)
	}
	if result.Stdout != want {
		return fmt.Errorf("%w: %q", errWrong, result.Stdout)
	}
	return nil
}

func (m *mix) typeInto(ctx context.Context, n *lab.Node, box, keys, want string) error {
	return rig.API{URL: n.URL, Token: n.Token}.Converse(ctx, "S/"+box+"/terminal", keys, want)
}

func (m *mix) jobs() map[string]func(ctx context.Context, n *lab.Node, number int64) error {
	return map[string]func(context.Context, *lab.Node, int64) error{
		"fresh runs": func(ctx context.Context, n *lab.Node, number int64) error {
			return m.run(ctx, n, "/v1/run", sandbox.Run{Code: fmt.Sprint(number)}, fmt.Sprint(number))
		},
		"Python": func(ctx context.Context, n *lab.Node, number int64) error {
			// The file must hold the last confirmed number or a later number. So must the variable, unless the variable
			// was lost.
			code := fmt.Sprintf(`import pathlib; f = pathlib.Path("n"); was = int(f.read_text()) if f.exists() else 0
right = was >= %[1]d and globals().get("n", %[1]d) >= %[1]d; n = max(was, globals().get("n", 0), %[2]d); pathlib.Path("new").write_text(str(n)); pathlib.Path("new").rename(f); right`, m.counted, number)
			err := m.run(ctx, n, lab.SandboxPath("light")+"/run", sandbox.Run{Code: code, Language: "python"}, "true")
			if err == nil {
				m.counted = number
			}
			return err
		},
		"fetches": func(ctx context.Context, n *lab.Node, _ int64) error {
			return m.run(
				ctx,
				n,
				lab.SandboxPath("light")+"/run",
				sandbox.Run{Code: "(await fetch('" + m.site + "')).json()"},
				"true",
			)
		},
		"a guest's requests": func(ctx context.Context, n *lab.Node, _ int64) error {
			return m.exec(ctx, n, "heavy", "curl -fsS "+m.site, "true")
		},
		"appends": func(ctx context.Context, n *lab.Node, number int64) error {
			err := m.exec(ctx, n, "heavy", fmt.Sprintf("echo %d >>log", number), "")
			if err == nil {
				m.confirmed = append(m.confirmed, fmt.Sprint(number))
			}
			return err
		},
		"a shell": func(ctx context.Context, n *lab.Node, number int64) error {
			return m.typeInto(ctx, n, "heavy", fmt.Sprintf("echo $((%d * 2)).\r", number), fmt.Sprint(2*number, "."))
		},
		"a REPL": func(ctx context.Context, n *lab.Node, number int64) error {
			return m.typeInto(ctx, n, "light", fmt.Sprintf("%d + 0.5\r", number), fmt.Sprint(number, ".5"))
		},
		"short lives": func(ctx context.Context, n *lab.Node, number int64) error {
			name := fmt.Sprint("brief-", number)
			defer n.JSON(ctx, "DELETE", lab.SandboxPath(name), nil, nil)
			return cmp.Or(
				n.JSON(ctx, "PUT", lab.SandboxPath(name), map[string]string{"size": "nano"}, nil),
				m.exec(ctx, n, name, "head -c 1M /dev/urandom >f; sha256sum f >sum", ""),
				n.JSON(ctx, "POST", lab.SandboxPath(name)+"/sleep", nil, nil),
				n.JSON(ctx, "POST", lab.SandboxPath(name)+"/snapshots", struct{}{}, nil),
				m.exec(ctx, n, name, "sha256sum -c sum || true", "f: OK\n"),
			)
		},
	}
}

func (m *mix) start() (stop func()) {
	network := map[string]any{
		"rules": []any{map[string]any{"host": "api.test", "headers": map[string]string{"X-Key": "${secret:key}"}}},
	}
	for _, put := range []struct {
		path string
		body map[string]any
	}{
		{"/v1/namespaces/default", map[string]any{"auditRetention": "1m"}},
		{"/v1/secrets/key", map[string]any{"value": "the-secret", "hosts": []string{"api.test"}}},
		{lab.SandboxPath("light"), map[string]any{"tier": "isolate", "network": network}},
		{lab.SandboxPath("heavy"), map[string]any{"size": "nano", "network": network}},
	} {
		m.must(m.Nodes[0].JSON(m.t.Context(), "PUT", put.path, put.body, nil))
	}
	var all sync.WaitGroup
	var stopped atomic.Bool
	for name, job := range m.jobs() {
		all.Go(func() {
			for ; !stopped.Load(); time.Sleep(map[bool]time.Duration{false: 300 * time.Millisecond,
				true: 3 * time.Second}[name == "short lives"]) {
				ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
				err := job(ctx, m.Nodes[rand.IntN(len(m.Nodes))], m.numbers.Add(1))
				cancel()
				if errors.Is(err, errWrong) || errors.Is(err, sandbox.Internal) || errors.Is(err, sandbox.Corrupt) {
					m.t.Errorf("%s: %v", name, err)
				}
				m.mu.Lock()
				m.failed[name] = err
				if err == nil {
					m.done[name]++
				} else if errors.Is(err, errCode) {
					m.broke[name] = append(m.broke[name], err)
				}
				m.mu.Unlock()
			}
		})
	}
	return sync.OnceFunc(func() {
		stopped.Store(true)
		all.Wait()
	})
}

func (m *mix) progress() error {
	m.mu.Lock()
	before := maps.Clone(m.done)
	m.mu.Unlock()
	return lab.Until(m.t.Context(), 3*time.Minute, func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		for name := range m.jobs() {
			if m.done[name] == before[name] {
				return fmt.Errorf("%s no longer succeed: %v", name, m.failed[name])
			}
		}
		return nil
	})
}

// judge checks that the log has every confirmed line, and no line twice.
func (m *mix) judge() {
	text, err := m.Nodes[0].Read(m.t.Context(), "heavy", "log")
	m.must(err)
	times := map[string]int{}
	for line := range strings.FieldsSeq(text) {
		times[line]++
		if times[line] > 1 {
			m.t.Errorf("command %s ran twice", line)
		}
	}
	if lost := slices.DeleteFunc(m.confirmed, func(line string) bool { return times[line] > 0 }); len(lost) > 0 {
		m.t.Errorf("the confirmed writes of commands %v are lost", lost)
	}
	m.t.Log("these succeeded:", m.done)
	for name, failures := range m.broke {
		m.t.Logf("%s failed %d times, last as %.300v", name, len(failures), failures[len(failures)-1])
		if len(failures) > 3+m.done[name]/50 {
			m.t.Errorf("%s failed too often", name)
		}
	}
}
