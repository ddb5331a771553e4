// Command sandbar is a Sandbar node, and its command-line client.
package main

import (
	"os"

	"github.com/sandbar-edge/sandbar/cmd/internal/cli"
)

func main() { os.Exit(cli.Main()) }
