package host

// A phase is where a sandbox is between asleep and awake on this node.
type phase int

const (
	asleep phase = iota // The sandbox costs only its record and its chunks.
	starting
	running
	stopping
	failed // The sandbox is asleep, because it could not start or could not commit.
)

// An event is something that happens to a sandbox.
type event int

const (
	use  event = iota // A request needs the sandbox awake.
	halt              // The sandbox is to sleep, or to be deleted.
	succeeded
	broke
	cancelled // A stop was given up, because the VM could not be saved.
)

// An action is what the sender of an event must do next.
type action int

const (
	nothing  action = iota
	wait            // Wait until the phase changes, and then send the event again.
	start           // Wake the sandbox, and then send succeeded or broke.
	shutDown        // Stop the sandbox, and then send succeeded, broke or cancelled.
	proceed
)

type transition struct {
	to phase
	do action
}

// transitions is the whole lifecycle. A stop passes through stopping even from
// sleep, so that nothing can wake a sandbox that is being deleted.
var transitions = map[phase]map[event]transition{
	asleep:   {use: {starting, start}, halt: {stopping, shutDown}},
	failed:   {use: {starting, start}, halt: {stopping, shutDown}},
	starting: {use: {starting, wait}, halt: {starting, wait}, succeeded: {running, nothing}, broke: {failed, nothing}},
	running:  {use: {running, proceed}, halt: {stopping, shutDown}},
	stopping: {
		use:       {stopping, wait},
		halt:      {stopping, wait},
		succeeded: {asleep, nothing},
		broke:     {failed, nothing},
		cancelled: {running, nothing},
	},
}
