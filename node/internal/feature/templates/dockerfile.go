package templates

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
	"github.com/sandbar-edge/sandbar/node/internal/feature/files"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const (
	// builtImage is outside the workspace, so that it does not count against the workspace's quota.
	builtImage = "/var/tmp/image"
	// buildBundle is where a Dockerfile's commands find the certificates that the sandbox trusts. Those commands
	// share the sandbox's /dev, so this path leaves no mount point in the image.
	buildBundle = "/dev/sandbar-certificates.crt"
)

var (
	hereDocument = regexp.MustCompile(`(?:^|\s)\d*<<-?["']?([^\s<"']+)`)
	linkFlag     = regexp.MustCompile(`(?i)^(\s*(?:COPY|ADD)(?:\s+--\S+)*?)\s+--link(?:=\w+)?(\s)`)
)

// forBuildah rewrites a Dockerfile for Buildah, and also returns the words of each instruction.
//
// It starts each stage with ARG lines that point to buildBundle; an ARG does not stay in the image. It drops a BOM and
// carriage returns. It also drops the flag --link, which Buildah refuses and which only helps a cache.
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

// buildDockerfile makes a sandbox with a name, and leaves the image there as an OCI layout.
func (b *build) buildDockerfile(ctx context.Context, name string, network *sandbox.Network) error {
	spec := sandbox.Spec{
		Tier:       "vm",
		Template:   sandbox.Builder,
		Size:       cmp.Or(b.BuilderSize, "m"),
		Durability: "relaxed",
		Network:    network,
	}
	if err := b.createSandbox(ctx, name, spec); err != nil {
		return err
	}
	dockerfile, instructions := forBuildah(b.Dockerfile)
	if err := b.writeBuildFiles(ctx, b.at(name), dockerfile); err != nil {
		return err
	}
	if err := b.pullAndLogOut(ctx, name, network, imagesOf(instructions, b.Args)); err != nil {
		return err
	}
	argv := []string{"sh", "-c", dockerfileScript, "build", builtImage, buildBundle, "--target=" + b.Target}
	for _, arg := range slices.Sorted(maps.Keys(b.Args)) {
		argv = append(argv, "--build-arg="+arg+"="+b.Args[arg])
	}
	exited, err := b.execAsRoot(ctx, name, argv)
	if err != nil || exited.ExitCode == 0 {
		return err
	}
	why := cmp.Or(exited.Reason, fmt.Sprintf("the builder exited with %d, and the log says why", exited.ExitCode))
	return sandbox.BuildFailed.Errorf("the Dockerfile did not build: %s", why)
}

// writeBuildFiles gives the builder the Dockerfile, Buildah's settings and the build's context.
func (b *build) writeBuildFiles(ctx context.Context, builder op.Target, dockerfile string) error {
	registries := `unqualified-search-registries = ["docker.io"]` + "\n"
	for _, r := range b.Registries {
		if r.PlainHTTP {
			registries += fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", r.Host)
		}
	}
	write := func(path, text string) error {
		_, err := files.Write.Upload(ctx, builder, files.WriteInput{Path: path}, strings.NewReader(text))
		return err
	}
	err := cmp.Or(
		write("Dockerfile", dockerfile),
		write("registries.conf", registries),
		files.MakeDir.Do(ctx, builder, "context"),
	)
	if err != nil || b.Sandbox == "" {
		return err
	}
	return b.copyContext(ctx, builder)
}

// copyContext streams a directory of the caller's sandbox into the builder.
func (b *build) copyContext(ctx context.Context, builder op.Target) error {
	r, w := io.Pipe()
	defer r.Close()
	readErr := make(chan error, 1)
	go func() {
		_, err := files.ReadArchive.Stream(
			ctx,
			b.at(b.Sandbox),
			cmp.Or(b.Context, sandbox.Root),
			op.Streams[op.None]{Data: w},
		)
		readErr <- err
		w.CloseWithError(err)
	}()
	_, err := files.WriteArchive.Upload(ctx, builder, "context", r)
	if err != nil && len(readErr) > 0 { // If the read has failed, its error is the cause.
		return cmp.Or(<-readErr, err)
	}
	return err
}
