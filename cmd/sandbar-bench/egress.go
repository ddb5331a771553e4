package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
)

const (
	benchToken = "bench-4f1c9a7e2b6d08c3"
	// Each round sends its requests one after another, on a connection that stays open.
	egressRounds, egressRequests = 10, 400
)

//go:embed egress/*.js
var scripts embed.FS

// An upstream is the server that sandboxes call. It answers only the requests that carry the token.
type upstream struct {
	port   int
	caFile string
	direct *http.Client
}

func startUpstream(ctx context.Context, dir string) (*upstream, error) {
	authority, err := keys.New().Authority("bench")
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	block := make([]byte, 1<<20)
	server := &http.Server{
		TLSConfig: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return authority.Leaf(hello.ServerName)
		}},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer "+benchToken {
				w.WriteHeader(http.StatusUnauthorized)
			} else if r.URL.Path == "/small" {
				io.WriteString(w, "ok")
			} else {
				for range 1024 {
					w.Write(block)
				}
			}
		}),
	}
	go server.ServeTLS(listener, "", "")
	context.AfterFunc(ctx, func() { server.Close() })
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.PEM)
	u := &upstream{
		listener.Addr().(*net.TCPAddr).Port,
		filepath.Join(dir, "ca.pem"),
		&http.Client{
			Transport: &http.Transport{
				TLSClientConfig:   &tls.Config{RootCAs: roots, ServerName: "api.test"},
				ForceAttemptHTTP2: true,
			},
		},
	}
	return u, os.WriteFile(u.caFile, authority.PEM, 0o644)
}

func egressCommand() *cobra.Command {
	return &cobra.Command{
		Use: "egress [DRIVER...]",
		Short: "Time requests through the gate, with a secret added, and download 1 GiB; " +
			"from an isolate, and from each driver's guest",
		RunE: func(cmd *cobra.Command, drivers []string) error {
			dir, err := os.MkdirTemp("", "sandbar-bench-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			ctx, stop := context.WithCancel(cmd.Context())
			defer stop()
			u, err := startUpstream(ctx, dir)
			for _, driver := range append([]string{"none"}, drivers...) {
				if err == nil {
					err = u.measure(ctx, driver)
				}
			}
			return err
		},
	}
}

func (u *upstream) measure(ctx context.Context, driver string) error {
	s, err := startSandbar(
		ctx,
		"--vm-driver",
		driver,
		"--warm-vms",
		"0",
		"--egress-allow-private",
		"127.0.0.1",
		"--egress-ca",
		u.caFile,
		"--egress-resolve",
		"api.test=127.0.0.1",
	)
	if err != nil {
		return err
	}
	defer s.stop()
	network := &sandbox.Network{
		Rules: []sandbox.Rule{{Host: "api.test", Headers: map[string]string{"Authorization": "Bearer ${secret:api}"}}},
	}
	err = errors.Join(
		s.JSON(ctx, "PUT", "/v1/secrets/api", map[string]any{"value": benchToken, "hosts": []string{"api.test"}}, nil),
		s.JSON(ctx, "PUT", lab.SandboxPath("bench"), sandbox.Spec{Size: "nano", Network: network, Env: u.env()}, nil),
	)
	if err != nil {
		return err
	}
	if driver == "none" {
		return u.fromIsolate(ctx, s)
	}
	return u.fromGuest(ctx, s, driver)
}

func (u *upstream) directly() (t timings, err error) {
	request, _ := http.NewRequest("GET", fmt.Sprintf("https://127.0.0.1:%d/small", u.port), nil)
	request.Header.Set("Authorization", "Bearer "+benchToken)
	for i := 0; i < egressRequests && err == nil; i++ {
		err = t.measure(func() error {
			response, err := u.direct.Do(request)
			if err == nil {
				_, err = io.Copy(io.Discard, response.Body)
			}
			return err
		})
	}
	return t, err
}

// alternate takes turns between several ways of making requests, and returns the median time of each way.
func alternate(ways ...func() (timings, error)) ([]float64, error) {
	all := make([]timings, len(ways))
	medians := make([]float64, len(ways))
	for round := range egressRounds + 1 {
		for i, way := range ways {
			t, err := way()
			if err != nil {
				return nil, err
			}
			if round > 0 { // The first round only warms up.
				all[i] = slices.Concat(all[i], t)
				medians[i] = all[i].quantile(0.5)
			}
		}
	}
	return medians, nil
}

func script(name string) sandbox.Run {
	code, _ := scripts.ReadFile("egress/" + name)
	return sandbox.Run{Code: string(code), TimeoutMs: 600_000}
}

func valueOf(result sandbox.Result, into any) error {
	if result.Error != nil {
		return errors.New(result.Error.Message)
	}
	return json.Unmarshal(result.Result, into)
}

func (u *upstream) env() map[string]string {
	return map[string]string{"PORT": fmt.Sprint(u.port), "COUNT": fmt.Sprint(egressRequests)}
}

// report prints three medians: of a Go client, of a tier without the gate, and of that tier with the gate.
func report(tier string, medians []float64) {
	fmt.Printf(
		"%s: median %.2f ms through the gate with a secret added, and %.2f ms without the gate: %+.2f ms, "+
			"ratio %.2f; a Go client on the host takes %.2f ms\n",
		tier,
		medians[2],
		medians[1],
		medians[2]-medians[1],
		medians[2]/medians[1],
		medians[0],
	)
}

func (u *upstream) fromIsolate(ctx context.Context, s *server) error {
	pool, err := isolates.Start(isolates.Config{Log: slog.Default()})
	if err != nil {
		return err
	}
	defer pool.Close()
	bare, err := pool.Isolate(ctx, isolates.Tenant{Namespace: "bench"})
	if err != nil {
		return err
	}
	defer bare.Close()
	job := isolates.Job{Run: script("small.js"), Fetch: func(r *http.Request) (*http.Response, error) {
		r.URL.Host = fmt.Sprint("127.0.0.1:", u.port)
		r.Header.Set("Authorization", "Bearer "+benchToken)
		return u.direct.Transport.RoundTrip(r)
	}}
	job.Run.Env = u.env()
	gated := func(name string, into any) error {
		var result sandbox.Result
		err := s.JSON(ctx, "POST", lab.SandboxPath("bench")+"/run", script(name), &result)
		return cmp.Or(err, valueOf(result, into))
	}
	medians, err := alternate(u.directly, func() (t timings, _ error) {
		result, err := bare.Run(ctx, job)
		return t, cmp.Or(err, valueOf(result, &t))
	}, func() (t timings, _ error) { return t, gated("small.js", &t) })
	if err != nil {
		return err
	}
	report("Isolate", medians)
	return download(s, func() (size int64, _ error) { return size, gated("large.js", &size) })
}

func (u *upstream) fromGuest(ctx context.Context, s *server, driver string) error {
	authority, _ := os.ReadFile(u.caFile) // If the file is missing, curl reports that.
	bare, stop, err := bareMachine(ctx, driver, noGate{authority})
	if err != nil {
		return err
	}
	defer stop()
	type executor func(sandbox.Exec) (sandbox.ExecResult, error)
	gated := func(e sandbox.Exec) (result sandbox.ExecResult, _ error) {
		return result, s.JSON(ctx, "POST", lab.SandboxPath("bench")+"/exec", e, &result)
	}
	ungated := func(e sandbox.Exec) (sandbox.ExecResult, error) {
		var printed sandbox.Capture
		result, err := bare.Exec(ctx, e, func(output sandbox.Output) error {
			printed.Add(output)
			return nil
		})
		result.Stdout, result.Stderr = printed.Stdout.String(), printed.Stderr.String()
		return result, err
	}
	sh := func(exec executor, line string, into any) error {
		result, err := exec(sandbox.Exec{Command: line, Env: u.env(), TimeoutMs: 3_600_000})
		if err == nil && result.ExitCode != 0 {
			err = errors.New(result.Stderr)
		}
		return cmp.Or(err, json.Unmarshal([]byte(result.Stdout), into))
	}
	curl := func(exec executor, flags string) func() (timings, error) {
		return func() (t timings, _ error) {
			err := sh(
				exec,
				`echo -n '['; curl -fsS --http1.1 `+flags+
					` -o /dev/null -w '%{time_total}e3,' "https://api.test:$PORT/small?[1-$COUNT]" && echo '0]'`,
				&t,
			)
			return t[:max(len(t)-1, 0)], err
		}
	}
	medians, err := alternate(u.directly, curl(ungated, "--oauth2-bearer "+benchToken), curl(gated, ""))
	if err != nil {
		return err
	}
	report(driver, medians)
	return download(s, func() (size int64, _ error) {
		return size, sh(gated, `curl -fsS -o /dev/null -w '%{size_download}' https://api.test:$PORT/large`, &size)
	})
}

// download calls get, and meanwhile samples the memory of the node and its workers.
func download(s *server, get func() (int64, error)) error {
	own := slices.DeleteFunc(s.processes(), func(p procfs.Proc) bool {
		line, _ := p.CmdLine()
		return p.PID != s.cmd.Process.Pid && (len(line) == 0 || line[0] != "sandbar-worker")
	})
	var samples timings
	sample := func() {
		total := uint64(0)
		for _, p := range own {
			status, _ := p.NewStatus()
			total += status.RssAnon
		}
		samples = append(samples, float64(total>>20))
	}
	sample()
	ctx, stop := context.WithCancel(context.Background())
	sampled := make(chan struct{})
	go func() {
		defer close(sampled)
		sandbox.Every(ctx, 50*time.Millisecond, sample)
	}()
	started := time.Now()
	size, err := get()
	stop()
	<-sampled
	if err != nil || size != 1<<30 {
		return errors.Join(fmt.Errorf("%d bytes came", size), err)
	}
	fmt.Printf(
		"  1 GiB, masked, at %.0f MiB/s; peak memory %+.0f MiB in its first half, and %+.0f MiB in its second\n",
		1024/time.Since(started).Seconds(),
		slices.Max(samples[:len(samples)/2+1])-samples[0],
		slices.Max(samples[len(samples)/2:])-samples[0],
	)
	return nil
}
