// Package guest is the program that runs as init in a microVM. It is apart from vms, whose
// imports would keep it from being static.
package guest

import "github.com/sandbar-edge/sandbar/vms/internal/agent"

// Main does not return.
func Main() { agent.Main() }
