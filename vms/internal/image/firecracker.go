package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// firecrackerRelease is the release that a setup downloads.
const firecrackerRelease = "v1.17.0"

// A release is an official archive of Firecracker. Its machine is the architecture as the archive names it.
type release struct{ url, machine, sha256 string }

const releases = "https://github.com/firecracker-microvm/firecracker/releases/download/" + firecrackerRelease +
	"/firecracker-" + firecrackerRelease

var pinned = map[string]release{
	"amd64": {releases + "-x86_64.tgz", "x86_64", "06094a1108ae9e82aa4c23a775aa92758f53f1175d422270d9d6162cb9ade558"},
	"arm64": {releases + "-aarch64.tgz", "aarch64", "e351ebe4f7a16b5873bbd51005d2e6767103cff4d5ebc829df2d3f95a93e2256"},
}

// maxArchive is well above the size of a release's archive.
const maxArchive = 128 << 20

// FirecrackerDir is where firecracker and jailer are in a home.
func FirecrackerDir(home string) string { return filepath.Join(home, "firecracker") }

// InstallFirecracker puts firecracker and jailer in FirecrackerDir. The argument from is the release's archive, whose
// checksum is verified, or a directory that has both programs. If it is empty, the archive is downloaded.
func InstallFirecracker(ctx context.Context, home, from string) error {
	return pinned[runtime.GOARCH].install(ctx, home, from)
}

func (r release) install(ctx context.Context, home, from string) error {
	programs := map[string][]byte{"firecracker": nil, "jailer": nil}
	var err error
	if info, _ := os.Stat(from); info == nil || !info.IsDir() {
		err = r.unpack(ctx, from, programs)
	} else {
		for name := range programs {
			if programs[name], err = os.ReadFile(filepath.Join(from, name)); err != nil {
				return fmt.Errorf("%w; give a directory that has firecracker and jailer, or the release's .tgz", err)
			}
		}
	}
	if err == nil {
		err = os.MkdirAll(FirecrackerDir(home), 0o755)
	}
	for name, content := range programs {
		if path := filepath.Join(FirecrackerDir(home), name); err == nil {
			err = writeProgram(path, content)
		}
	}
	return err
}

func writeProgram(path string, content []byte) error {
	os.Remove(path + ".new") // which may be a link, if an earlier setup was killed
	if err := os.WriteFile(path+".new", content, 0o755); err != nil {
		return err
	}
	return installProgram(path+".new", path)
}

// unpack verifies the archive's checksum before it extracts the programs.
func (r release) unpack(ctx context.Context, file string, programs map[string][]byte) error {
	source, err := r.open(ctx, file)
	if err != nil {
		return err
	}
	defer source.Close()
	data, err := io.ReadAll(io.LimitReader(source, maxArchive))
	sum := fmt.Sprintf("%x", sha256.Sum256(data))
	if err != nil {
		return err
	}
	if sum != r.sha256 {
		return fmt.Errorf(
			"%s has SHA-256 %s, and Firecracker %s for %s has %s; "+
				"get that, or give a directory with a build of your own",
			cmp.Or(file, r.url),
			sum,
			firecrackerRelease,
			r.machine,
			r.sha256,
		)
	}
	plain, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return err
	}
	for in, left := tar.NewReader(plain), len(programs); left > 0; {
		header, err := in.Next()
		name, versioned := "", false
		if err == nil {
			name, versioned = strings.CutSuffix(path.Base(header.Name), "-"+firecrackerRelease+"-"+r.machine)
		}
		if _, wanted := programs[name]; wanted && versioned {
			programs[name], err = io.ReadAll(in)
			left--
		}
		if err != nil {
			return fmt.Errorf("the archive lacks firecracker or jailer: %w", err)
		}
	}
	return nil
}

func (r release) open(ctx context.Context, file string) (io.ReadCloser, error) {
	if file != "" {
		return os.Open(file)
	}
	request, err := http.NewRequestWithContext(ctx, "GET", r.url, nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Client{Timeout: 10 * time.Minute}).Do(request)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.Join(fmt.Errorf("%s answered %s", r.url, response.Status), response.Body.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("%w; set HTTPS_PROXY, or fetch it elsewhere and give it with --firecracker", err)
	}
	return response.Body, nil
}
