package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// buildFlags holds the flags that need parsing before they go into the request.
type buildFlags struct {
	file, archive, start, network string
	args, logins, plain           []string
	ready                         sandbox.Readiness
	readyTimeout, timeout         time.Duration
}

func templateBuildCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "build NAME [DIRECTORY]",
		Short: "Build a new version of a template, from a Dockerfile or an image",
		Args:  cobra.RangeArgs(1, 2),
		Long: `Build a new version of a template: from the Dockerfile in a directory, by default this
one, or from an image. New sandboxes get it once it has been built.

With --ready-port or --ready, the application is started, and new sandboxes begin
from a snapshot in which it is running.`,
		Example: `  sandbar template build app . --start 'npm start' --ready-port 3000
  sandbar template build db --image postgres:17
  sandbar template build app --image ghcr.io/acme/app:1 --login ghcr.io=acme:SECRET
  docker save app | sandbar template build app --archive -`,
	}
	var b sandbox.Build
	var f buildFlags
	flags := cmd.Flags()
	flags.StringVarP(&f.file, "file", "f", "", "the Dockerfile (default DIRECTORY/Dockerfile)")
	flags.StringArrayVar(&f.args, "build-arg", nil, "NAME=VALUE; may be repeated")
	flags.StringVar(&b.Target, "target", "", "the Dockerfile's stage")
	flags.StringVar(&b.Image, "image", "", "an image in a registry; with --archive, the tag to choose")
	flags.StringVar(&f.archive, "archive", "", "an OCI layout, or what docker save wrote; - for standard input")
	flags.StringArrayVar(
		&f.logins,
		"login",
		nil,
		"REGISTRY=USER:SECRET, where SECRET names the secret that is the password; may be repeated",
	)
	flags.StringSliceVar(&f.plain, "plain-http", nil, "registries that have no TLS")
	flags.StringVar(
		&f.network,
		"network",
		"",
		"locked, balanced, open, or a JSON file (default balanced, and open for --image)",
	)
	flags.StringVar(
		&f.start,
		"start",
		"",
		"the application's command, or a JSON list of its arguments (default the image's ENTRYPOINT and CMD)",
	)
	flags.IntVar(&f.ready.Port, "ready-port", 0, "the application is ready once this port takes connections")
	flags.StringVar(&f.ready.Command, "ready", "", "the application is ready once this command exits with 0")
	flags.DurationVar(&f.readyTimeout, "ready-timeout", 0, "how long it has for that (default 2m)")
	flags.StringVar(&b.Size, "size", "", "of the snapshot, and by default of the template's sandboxes")
	flags.StringVar(&b.BuilderSize, "builder-size", "", "of the sandbox that builds the Dockerfile (default m)")
	flags.StringVar(&b.Jurisdiction, "jurisdiction", "", "where the template and its sandboxes rest")
	flags.DurationVar(&f.timeout, "timeout", time.Hour, "for the whole build")
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, args []string) (err error) {
		if err := cmp.Or(sandbox.CheckTemplateName(args[0]), f.fill(&b)); err != nil {
			return err
		}
		var send func(to string) error
		switch dir := append(args, ".")[1]; {
		case b.Image+f.archive != "" && (len(args) > 1 || f.file != ""):
			return errors.New("give a directory with a Dockerfile, or an image, and not both")
		case f.archive != "":
			b.Archive = archiveName(f.archive)
			send = func(to string) error {
				p := newProgress(isTerminal(os.Stderr))
				defer p.finish()
				return upload(ctx, node, f.archive, remote{name: to, path: b.Archive}, p)
			}
		case b.Image == "":
			file := cmp.Or(f.file, findDockerfile(dir))
			b.Dockerfile, err = readCode(nil, file)
			if err != nil || strings.TrimSpace(b.Dockerfile) == "" {
				return fmt.Errorf(
					"%w; give a directory that has a Dockerfile, or --file, --image or --archive",
					cmp.Or(err, fmt.Errorf("%s is empty", file)),
				)
			}
			send = func(to string) error { return sendContext(ctx, node, to, dir, file) }
		}
		if send != nil {
			b.Sandbox = fmt.Sprintf("template-%s-files-%s", args[0], sandbox.NewID())
			spec := sandbox.Spec{
				Template:     "base",
				Jurisdiction: b.Jurisdiction,
				DeleteAfter:  sandbox.Duration((f.timeout + time.Hour).String()),
				Labels:       map[string]string{"sandbar.build": args[0]},
			}
			if err := b.Check(); err != nil {
				return err
			}
			if err := node.Call(ctx, httpapi.CreateSandbox(b.Sandbox, spec), nil); err != nil {
				return err
			}
			defer node.Call(context.WithoutCancel(ctx), httpapi.DeleteSandbox(b.Sandbox), nil)
			if err := send(b.Sandbox); err != nil {
				return err
			}
		}
		built, err := followLog[sandbox.Template](ctx, node, httpapi.BuildTemplate(args[0], b))
		switch {
		case httpapi.HasCode(err, sandbox.BuildFailed):
			fmt.Fprintln(os.Stderr, "sandbar:", Printable(err.Error()))
			return errCodeFailed
		case err != nil:
			return err
		case *asJSON:
			return PrintJSON(built)
		}
		_, err = fmt.Printf("%s:%d\n", built.Name, built.Version)
		return err
	})
	return cmd
}

func archiveName(local string) string {
	if name := filepath.Base(local); !slices.Contains([]string{"-", ".", "..", "/"}, name) {
		return name
	}
	return "image"
}

// parseCommand reads a command as a Dockerfile does: a JSON list of arguments, or else a line for the shell.
func parseCommand(text string) (e sandbox.Exec) {
	if json.Unmarshal([]byte(text), &e.Argv) != nil {
		e = sandbox.Exec{Command: text}
	}
	return e
}

func (f buildFlags) fill(b *sandbox.Build) (err error) {
	b.TimeoutMs = f.timeout.Milliseconds()
	f.ready.TimeoutMs = f.readyTimeout.Milliseconds()
	if f.start != "" {
		b.Start = new(parseCommand(f.start))
	}
	if probe := parseCommand(f.ready.Command); f.ready.Command != "" || f.ready.Port != 0 {
		f.ready.Command = probe.Command
		f.ready.Argv = probe.Argv
		b.Ready = &f.ready
	}
	for _, login := range f.logins {
		host, account, _ := strings.Cut(login, "=")
		colon := strings.LastIndexByte(account, ':')
		if colon < 1 {
			return errors.New(
				`--login takes REGISTRY=USER:SECRET, where SECRET is the name that the password has in "sandbar ` +
					`secret ls"`,
			)
		}
		b.Registries = append(
			b.Registries,
			sandbox.Registry{
				Host:      host,
				User:      account[:colon],
				Secret:    account[colon+1:],
				PlainHTTP: slices.Contains(f.plain, host),
			},
		)
	}
	for _, host := range f.plain {
		if !slices.ContainsFunc(b.Registries, func(r sandbox.Registry) bool { return r.Host == host }) {
			b.Registries = append(b.Registries, sandbox.Registry{Host: host, PlainHTTP: true})
		}
	}
	if slices.Contains([]string{sandbox.Locked, sandbox.Balanced, sandbox.Open}, f.network) {
		b.Network = &sandbox.Network{Preset: f.network}
	} else if f.network != "" {
		text, err := readNetwork(f.network)
		in := json.NewDecoder(strings.NewReader(string(text)))
		in.DisallowUnknownFields()
		if err != nil {
			return fmt.Errorf("--network takes locked, balanced, open, or a file: %w", err)
		}
		if err := in.Decode(&b.Network); err != nil {
			return fmt.Errorf("%s: %w", f.network, err)
		}
	}
	if b.Args, err = parseEnv(f.args); err != nil {
		return errors.New("--build-arg takes NAME=VALUE")
	}
	return nil
}

func findDockerfile(dir string) string {
	for _, name := range []string{"Dockerfile", "dockerfile", "Containerfile"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name)
		}
	}
	return filepath.Join(dir, "Dockerfile")
}

// sendContext copies a build's directory into the sandbox named to. It applies .dockerignore here, so that ignored
// files never leave this machine.
func sendContext(ctx context.Context, node httpapi.Node, to, dir, dockerfile string) error {
	var patterns []string
	for _, name := range []string{dockerfile + ".dockerignore", filepath.Join(dir, ".dockerignore"),
		filepath.Join(dir, ".containerignore")} {
		if f, err := os.Open(name); err == nil {
			defer f.Close()
			if patterns, err = ignorefile.ReadAll(withoutBOM(f)); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			break
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	ignored, err := patternmatcher.New(patterns)
	if err != nil {
		return fmt.Errorf(".dockerignore: %w", err)
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		w.CloseWithError(pack(w, dir, ".", func(name string, info fs.FileInfo) (bool, error) {
			skip, err := ignored.MatchesOrParentMatches(name)
			if skip && info.IsDir() && !ignored.Exclusions() {
				err = fs.SkipDir
			}
			// Leave out the ignore file too. The builder would apply it again, by rules that differ from Docker's.
			return skip || name == ".dockerignore" || name == ".containerignore", err
		}))
	}()
	return node.Call(ctx, httpapi.WriteArchive(to, httpapi.WriteArchiveQuery{Path: "."}).WithBody(r), nil)
}
