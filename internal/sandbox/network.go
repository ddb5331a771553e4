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
	Preset string `json:"preset,omitempty" enum:"locked,balanced,open" doc:"The preset decides the requests that no rule matches. The default is locked"`
	Rules  []Rule `json:"rules,omitempty" maxItems:"256" doc:"The first rule that matches a request decides it"`
}

// A Rule matches a request if every field that is set matches.
type Rule struct {
	Host    string   `json:"host,omitempty" maxLength:"300" doc:"A host name, *.example.com for every name below example.com, or * for every name and address. Give either host or cidr"`
	CIDR    string   `json:"cidr,omitempty" maxLength:"64" doc:"A range of IP addresses, or a single address"`
	Ports   []int    `json:"ports,omitempty" maxItems:"64" minimum:"1" maximum:"65535"`
	Methods []string `json:"methods,omitempty" maxItems:"16"`
	Paths   []string `json:"paths,omitempty" maxItems:"64" doc:"Patterns for the request's path, without its query. A * stands for any text, including slashes"`
	Action  string   `json:"action,omitempty" enum:"allow,deny" doc:"What to do with a matching request. The default is allow"`

	Headers   map[string]string `json:"headers,omitempty" doc:"Headers to set on each matching request. A value may contain ${secret:NAME} and ${identity}"`
	BasicAuth *BasicAuth        `json:"basicAuth,omitempty"`
	OAuth2    *OAuth2           `json:"oauth2,omitempty"`
	Audience  string            `json:"audience,omitempty" maxLength:"256" doc:"The audience of the ${identity} token. The default is https:// followed by the request's host"`
	Cleartext bool              `json:"cleartext,omitempty" doc:"Whether credentials may also be sent over plain HTTP"`
	Webhook   string            `json:"webhook,omitempty" maxLength:"64" doc:"The name of one of the namespace's webhooks, which receives the request in place of the request's host"`
}

// BasicAuth becomes an Authorization header.
type BasicAuth struct {
	User     string `json:"user" required:"false" doc:"The user name, which may contain ${secret:NAME}"`
	Password string `json:"password" required:"false" doc:"The password, which may contain ${secret:NAME} and ${identity}"`
}

// OAuth2 is a client whose access token becomes an Authorization header.
type OAuth2 struct {
	TokenURL     string            `json:"tokenUrl"`
	ClientID     string            `json:"clientId"`
	ClientSecret string            `json:"clientSecret" doc:"The client secret, written as ${secret:NAME}. That secret must be bound to both the rule's host and the token endpoint's host"`
	Scopes       []string          `json:"scopes,omitempty"`
	Params       map[string]string `json:"params,omitempty" doc:"Further parameters for the token request, such as audience"`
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
	Hosts     []string  `json:"hosts" nullable:"false" doc:"The only hosts to which the secret is sent"`
	Sandbox   string    `json:"sandbox,omitempty" doc:"If set, the only sandbox that may use the secret"`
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
	Network      *Network          `json:"network,omitempty" doc:"A ceiling for the namespace. A sandbox reaches only what this policy allows too. By default there is no ceiling"`
	AllowPrivate []string          `json:"allowPrivate,omitempty" maxItems:"256" doc:"The private destinations that rules may reach. Each is a range, an address, or an address with a port"`
	Webhooks     map[string]string `json:"webhooks,omitempty" maxProperties:"256" doc:"The URLs of the webhooks that network rules can use, by name"`
	Bindings     map[string]string `json:"bindings,omitempty" maxProperties:"256" doc:"The URLs of the bindings that runs can use, by name"`
}
