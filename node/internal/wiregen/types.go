package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// The SDKs have these schemas and those that they refer to. Each name is a promise.
var (
	inputs = strings.Fields(
		"Run OneShot Exec ProcessRequest Spec SpecPatch TerminalRequest TicketRequest SecretRequest",
	)
	outputs = strings.Fields(
		"Result ExecResult Process Logs Sandbox Snapshot FileInfo Change Port Terminal IssuedTicket Language Context " +
			"Secret",
	)
	// renamed leaves the plain names to the SDKs' handles.
	renamed = map[string]string{
		"Sandbox":      "SandboxInfo",
		"Process":      "ProcessInfo",
		"Terminal":     "TerminalInfo",
		"Context":      "CodeContext",
		"IssuedTicket": "Ticket",
	}
)

type schema struct {
	Ref                                  string `json:"$ref"`
	Type                                 any
	Description, Format, ContentEncoding string
	Enum, Required                       []string
	Items                                *schema
	Properties                           map[string]*schema
	AdditionalProperties                 json.RawMessage
}

// A shape is what a value is. Kind is a JSON type, or one of these.
type shape struct {
	kind, name string
	of         *shape
	enum       []string
	nullable   bool
}

const anything, moment, binary, named = "any", "moment", "binary", "named"

type field struct {
	shape
	key, doc string
	required bool
}

// A record is an object with known fields. An input is one that a request can have.
type record struct {
	name   string
	fields []field
	input  bool
}

type reader struct {
	schemas map[string]*schema
	records map[string]*record
	input   bool
}

func read(document []byte) (all []*record, _ error) {
	var whole struct {
		Components struct{ Schemas map[string]*schema }
	}
	if err := json.Unmarshal(document, &whole); err != nil {
		return nil, err
	}
	r := &reader{schemas: whole.Components.Schemas, records: map[string]*record{}}
	for i, name := range slices.Concat(inputs, outputs) {
		r.input = i < len(inputs)
		if r.schemas[name] == nil {
			return nil, fmt.Errorf("the document has no schema %s", name)
		}
		r.record(name)
	}
	for _, name := range slices.Sorted(maps.Keys(r.records)) {
		all = append(all, r.records[name])
	}
	return all, nil
}

func (r *reader) record(name string) string {
	s := r.schemas[name]
	name = cmp.Or(renamed[name], name)
	if r.records[name] == nil {
		made := &record{name: name, input: r.input}
		r.records[name] = made
		for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
			made.fields = append(
				made.fields,
				field{r.shape(s.Properties[key]), key, s.Properties[key].Description, slices.Contains(s.Required, key)},
			)
		}
	}
	return name
}

func (r *reader) shape(s *schema) shape {
	out := shape{enum: s.Enum}
	if kinds, several := s.Type.([]any); several { // a type, and null
		out.kind = kinds[0].(string)
		out.nullable = kinds[0] != "array"
	} else {
		out.kind, _ = s.Type.(string)
	}
	switch {
	case s.Ref != "":
		out.kind, out.name = named, r.record(path.Base(s.Ref))
	case out.kind == "":
		out.kind = anything
	case s.Format == "date-time":
		out.kind = moment
	case s.ContentEncoding == "base64":
		out.kind = binary
	case out.kind == "array":
		out.of = new(r.shape(s.Items))
	case out.kind == "object":
		var values schema
		must(0, json.Unmarshal(s.AdditionalProperties, &values))
		out.of = new(r.shape(&values))
	}
	return out
}

func quoted(words []string, separator string) string {
	return `"` + strings.Join(words, `"`+separator+`"`) + `"`
}
