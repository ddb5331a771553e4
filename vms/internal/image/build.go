package image

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// suite is the release of Debian. The code that unpacks the kernel and its modules depends on this release's formats.
const suite = "bookworm"

const tools = "bash coreutils git curl ca-certificates sudo procps less xz-utils unzip python3 nodejs"

// matplotlib needs munkres or SciPy, and that would bring a compiler.
const base = tools + " python3-pip python3-venv npm " +
	"python3-ipython python3-numpy python3-pandas python3-munkres python3-matplotlib python3-openpyxl python3-jinja2 " +
	"python3-pytest"

// recipes list the packages of each template.
var recipes = map[string]string{
	"base":     base,
	"polyglot": base + " gcc g++ libc6-dev make golang-go rustc default-jdk-headless ruby php-cli perl lua5.4 sqlite3",
	"docker":   tools + " docker.io mount iptables iproute2 kmod e2fsprogs",
	"browser":  tools + " chromium libnss3-tools fonts-liberation fonts-noto-color-emoji",
	// It is made from laterSuite, since Debian 12's Buildah has no here-documents and drops what is written to a
	// VOLUME.
	sandbox.Builder: "buildah netavark mount ca-certificates sudo",
}

// Shared maps each template that has no image of its own to the template whose image it uses.
var Shared = map[string]string{"code-interpreter": "base"}

//go:embed customize.sh
var customize string

// overlays have, for some templates, files that are copied to /usr/local/bin.
//
//go:embed overlays
var overlays embed.FS

func overlayOf(template string) (files fs.FS, text string) {
	files, _ = fs.Sub(overlays, "overlays/"+template) // which is a valid path
	entries, _ := fs.ReadDir(files, ".")
	for _, entry := range entries {
		data, _ := fs.ReadFile(files, entry.Name())
		text += entry.Name() + string(data)
	}
	return files, text
}

// Build makes a template's image from Debian's packages, unless one was made from the same
// recipe and rebuild is false. It needs no root.
func Build(ctx context.Context, home, template string, rebuild bool, report Reporter) error {
	template = cmp.Or(Shared[template], template)
	packages, known := recipes[template]
	if !known {
		return fmt.Errorf(
			"there is no template %q; choose from %s",
			template,
			strings.Join(slices.AppendSeq(slices.Sorted(maps.Keys(recipes)), maps.Keys(Shared)), ", "),
		)
	}
	overlay, overlayText := overlayOf(template)
	release := suite
	if template == sandbox.Builder {
		release = laterSuite
	}
	recipe := fmt.Sprintln(release, packages, wantedModules, customize, overlayText)
	recipeFile := filepath.Join(home, "recipes", template)
	latest, err := Latest(home)
	if was, _ := os.ReadFile(recipeFile); err != nil || latest[template] != "" && string(was) == recipe && !rebuild {
		return err
	}
	for _, dir := range []string{"images", "templates", "recipes"} {
		if err := os.MkdirAll(filepath.Join(home, dir), 0o755); err != nil {
			return err
		}
	}
	work, err := os.MkdirTemp(home, "building-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	report.Step(fmt.Sprintf("building the template %q, which takes a few minutes", template))
	progress := report.Output
	dir := filepath.Join(work, "image")
	added := filepath.Join(work, "added")
	err = os.Mkdir(added, 0o755)
	if err == nil && overlayText != "" {
		err = os.CopyFS(added, overlay)
	}
	if err == nil && template == "docker" { // Debian 12's Compose is the old one, which is no command of docker
		err = fetchProgram(
			ctx,
			"docker-compose",
			"/usr/libexec/docker/cli-plugins/docker-compose",
			filepath.Join(added, "docker-compose"),
			progress,
		)
	}
	if err != nil {
		return err
	}
	if err := bootstrap(ctx, release, packages, work, dir, progress); err != nil {
		return err
	}
	if release == suite {
		err = writeKernel(filepath.Join(work, "kernel"), dir)
	} else if from := Dir(home,
		latest["base"]); errors.Join(os.Link(filepath.Join(from, Kernel), filepath.Join(dir, Kernel)),
		os.Link(filepath.Join(from, Modules), filepath.Join(dir, Modules))) != nil {
		err = fmt.Errorf(`the template %q has the kernel of "base"; build that first`, template)
	}
	if err != nil {
		return err
	}
	var files []string
	for _, name := range Files {
		files = append(files, filepath.Join(dir, name))
		err = errors.Join(err, os.Chmod(filepath.Join(dir, name), 0o644)) // for VMMs, which have users of their own
	}
	id, failure := Hash(files...)
	if err := errors.Join(err, failure); err != nil {
		return err
	}
	syscall.Sync()
	if err := os.Rename(dir, Dir(home, id)); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	fmt.Fprintf(progress, "The template %q is image %s.\n", template, id)
	name := filepath.Join(work, "name")
	if err := os.WriteFile(name, []byte(id+"\n"), 0o644); err != nil {
		return err
	}
	if err := os.Rename(name, filepath.Join(home, "templates", template)); err != nil { // nodes read it at any time
		return err
	}
	return os.WriteFile(recipeFile, []byte(recipe), 0o644)
}

func bootstrap(ctx context.Context, release, packages, work, dir string, progress io.Writer) error {
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return errors.New(
			"mmdebstrap is not installed; install it with Debian's keyring: mmdebstrap and debian-archive-keyring on " +
				"Debian or Ubuntu, and elsewhere those with apt and dpkg",
		)
	}
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Mkdir(filepath.Join(work, "kernel"), 0o755)); err != nil {
		return err
	}
	root, err := os.Create(filepath.Join(dir, Root))
	if err != nil {
		return err
	}
	defer root.Close()
	cmd := exec.CommandContext(
		ctx,
		"mmdebstrap",
		"--variant=apt",
		"--format=tar",
		"--include="+strings.ReplaceAll(packages, " ", ","),
		"--dpkgopt=path-exclude=/usr/share/man/*",
		"--dpkgopt=path-exclude=/usr/share/locale/*",
		"--dpkgopt=path-exclude=/usr/share/doc/*",
		"--dpkgopt=path-include=/usr/share/doc/*/copyright",
		"--dpkgopt=path-include=/usr/share/man/man[0-9]", // without which Java does not install
		"--customize-hook=sync-in added /usr/local/bin",
		`--customize-hook=sh -c "$SCRIPT" sh "$1" `+runtime.GOARCH+" "+fmt.Sprint(
			release == suite,
		),
		"--customize-hook=sync-out /kernel kernel",
		`--customize-hook=rm -r "$1/kernel" "$1/etc/resolv.conf" "$1/etc/hostname"`,
		release,
		"-",
	)
	cmd.Dir = work
	cmd.Env = append(os.Environ(), "SCRIPT="+customize)
	cmd.Stderr = progress
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // an interrupt lets mmdebstrap unmount
	tarball, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	err = tar2ext4.ConvertTarToExt4(tarball, root)
	io.Copy(io.Discard, tarball)
	if failure := cmd.Wait(); failure != nil {
		return fmt.Errorf("mmdebstrap failed, as it says above: %w", failure)
	}
	return errors.Join(err, root.Close())
}
