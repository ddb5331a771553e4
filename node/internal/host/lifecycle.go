package host

// A phase is where a sandbox is in its life on this node.
type phase int

const (
	asleep phase = iota // it costs only its record and its chunks
	starting
	running
	stopping
	failed // asleep, because it could not start or could not commit
)

// An event is something that happens to a sandbox.
type event int

const (
	use  event = iota // a request needs it awake
	stop              // it is to sleep, or to be deleted
	succeeded
	broke
	balked // its VM could not be saved, and runs on
)

// An action is what the sender of an event must do next.
type action int

const (
	nothing action = iota
	wait           // until the phase changes, then send the event again
	start          // then send succeeded or broke
	drain          // then send succeeded or broke
	proceed
)

type step struct {
	to phase
	do action
}

// transitions is the whole lifecycle. A stop passes through stopping even from
// sleep, so that nothing can wake a sandbox that is being deleted.
var transitions = map[phase]map[event]step{
	asleep:   {use: {starting, start}, stop: {stopping, drain}},
	failed:   {use: {starting, start}, stop: {stopping, drain}},
	starting: {use: {starting, wait}, stop: {starting, wait}, succeeded: {running, nothing}, broke: {failed, nothing}},
	running:  {use: {running, proceed}, stop: {stopping, drain}},
	stopping: {
		use:       {stopping, wait},
		stop:      {stopping, wait},
		succeeded: {asleep, nothing},
		broke:     {failed, nothing},
		balked:    {running, nothing},
	},
}
