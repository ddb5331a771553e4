// Command sandbar is a Sandbar node, and its command-line client. Without cgo, or for another
// system than Linux, it is the client alone.
package main

import (
	"os"

	"github.com/sandbar-edge/sandbar/cmd/internal/cli"
)

func main() { os.Exit(cli.Main(cli.Root(nodeCommands()))) }
