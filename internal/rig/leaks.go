package rig

import "go.uber.org/goleak"

// LastProbe and LastRelayedProbe let memberlist's last probes, its own and one made for another
// member, wait out their timeouts, which a shutdown does not cut.
var (
	LastProbe        = goleak.IgnoreTopFunction("github.com/hashicorp/memberlist.(*Memberlist).probeNode")
	LastRelayedProbe = goleak.IgnoreTopFunction(
		"github.com/hashicorp/memberlist.(*Memberlist).handleIndirectPing.func2",
	)
)
