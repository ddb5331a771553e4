package agent

import "golang.org/x/sys/unix"

// retryInterrupted repeats a system call for as long as a signal interrupts it. Go asks the kernel to do that, but
// gVisor does not for every call, and the runtime signals its own threads at any time.
func retryInterrupted(call func() error) error {
	for {
		if err := call(); err != unix.EINTR {
			return err
		}
	}
}
