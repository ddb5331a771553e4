package sandbox

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// MaxCallBytes bounds a call's arguments, and its value, as JSON.
const MaxCallBytes = 8 << 20

// A Call is code's call of a binding: env.Binding.Method(...Args), or env.Binding(...Args).
type Call struct {
	// ID is set for a caller that answers over its WebSocket.
	ID      uint64          `json:"id,omitempty"`
	Binding string          `json:"binding"`
	Method  string          `json:"method,omitempty"`
	Args    json.RawMessage `json:"args"`
}

// Name is as in a run's bindings.
func (c Call) Name() string { return strings.TrimSuffix(c.Binding+"."+c.Method, ".") }

// A Return is a caller's answer to a Call.
type Return struct {
	ID     uint64          `json:"id"`
	Result json.RawMessage `json:"result,omitempty"`
	Error  *string         `json:"error,omitempty"`
}

var bindingPattern = regexp.MustCompile(`^[A-Za-z_$][A-Za-z0-9_$]{0,63}(\.[A-Za-z_$][A-Za-z0-9_$-]{0,127})?$`)

// CheckBinding refuses what is neither a binding's name, nor that with a method's.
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

// Grants reports whether a list of bindings includes one, or a method of one.
func Grants(bindings []string, name string) bool {
	whole, _, _ := strings.Cut(name, ".")
	return slices.Contains(bindings, name) || slices.Contains(bindings, whole)
}
