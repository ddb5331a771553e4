package vmm

import (
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAVMMCannotShortenAFileWithoutOpeningItForWriting(t *testing.T) {
	name := t.TempDir() + "/memory"
	os.WriteFile(name, []byte("shared"), 0o644)
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // and so the filter ends with this goroutine
		if err := forbidTruncation(); err != nil {
			t.Error(err)
		}
		unix.Truncate(name, 0)
		unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{Flags: unix.O_TRUNC})
		unix.Open(name, unix.O_RDONLY|unix.O_TRUNC, 0)
		unix.Open(name, unix.O_ACCMODE|unix.O_TRUNC, 0)
		if err := os.WriteFile(name+".own", []byte("state"), 0o644); err != nil {
			t.Error(err)
		}
	}()
	<-done
	if got, _ := os.ReadFile(name); string(got) != "shared" {
		t.Errorf("the file has %q", got)
	}
}
