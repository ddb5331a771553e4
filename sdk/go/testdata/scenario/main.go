// Each SDK has this scenario. TestEachSDK installs the package, and kills the first node at /halfway.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	sandbar "github.com/sandbar-edge/sandbar/sdk/go"
)

var ctx = context.Background()

func must[T any](value T, err error) T {
	ok(err)
	return value
}

func ok(err error) { fails(err, nil) }

func fails(err, want error) {
	if !errors.Is(err, want) {
		panic(fmt.Sprintf("%#v; want %v", err, want))
	}
}

func errorOf[T any](_ T, err error) error { return err }

func same(got any, want string) {
	if text := fmt.Sprint(got); text != want {
		panic(fmt.Sprintf("%q; want %q", text, want))
	}
}

func gives(box *sandbar.Sandbox, code, want string, options ...sandbar.Option) {
	result := must(box.RunCode(ctx, sandbar.Run{Code: code}, options...))
	same([]any{string(result.Result), result.Error}, "["+want+" <nil>]")
}

func control(path string) string {
	return string(must(io.ReadAll(must(http.Get(os.Getenv("CONTROL") + path)).Body)))
}

// piped reads what work writes, and then its error.
func piped(work func(io.Writer) error) *bufio.Reader {
	r, w := io.Pipe()
	go func() { w.CloseWithError(work(w)) }()
	return bufio.NewReader(r)
}

func shows(terminal io.Reader, text string) (seen string) {
	for buffer := make([]byte, 1000); !strings.Contains(seen, text); {
		seen += string(buffer[:must(terminal.Read(buffer))])
	}
	return seen
}

func main() {
	client := must(sandbar.New(sandbar.Config{}))
	const name = "go|Ana-B_c/é?#%"
	box := client.GetSandbox(name, &sandbar.Spec{Region: "b", Size: "nano", Env: map[string]string{"WHO": "ana"}})
	specs(client, box)
	data := files(box)
	commands(box)
	copies(client)
	failover(client, box, data)
}

// The spec comes before whichever request is first, and again after a deletion.
func specs(client *sandbar.Client, box *sandbar.Sandbox) {
	query := sandbar.Bind("db.query", func(_ context.Context, args []json.RawMessage) (any, error) {
		return args[0], nil
	})
	gives(box, "process.env.WHO", `"ana"`)
	ok(client.GetSandbox(box.Name(), nil).Destroy(ctx))
	gives(box, "process.env.WHO", `"ana"`)
	ok(client.GetSandbox(box.Name(), nil).Destroy(ctx))
	gives(box, "await env.db.query(process.env.WHO)", `"ana"`, query)
	gives(client.GetSandbox(box.Name(), &sandbar.Spec{Env: map[string]string{"MORE": "1"}}), "process.env.MORE", `"1"`)
	same(must(box.Update(ctx, sandbar.SpecPatch{Env: map[string]*string{"MORE": nil}})).Spec.Env, "map[WHO:ana]")
	fails(errorOf(client.GetSandbox(box.Name(), &sandbar.Spec{Template: "other"}).Create(ctx)), sandbar.ErrSpecConflict)
	fails(errorOf(client.GetSandbox("go-none", nil).Info(ctx)), sandbar.ErrSandboxNotFound)
	fails(
		errorOf(must(sandbar.New(sandbar.Config{Token: "wrong"})).RunCode(ctx, sandbar.OneShot{}, query)),
		sandbar.ErrUnauthorized,
	)
	for _, name := range []string{"", ".."} {
		fails(errorOf(client.GetSandbox(name, nil).Info(ctx)), sandbar.ErrInvalidRequest)
	}

	same(must(box.RunCode(ctx, sandbar.Run{Code: "null.x"})).Error.Name, "TypeError")
	same(
		string(must(client.RunCode(ctx, sandbar.OneShot{Code: "input.n + 1", Input: map[string]int{"n": 1}})).Result),
		"2",
	)
	gives(
		box,
		"[...await Promise.all([1, 70000].map(async (n) => (await env.db.query('é'.repeat(n))).length)), "+
			"await env.db.query().catch((e) => /panicked/.test(e))]",
		"[1,70000,true]",
		query,
	)

	visit := `await fetch("` + os.Getenv("SITE") + `").then((r) => r.text(), () => "denied")`
	gives(box, visit, `"denied"`)
	must(client.SetSecret(ctx, "go", sandbar.SecretRequest{Value: "s3cret-value", Hosts: []string{"site.test"}}))
	must(
		box.SetNetwork(
			ctx,
			sandbar.Network{
				Rules: []sandbar.Rule{
					{Host: "site.test", Cleartext: true, Headers: map[string]string{"Key": "${secret:go}"}},
				},
			},
		),
	)
	gives(box, visit, `"welcome"`)
	stale := client.GetSandbox(box.Name(), &sandbar.Spec{Network: &sandbar.Network{Preset: "open"}})
	same(must(stale.Create(ctx)).Spec.Network.Preset, "locked")
}

func files(box *sandbar.Sandbox) []byte {
	data := make([]byte, 24<<20)
	rand.Read(data)
	ok(box.Upload(ctx, "d/large", io.MultiReader(bytes.NewReader(data)), 0))
	ok(box.Upload(ctx, "d/a b+&.sh", strings.NewReader("\ufeffé\r\n"), 0o750))
	fails(box.Upload(ctx, "d/large", piped(func(w io.Writer) error {
		w.Write([]byte("part"))
		return os.ErrClosed
	}), 0), os.ErrClosed)
	same(string(must(box.ReadFile(ctx, "d/a b+&.sh"))), "\ufeffé\r\n")
	ok(box.Mkdir(ctx, "d/e/f"))
	ok(box.Rename(ctx, "d/a b+&.sh", "d/moved"))
	same(must(box.ListFiles(ctx, "d"))[2].Name, "moved")
	same(must(box.Stat(ctx, "d/moved")).Mode, fmt.Sprint(0o750))
	ok(box.Remove(ctx, "d/e", true))
	fails(errorOf(box.ReadFile(ctx, "d/e")), sandbar.ErrFileNotFound)
	return data
}

func commands(box *sandbar.Sandbox) {
	done := must(
		box.Exec(
			ctx,
			sandbar.Exec{
				Argv:        []string{"sh", "-c", `cat; echo "$1 $WHO" >&2; exit 3`, "sh", "$HOME"},
				StdinBase64: []byte{255, 0},
			},
		),
	)
	same([]any{done.Stdout, done.Stderr, done.ExitCode}, "[\xff\x00 $HOME ana\n 3]")
	short, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	fails(errorOf(box.Exec(short, sandbar.Exec{Command: "exec sleep 777"})), context.DeadlineExceeded)
	same(
		must(box.Exec(ctx, sandbar.Exec{Command: "while pgrep -f 'sleep 77[7]'; do sleep 0.1; done",
			TimeoutMs: 60_000})).ExitCode,
		"0",
	)
	must(
		box.Exec(
			ctx,
			sandbar.Exec{
				Command: "git init -qb trunk /tmp/lib.git && cd /tmp/lib.git && echo hi >f && git add f && git -c " +
					"user.name=u -c user.email=u@example.com commit -qm f",
			},
		),
	)
	same(must(box.GitCheckout(ctx, sandbar.Checkout{URL: "file:///tmp/lib.git", Branch: "trunk", Depth: 1})), "lib")
	fails(
		errorOf(box.GitCheckout(ctx, sandbar.Checkout{URL: "--upload-pack=touch", Dir: "x"})),
		sandbar.ErrCommandFailed,
	)

	server := must(
		box.StartProcess(
			ctx,
			sandbar.ProcessRequest{Command: "echo 'port (8000)'; exec python3 -m http.server 8000 -d lib"},
		),
	)
	same(must(server.WaitForLog(ctx, regexp.MustCompile(`\(\d+\)`))), "port (8000)")
	ok(server.WaitForPort(ctx, 8000))
	same(control("/visit?url="+url.QueryEscape(must(box.ExposePort(ctx, 8000, true)).URL+"f")), "hi\n")
	ok(server.Kill(ctx, "SIGTERM"))
	same(must(server.WaitForExit(ctx)).Signal, "SIGTERM")
	fails(server.WaitForPort(ctx, 8001), sandbar.ErrProcessExited)
}

func copies(client *sandbar.Client) {
	var fork *sandbar.Sandbox
	labels := map[string]string{"scratch": "go"}
	fails(client.WithSandbox(ctx, sandbar.Spec{Region: "b", Labels: labels}, func(scratch *sandbar.Sandbox) error {
		ok(scratch.WriteFile(ctx, "f", []byte("before")))
		snapshot := must(scratch.Snapshot(ctx, "one"))
		fork = must(scratch.Fork(ctx, "go-fork"))
		ok(scratch.WriteFile(ctx, "f", []byte("after")))
		must(scratch.Restore(ctx, snapshot.ID))
		same(string(must(scratch.ReadFile(ctx, "f")))+string(must(fork.ReadFile(ctx, "f"))), "beforebefore")
		return os.ErrClosed
	}), os.ErrClosed)
	var left []string
	for info, err := range client.ListSandboxes(ctx, labels) {
		left = append(left, must(info, err).Name)
	}
	same(left, "[go-fork]")
	ok(fork.Destroy(ctx))
	fails(errorOf(fork.RunCode(ctx, sandbar.Run{})), sandbar.ErrSandboxNotFound)
}

func failover(client *sandbar.Client, box *sandbar.Sandbox, data []byte) {
	// All of these go through the first node, which also owns doomed.
	doomed := client.GetSandbox("go-doomed", &sandbar.Spec{Region: "a"})
	gives(doomed, "var lost = 1; require('fs').writeFileSync('kept', 'yes')", "null")
	cat := must(box.StartProcess(ctx, sandbar.ProcessRequest{Command: "cat"}))
	log := piped(func(w io.Writer) error { return cat.StreamLogs(ctx, 0, w, w) })
	ok(cat.Write(ctx, []byte("one\n"), false))
	same(must(log.ReadString('\n')), "one\n")
	next, stop := iter.Pull2(must(box.Watch(ctx, "")))
	defer stop()
	await := func(want sandbar.Change) {
		for change, err, _ := next(); must(change, err) != want; {
			change, err, _ = next()
		}
	}
	terminal := must(box.Terminal(ctx, "", sandbar.TerminalRequest{Cols: 91, Rows: 17}))
	must(io.WriteString(terminal, "stty size; read -r; echo gap$((1 + 1))\r"))
	shows(terminal, "17 91")
	once := func(box *sandbar.Sandbox, file, key string) *bufio.Reader {
		command := sandbar.Exec{
			Command: fmt.Sprintf(
				"echo x >>/tmp/%s; echo begun; until test -e go; do sleep 0.1; done; cat /tmp/%[1]s",
				file,
			),
		}
		out := piped(func(w io.Writer) error {
			return errorOf(box.Exec(ctx, command, sandbar.Stdout(w), sandbar.IdempotencyKey(key)))
		})
		same(must(out.ReadString('\n')), "begun\n")
		return out
	}
	alone := must(
		sandbar.New(
			sandbar.Config{URLs: strings.Split(os.Getenv("SANDBAR_URL"), ",")[:1], RetryFor: 100 * time.Millisecond},
		),
	)
	keyed := once(box, "keyed", "k")
	bare := once(box, "bare", "")
	stranded := once(alone.GetSandbox(box.Name(), nil), "stranded", "s")
	download := piped(func(w io.Writer) error { return box.Download(ctx, "d/large", w) })
	must(download.Peek(1))

	control("/halfway")

	fails(errorOf(bare.ReadByte()), sandbar.ErrOutcomeUnknown)
	fails(errorOf(stranded.ReadByte()), sandbar.ErrOutcomeUnknown)
	gives(doomed, "typeof lost + require('fs').readFileSync('kept')", `"undefinedyes"`)
	ok(cat.Write(ctx, []byte("two\n"), true))
	await(sandbar.Change{Type: "overflow"})
	ok(box.WriteFile(ctx, "go", nil))
	await(sandbar.Change{Type: "create", Path: "/workspace/go"})
	same(string(must(io.ReadAll(log)))+string(must(io.ReadAll(keyed))), "two\nx\n")
	same(must(box.Exec(ctx, sandbar.Exec{Command: "cat /tmp/bare"})).Stdout, "x\n")
	same(bytes.Equal(must(io.ReadAll(download)), data), "true")
	other := must(box.Terminal(ctx, "", sandbar.TerminalRequest{}))
	must(io.WriteString(other, "\r"))
	other.Close()
	same(strings.Contains(shows(terminal, "gap2"), "17 91"), "false")
	must(io.WriteString(terminal, "exit 5\r"))
	must(io.ReadAll(terminal))
	same(terminal.ExitCode(), "5")
	must(box.Restart(ctx, false))
	fails(errorOf(cat.Info(ctx)), sandbar.ErrNotFound)
	fails(errorOf(alone.RunCode(ctx, sandbar.OneShot{})), sandbar.ErrUnavailable)
	ok(box.Destroy(ctx))
}
