// Command sandbar-guest is init in each microVM. A node finds it beside sandbar.
package main

import "github.com/sandbar-edge/sandbar/vms/guest"

func main() { guest.Main() }
