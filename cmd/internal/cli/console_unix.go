//go:build unix

package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// resizes reports each change to the terminal's size, until ctx ends.
func resizes(ctx context.Context) <-chan os.Signal {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	context.AfterFunc(ctx, func() { signal.Stop(resized) })
	return resized
}

// enableEscapeSequences does nothing, because a Unix terminal always acts on escape sequences.
func enableEscapeSequences() (undo func()) { return func() {} }
