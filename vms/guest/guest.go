// Package guest is the entry point of sandbar-guest, which runs as init in a microVM. It is separate from package vms,
// whose imports would keep the binary from being static.
package guest

import "github.com/sandbar-edge/sandbar/vms/internal/agent"

// Main does not return.
func Main() { agent.Main() }
