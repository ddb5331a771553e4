package disk

import (
	"fmt"
	"os"
	"path/filepath"
)

// UserData is where the user keeps one kind of Sandbar's data, by XDG's rules.
func UserData(name string) (string, error) {
	if data := os.Getenv("XDG_DATA_HOME"); data != "" {
		return filepath.Join(data, "sandbar", name), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "share", "sandbar", name), err
}

// systemParts is made by the packages, so that root's setup and the service's node agree without a setting.
const systemParts = "/var/lib/sandbar/linux"

// Parts is where "sandbar setup" installs: SANDBAR_IMAGES, or else in the user's data directory,
// unless only the system has one.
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
