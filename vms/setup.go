package vms

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
)

// home is SANDBAR_IMAGES, or else in the user's data directory.
func home(given string) (string, error) {
	for _, dir := range []string{given, os.Getenv("SANDBAR_IMAGES")} {
		if dir != "" {
			return filepath.Abs(dir)
		}
	}
	dir, err := disk.UserData("linux")
	if err != nil {
		return "", fmt.Errorf("%w; say where images are with SANDBAR_IMAGES", err)
	}
	return dir, nil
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
