package sandbox

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// MaxCallBytes bounds the JSON of a call's arguments, and the JSON of its result.
const MaxCallBytes = 8 << 20

// A Call is one call of a binding by a sandbox's code: env.Binding.Method(...Args), or env.Binding(...Args).
type Call struct {
	// ID is set if the client answers the call over its WebSocket.
	ID      uint64          `json:"id,omitempty"`
	Binding string          `json:"binding"`
	Method  string          `json:"method,omitempty"`
	Args    json.RawMessage `json:"args"`
}

// Name returns "binding" or "binding.method", which is the form that Run.Bindings uses.
func (c Call) Name() string { return strings.TrimSuffix(c.Binding+"."+c.Method, ".") }

// A Return is a caller's answer to a Call.
type Return struct {
	ID     uint64          `json:"id"`
	Result json.RawMessage `json:"result,omitempty"`
	Error  *string         `json:"error,omitempty"`
}

var bindingPattern = regexp.MustCompile(`^[A-Za-z_$][A-Za-z0-9_$]{0,63}(\.[A-Za-z_$][A-Za-z0-9_$-]{0,127})?$`)

// CheckBinding refuses a name that has neither the form "binding" nor the form "binding.method".
func CheckBinding(field, name string) error {
	if !bindingPattern.MatchString(name) {
		return Invalid.Errorf(
			"%s has %.80q; give an identifier such as db, or one with a method, such as db.query",
			field,
			name,
		)
	}
	return nil
}

// Grants reports whether a list of bindings allows the named call. An entry without a method allows every method.
func Grants(bindings []string, name string) bool {
	whole, _, _ := strings.Cut(name, ".")
	return slices.Contains(bindings, name) || slices.Contains(bindings, whole)
}
