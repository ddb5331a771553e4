package sandbox

// An Exposed port has a preview.
type Exposed struct {
	Port   int  `json:"port"`
	Public bool `json:"public,omitempty"`
	// Nonce is what its token is made from. A port that is exposed again gets another.
	Nonce string `json:"nonce"`
}

// A Visitor is somebody who has come to a preview.
type Visitor struct {
	// SandboxID is from the host name, and Nonce from a token that was genuine, if any.
	SandboxID string `json:"sandboxId"`
	Nonce     string `json:"nonce,omitempty"`
	// Admitted says that a door has found all of the sandbox's ports open to them.
	Admitted bool `json:"admitted,omitempty"`
}

// ErrNoPreview does not say whether the sandbox exists.
var ErrNoPreview = NotFound.Errorf("there is no such preview; expose the port, and use the URL that comes back")

// PublicLabel, if "true" on a sandbox of E2B's door, opens all its ports to anyone.
const PublicLabel = "e2b.public"
