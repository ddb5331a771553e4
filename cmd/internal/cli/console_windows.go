package cli

import (
	"context"
	"time"

	"golang.org/x/sys/windows"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// resizes reports each change to the console's size, until ctx ends. It polls, because Windows has no such signal.
func resizes(ctx context.Context) <-chan struct{} {
	resized := make(chan struct{}, 1)
	was := window()
	go sandbox.Every(ctx, 250*time.Millisecond, func() {
		if now := window(); now != was && len(resized) == 0 {
			was = now
			resized <- struct{}{}
		}
	})
	return resized
}

// enableEscapeSequences makes the console act on escape sequences, as a terminal does.
func enableEscapeSequences() (undo func()) {
	var was uint32
	windows.GetConsoleMode(windows.Stdout, &was)
	windows.SetConsoleMode(
		windows.Stdout,
		was|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING|windows.DISABLE_NEWLINE_AUTO_RETURN,
	)
	return func() { windows.SetConsoleMode(windows.Stdout, was) }
}
