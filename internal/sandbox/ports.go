package sandbox

// Exposed describes a port of a VM that has a preview URL.
type Exposed struct {
	Port   int  `json:"port"`
	Public bool `json:"public,omitempty"`
	// Nonce goes into the preview's token. A port that is removed and exposed again gets a new Nonce, so old tokens
	// stop working.
	Nonce string `json:"nonce"`
}

// A Visitor describes the client of a preview URL.
type Visitor struct {
	// SandboxID comes from the URL's host name. Nonce comes from the client's token, if that token was genuine.
	SandboxID string `json:"sandboxId"`
	Nonce     string `json:"nonce,omitempty"`
	// Admitted says that a door has already allowed this client to reach all of the sandbox's ports.
	Admitted bool `json:"admitted,omitempty"`
}

// ErrNoPreview is the error for an unknown preview. It deliberately does not say whether the sandbox exists.
var ErrNoPreview = NotFound.Errorf("there is no such preview; expose the port, and use the URL that comes back")

// PublicLabel is a label of sandboxes that the E2B door creates. The value "true" opens all their ports to anyone.
const PublicLabel = "e2b.public"
