package service

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const (
	// builtImage is outside the workspace, so that it is never replicated.
	builtImage = "/var/tmp/image"
	// buildBundle is where a Dockerfile's commands find the certificates that the sandbox trusts. They
	// see its /dev, so that leaves no mount point in the image.
	buildBundle = "/dev/sandbar-certificates.crt"
)

// withTrust names buildBundle at the start of each stage, in arguments, which stay out of the image. It
// also makes the text what the builder reads: without a BOM, and with plain line ends.
func withTrust(dockerfile string) string {
	var out strings.Builder
	continues, isFrom := false, false
	for line := range strings.Lines(strings.TrimPrefix(dockerfile, "\ufeff")) {
		words := strings.Fields(line)
		if out.WriteString(strings.TrimRight(line, "\r\n") + "\n"); len(words) == 0 || words[0][0] == '#' {
			continue
		} else if !continues {
			isFrom = strings.EqualFold(words[0], "FROM")
		}
		if continues = strings.HasSuffix(words[len(words)-1], `\`); isFrom && !continues {
			for _, name := range []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"} {
				out.WriteString("ARG " + name + "=" + buildBundle + "\n")
			}
		}
	}
	return out.String()
}

//go:embed dockerfile.sh
var dockerfileScript string

// buildDockerfile leaves an OCI layout in a new sandbox.
func (b *build) buildDockerfile(ctx context.Context, name string, network *sandbox.Network) error {
	if err := b.create(ctx, name, sandbox.Spec{Tier: "vm", Template: "base", Size: cmp.Or(b.BuilderSize, "m"), Network: network}); err != nil {
		return err
	}
	write := func(kind op.Kind, path string, content io.Reader) error {
		return b.Do(ctx, b.caller, op.Request{Kind: kind, Key: sandbox.Key{Name: name}, Path: path, Existing: true}, content, func(op.Event) error { return nil })
	}
	registries := `unqualified-search-registries = ["docker.io"]` + "\n"
	for _, r := range b.Registries {
		if r.PlainHTTP {
			registries += fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", r.Host)
		}
	}
	if err := cmp.Or(write(op.WriteFile, "Dockerfile", strings.NewReader(withTrust(b.Dockerfile))), write(op.WriteFile, "registries.conf", strings.NewReader(registries)), write(op.Mkdir, "context", nil)); err != nil {
		return err
	}
	if b.Sandbox != "" {
		r, w := io.Pipe()
		defer r.Close()
		exported := make(chan error, 1)
		go func() {
			err := b.Do(ctx, b.caller, op.Request{Kind: op.Export, Key: sandbox.Key{Name: b.Sandbox}, Path: cmp.Or(b.Context, sandbox.Root)}, nil, func(e op.Event) error {
				_, err := w.Write(e.Data)
				return err
			})
			exported <- err
			w.CloseWithError(err)
		}()
		if err := write(op.Import, "context", r); err != nil && len(exported) > 0 {
			return cmp.Or(<-exported, err)
		} else if err != nil {
			return err
		}
	}
	argv := []string{"sh", "-c", dockerfileScript, "build", builtImage, buildBundle, "--target=" + b.Target}
	for _, arg := range slices.Sorted(maps.Keys(b.Args)) {
		argv = append(argv, "--build-arg="+arg+"="+b.Args[arg])
	}
	e, err := b.step(ctx, name, op.Request{Kind: op.Exec, Exec: &sandbox.Exec{Argv: argv, User: "root", TimeoutMs: b.Timeout().Milliseconds()}})
	if err == nil && e.Exited.ExitCode != 0 {
		err = sandbox.BuildFailed.Errorf("the Dockerfile did not build: %s", cmp.Or(e.Exited.Reason, fmt.Sprintf("the builder exited with %d, and the log says why", e.Exited.ExitCode)))
	}
	return err
}
