package image

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Reporter receives the progress of an installation.
type Reporter struct {
	// Step is told of a step as it begins.
	Step func(string)
	// Output gets what other programs print.
	Output io.Writer
}

// A Progress lets one setup at a time work in a home, and tells the nodes on the host what that setup is doing. It is a
// locked file that holds the current step. A setup that crashes loses the lock, so its step is then ignored.
type Progress struct{ file *os.File }

func progressFile(home string) string { return filepath.Join(home, "setup.lock") }

// BeginSetup waits until no other setup is at work in a home. If there is one, it first calls waiting.
func BeginSetup(ctx context.Context, home string, waiting func()) (Progress, error) {
	file, err := os.OpenFile(progressFile(home), os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return Progress{}, err
	}
	for tries := 0; ; tries++ {
		err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if err == nil {
			leftovers, _ := filepath.Glob(filepath.Join(home, "building-*")) // of a setup that was killed
			for _, dir := range leftovers {
				os.RemoveAll(dir)
			}
			return Progress{file}, file.Truncate(0)
		}
		if err != unix.EAGAIN {
			file.Close()
			return Progress{}, &os.PathError{Op: "lock", Path: file.Name(), Err: err}
		}
		if tries == 0 {
			waiting()
		}
		if !sandbox.Pause(ctx, 200*time.Millisecond) {
			file.Close()
			return Progress{}, context.Cause(ctx)
		}
	}
}

// Report says what the setup does next, such as "fetching gVisor".
func (p Progress) Report(step string) {
	p.file.Truncate(0)
	p.file.WriteAt([]byte(step), 0) // a failed report does the setup no harm
}

// End lets the next setup begin.
func (p Progress) End() { p.file.Close() }

// SetupStep returns what a setup is doing in a home, or "" if none is at work. The time is that of the last step.
func SetupStep(home string) (step string, since time.Time) {
	file, err := os.Open(progressFile(home))
	if err != nil {
		return "", since
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil {
		since = info.ModTime()
	}
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return "", since
	}
	text := make([]byte, 200)
	if size, _ := file.Read(text); size > 0 {
		return string(text[:size]), since
	}
	return "checking what is installed", since
}
