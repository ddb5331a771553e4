package service

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const (
	// builtImage is outside the workspace, so that it does not count against the quota of that.
	builtImage = "/var/tmp/image"
	// buildBundle is where a Dockerfile's commands find the certificates that the sandbox trusts. They
	// see its /dev, so that leaves no mount point in the image.
	buildBundle = "/dev/sandbar-certificates.crt"
)

var (
	hereDocument = regexp.MustCompile(`(?:^|\s)\d*<<-?["']?([^\s<"']+)`)
	linkFlag     = regexp.MustCompile(`(?i)^(\s*(?:COPY|ADD)(?:\s+--\S+)*?)\s+--link(?:=\w+)?(\s)`)
)

// forBuildah names buildBundle at the start of each stage, in arguments, which stay out of the image. It
// drops a BOM and carriage returns, and the flag --link, which Buildah refuses and which serves only a cache.
// It also returns the words of each instruction.
func forBuildah(dockerfile string) (_ string, instructions [][]string) {
	var out strings.Builder
	var instruction string // while it goes on
	var awaited []string   // the words that end its here-documents
	for line := range strings.Lines(strings.TrimPrefix(dockerfile, "\ufeff")) {
		line = strings.TrimRight(line, "\r\n") + "\n"
		words := strings.Fields(line)
		if instruction == "" && len(awaited) > 0 {
			out.WriteString(line)
			if strings.TrimSpace(line) == awaited[0] {
				awaited = awaited[1:]
			}
			continue
		}
		out.WriteString(linkFlag.ReplaceAllString(line, "$1$2"))
		if len(words) == 0 || words[0][0] == '#' {
			continue
		}
		if instruction == "" {
			instructions = append(instructions, nil)
		}
		last := &instructions[len(instructions)-1]
		*last = append(*last, strings.Fields(strings.TrimSuffix(strings.TrimSpace(line), `\`))...)
		instruction = cmp.Or(instruction, strings.ToUpper(words[0]))
		if slices.Contains([]string{"RUN", "COPY", "ADD"}, instruction) {
			for _, found := range hereDocument.FindAllStringSubmatch(line, -1) {
				awaited = append(awaited, found[1])
			}
		}
		if strings.HasSuffix(words[len(words)-1], `\`) {
			continue
		}
		if instruction == "FROM" {
			for _, name := range []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"} {
				out.WriteString("ARG " + name + "=" + buildBundle + "\n")
			}
		}
		instruction = ""
	}
	return out.String(), instructions
}

//go:embed dockerfile.sh
var dockerfileScript string

// buildDockerfile leaves an OCI layout in a new sandbox.
func (b *build) buildDockerfile(ctx context.Context, name string, network *sandbox.Network) error {
	builder := sandbox.Spec{
		Tier: "vm", Template: sandbox.Builder, Size: cmp.Or(b.BuilderSize, "m"),
		Durability: "relaxed", Network: network,
	}
	if err := b.create(ctx, name, builder); err != nil {
		return err
	}
	write := func(kind op.Kind, path string, content io.Reader) error {
		return b.Do(
			ctx,
			b.caller,
			op.Request{Kind: kind, Key: sandbox.Key{Name: name}, Path: path, Existing: true},
			content,
			func(op.Event) error {
				return nil
			},
		)
	}
	registries := `unqualified-search-registries = ["docker.io"]` + "\n"
	for _, r := range b.Registries {
		if r.PlainHTTP {
			registries += fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", r.Host)
		}
	}
	dockerfile, instructions := forBuildah(b.Dockerfile)
	if err := cmp.Or(
		write(op.WriteFile, "Dockerfile", strings.NewReader(dockerfile)),
		write(op.WriteFile, "registries.conf", strings.NewReader(registries)),
		write(op.Mkdir, "context", nil),
	); err != nil {
		return err
	}
	if b.Sandbox != "" {
		r, w := io.Pipe()
		defer r.Close()
		exported := make(chan error, 1)
		go func() {
			err := b.Do(
				ctx,
				b.caller,
				op.Request{Kind: op.Export, Key: sandbox.Key{Name: b.Sandbox}, Path: cmp.Or(b.Context, sandbox.Root)},
				nil,
				func(e op.Event) error {
					_, err := w.Write(e.Data)
					return err
				},
			)
			exported <- err
			w.CloseWithError(err)
		}()
		if err := write(op.Import, "context", r); err != nil && len(exported) > 0 {
			return cmp.Or(<-exported, err)
		} else if err != nil {
			return err
		}
	}
	if err := b.pullAndLogOut(ctx, name, network, imagesOf(instructions, b.Args)); err != nil {
		return err
	}
	argv := []string{"sh", "-c", dockerfileScript, "build", builtImage, buildBundle, "--target=" + b.Target}
	for _, arg := range slices.Sorted(maps.Keys(b.Args)) {
		argv = append(argv, "--build-arg="+arg+"="+b.Args[arg])
	}
	e, err := b.step(
		ctx,
		name,
		op.Request{Kind: op.Exec, Exec: &sandbox.Exec{Argv: argv, User: "root", TimeoutMs: b.Timeout().Milliseconds()}},
	)
	if err == nil && e.Exited.ExitCode != 0 {
		err = sandbox.BuildFailed.Errorf(
			"the Dockerfile did not build: %s",
			cmp.Or(e.Exited.Reason, fmt.Sprintf("the builder exited with %d, and the log says why", e.Exited.ExitCode)),
		)
	}
	return err
}
