package vmm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

func e2fsprogs(ctx context.Context, name string, args ...string) error {
	path, err := LookPath(name)
	if err != nil {
		return fmt.Errorf("%w; install e2fsprogs", err)
	} else if out, err := exec.CommandContext(ctx, path, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %.1000s", name, err, out)
	}
	return nil
}

// MakeDisk makes an empty, sparse one.
func MakeDisk(ctx context.Context, name string, gigabytes int64) error {
	// The features are named so that the disk does not depend on the host's defaults.
	const features = "none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,large_file,huge_file,dir_nlink,extra_isize,uninit_bg"
	return e2fsprogs(ctx, "mke2fs", "-q", "-b", "4096", "-I", "256", "-i", "8192", "-m", "0", "-O", features, "-J", "size=32",
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0", name, fmt.Sprint(gigabytes, "G"))
}

// GrowDisk makes one larger, unless it is large enough. A guest with a kernel then grows the
// file system itself, since the host must not parse what that has written.
func GrowDisk(ctx context.Context, name string, gigabytes int64, kernel bool) error {
	info, err := os.Stat(name)
	if err != nil || info.Size() >= gigabytes<<30 {
		return err
	} else if err := os.Truncate(name, gigabytes<<30); err != nil || kernel {
		return err
	}
	return e2fsprogs(ctx, "resize2fs", "-f", name)
}
