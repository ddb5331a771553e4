package rig

import "go.uber.org/goleak"

// LastProbe lets memberlist's last probe wait out its timeout, which a shutdown does not cut.
var LastProbe = goleak.IgnoreTopFunction("github.com/hashicorp/memberlist.(*Memberlist).probeNode")
