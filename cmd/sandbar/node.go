//go:build linux && cgo

package main

import "github.com/sandbar-edge/sandbar/cmd/internal/daemon"

var nodeCommands = daemon.Commands
