package main

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
)

// A schema is the part of a JSON Schema that the page shows.
type schema struct {
	Ref string `json:"$ref"`
	// Type is the name of a JSON type, or a list of such a name and "null".
	Type                                 any
	Description, Format, ContentEncoding string
	Items                                *schema
	Properties                           map[string]schema
	Required                             []string
	// AdditionalProperties is the schema of a map's values, or a boolean.
	AdditionalProperties json.RawMessage

	Enum    []any
	Pattern string
	Default json.RawMessage
	// A bound is empty if the schema does not set it.
	Minimum, Maximum             json.Number
	MinLength, MaxLength         json.Number
	MinItems, MaxItems           json.Number
	MinProperties, MaxProperties json.Number
}

// jsonType returns the name of the schema's JSON type, and whether the schema also allows null.
func (s schema) jsonType() (name string, nullable bool) {
	names, isList := s.Type.([]any)
	if !isList {
		names = []any{s.Type}
	}
	for _, n := range names {
		if n == "null" {
			nullable = true
		} else {
			name, _ = n.(string)
		}
	}
	return name, nullable
}

// typeName describes the schema's type in words. A named schema becomes a link to its section.
func (s schema) typeName() string {
	name, nullable := s.jsonType()
	var values schema
	switch {
	case s.Ref != "":
		name = link(path.Base(s.Ref))
	case s.Items != nil:
		// Every Go slice is nullable in the document, so saying so would tell the reader nothing.
		return "list of " + s.Items.typeName()
	case json.Unmarshal(s.AdditionalProperties, &values) == nil:
		name = "map of " + values.typeName()
	case s.Format == "date-time":
		name = "time"
	case s.Format == "binary":
		name = "bytes"
	case s.ContentEncoding == "base64":
		name = "base64 string"
	case name == "":
		name = "any JSON"
	}
	if nullable {
		return name + " or null"
	}
	return name
}

// constraints describes, in sentences, which values the schema allows and which is its default.
func (s schema) constraints() string {
	var sentences []string
	if len(s.Enum) > 0 {
		sentences = append(sentences, "The values are "+codeList(s.Enum)+".")
	}
	if s.Pattern != "" {
		sentences = append(sentences, "The value must match "+code(s.Pattern)+".")
	}
	sentences = append(sentences,
		bounds("The value", s.Minimum, s.Maximum),
		bounds("The length", s.MinLength, s.MaxLength),
		bounds("The number of items", s.MinItems, s.MaxItems),
		bounds("The number of entries", s.MinProperties, s.MaxProperties),
	)
	if s.Default != nil {
		sentences = append(sentences, "The default is "+code(string(s.Default))+".")
	}
	if s.Items != nil && s.Items.constraints() != "" {
		sentences = append(sentences, "For each item: "+s.Items.constraints())
	}
	return join(sentences...)
}

func codeList(values []any) string {
	var quoted []string
	for _, value := range values {
		quoted = append(quoted, code(fmt.Sprint(value)))
	}
	return strings.Join(quoted, ", ")
}

// bounds returns a sentence about the range of a subject, or nothing if the subject has no bounds.
func bounds(subject string, least, most json.Number) string {
	switch {
	case least != "" && most != "":
		return fmt.Sprintf("%s is from %s to %s.", subject, least, most)
	case least != "":
		return fmt.Sprintf("%s is at least %s.", subject, least)
	case most != "":
		return fmt.Sprintf("%s is at most %s.", subject, most)
	}
	return ""
}
