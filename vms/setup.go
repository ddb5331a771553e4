package vms

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/sandbar-edge/sandbar/vms/internal/image"
)

// home is SANDBAR_IMAGES, or else in the user's data directory.
func home(given string) (string, error) {
	for _, dir := range []string{given, os.Getenv("SANDBAR_IMAGES")} {
		if dir != "" {
			return filepath.Abs(dir)
		}
	}
	if data := os.Getenv("XDG_DATA_HOME"); data != "" {
		return filepath.Join(data, "sandbar", "linux"), nil
	}
	dir, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; say where images are with SANDBAR_IMAGES", err)
	}
	return filepath.Join(dir, ".local", "share", "sandbar", "linux"), nil
}

// Setup builds a template, and fetches gVisor, where a node finds them. Without rebuild, it keeps
// what is there.
func Setup(ctx context.Context, template string, rebuild bool, progress io.Writer) error {
	dir, err := home("")
	if err != nil {
		return err
	}
	if err := image.Build(ctx, dir, template, rebuild, progress); err != nil {
		return err
	}
	return image.FetchRunsc(ctx, dir, rebuild, progress)
}
