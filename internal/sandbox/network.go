package sandbox

import (
	"cmp"
	"encoding/json"
	"io"
	"time"
)

// The presets of a Network.
const (
	Locked   = "locked"
	Balanced = "balanced"
	Open     = "open"
)

// A Network says which hosts a sandbox's code may reach. A Network is never changed in place.
type Network struct {
	Preset string `json:"preset,omitempty" enum:"locked,balanced,open" doc:"Decides what no rule matches. locked by default"`
	Rules  []Rule `json:"rules,omitempty" maxItems:"256" doc:"The first that matches decides"`
}

// A Rule matches a request if every field that is set matches.
type Rule struct {
	Host    string   `json:"host,omitempty" maxLength:"300" doc:"A name, *.example.com for all below one, or * for every name and address. Give this or cidr"`
	CIDR    string   `json:"cidr,omitempty" maxLength:"64" doc:"A range of addresses, or one"`
	Ports   []int    `json:"ports,omitempty" maxItems:"64" minimum:"1" maximum:"65535"`
	Methods []string `json:"methods,omitempty" maxItems:"16"`
	Paths   []string `json:"paths,omitempty" maxItems:"64" doc:"Without a query. * stands for any text, slashes included"`
	Action  string   `json:"action,omitempty" enum:"allow,deny" doc:"allow by default"`

	Headers   map[string]string `json:"headers,omitempty" doc:"Set on each request. A value may hold ${secret:NAME} and ${identity}"`
	BasicAuth *BasicAuth        `json:"basicAuth,omitempty"`
	OAuth2    *OAuth2           `json:"oauth2,omitempty"`
	Audience  string            `json:"audience,omitempty" maxLength:"256" doc:"Of ${identity}. By default https:// and the request's host"`
	Cleartext bool              `json:"cleartext,omitempty" doc:"Send credentials over plain HTTP too"`
	Webhook   string            `json:"webhook,omitempty" maxLength:"64" doc:"One of the namespace's, which gets the request in place of its host"`
}

// BasicAuth becomes an Authorization header.
type BasicAuth struct {
	User     string `json:"user" required:"false" doc:"May hold ${secret:NAME}"`
	Password string `json:"password" required:"false" doc:"May hold ${secret:NAME} and ${identity}"`
}

// OAuth2 is a client whose access token becomes an Authorization header.
type OAuth2 struct {
	TokenURL     string            `json:"tokenUrl"`
	ClientID     string            `json:"clientId"`
	ClientSecret string            `json:"clientSecret" doc:"${secret:NAME}, of a secret that is bound to both hosts"`
	Scopes       []string          `json:"scopes,omitempty"`
	Params       map[string]string `json:"params,omitempty" doc:"More for the token request, such as audience"`
}

// Text returns a canonical encoding. Two networks with the same preset and rules have the same Text.
func (n *Network) Text() string {
	whole := *cmp.Or(n, &Network{})
	whole.Preset = cmp.Or(whole.Preset, Locked)
	// JSON sorts the keys of maps.
	text, _ := json.Marshal(whole)
	return string(text)
}

// A Duplex is a connection whose two directions can be closed separately.
type Duplex interface {
	io.ReadWriter
	CloseWrite() error
}

// A Question is a DNS query from a guest. Type is A, CNAME, MX, SRV or TXT.
type Question struct{ Name, Type string }

// An Answer is the gate's reply to a Question. It holds no addresses: the guest invents an address for each name, and
// asks the gate to connect by name.
type Answer struct {
	// Missing says that the name does not exist. Refused says that the lookup is not allowed, or has failed.
	Missing, Refused bool
	Records          []Record
}

// A Record is a DNS record. It has either a Text, or a Target with the numbers that its type uses.
type Record struct {
	Text, Target           string
	Priority, Weight, Port uint16
}

// A Secret describes one of a namespace's secrets, without its value.
type Secret struct {
	Name      string    `json:"name"`
	Hosts     []string  `json:"hosts" nullable:"false" doc:"The only ones that it is sent to"`
	Sandbox   string    `json:"sandbox,omitempty" doc:"If set, the only one that may use it"`
	ExpiresAt time.Time `json:"expiresAt,omitzero" required:"false"`
	UpdatedAt time.Time `json:"updatedAt"`
}

// A SealedSecret is a Secret together with its encrypted value.
type SealedSecret struct {
	Secret
	Value []byte `json:"value"`
}

// Reach holds the operator's network settings for a namespace.
type Reach struct {
	Network      *Network          `json:"network,omitempty" doc:"A ceiling: whatever its sandboxes reach, this must allow too. None by default"`
	AllowPrivate []string          `json:"allowPrivate,omitempty" maxItems:"256" doc:"Ranges, addresses, or addresses with a port, that rules may reach although they are not public"`
	Webhooks     map[string]string `json:"webhooks,omitempty" maxProperties:"256" doc:"URLs by name, for rules"`
	Bindings     map[string]string `json:"bindings,omitempty" maxProperties:"256" doc:"URLs by name, for runs"`
}
