package disk

import (
	"fmt"
	"os"
	"path/filepath"
)

// UserData returns the directory in which the user keeps one kind of Sandbar's data, by the XDG rules.
func UserData(name string) (string, error) {
	if data := os.Getenv("XDG_DATA_HOME"); data != "" {
		return filepath.Join(data, "sandbar", name), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "share", "sandbar", name), err
}

// The system packages create systemParts, so that a setup run by root and the service's node use the same directory.
const systemParts = "/var/lib/sandbar/linux"

// Parts returns the directory into which "sandbar setup" installs. That is SANDBAR_IMAGES if it is set. Otherwise it is
// the user's directory, unless only systemParts exists.
func Parts() (string, error) {
	if dir := os.Getenv("SANDBAR_IMAGES"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := UserData("linux")
	if _, noOwn := os.Stat(dir); err != nil || noOwn != nil {
		if _, noSystem := os.Stat(systemParts); noSystem == nil {
			return systemParts, nil
		}
	}
	if err != nil {
		return "", fmt.Errorf("%w; say where images are with SANDBAR_IMAGES", err)
	}
	return dir, nil
}
