package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A document is the part of an OpenAPI document that wiregen reads.
type document struct {
	// Paths has the operations by path, and then by lower-case method.
	Paths      map[string]map[string]*operation
	Components struct{ Schemas map[string]*schema }
}

type operation struct {
	OperationID string
	Parameters  []struct {
		Name, In string
		Required bool
		Schema   *schema
	}
	RequestBody content
	// Responses has the responses by status.
	Responses map[string]content
}

// content is the body of a request or a response, with a schema for each media type.
type content struct {
	Content map[string]struct{ Schema *schema }
}

// jsonSchema returns the schema of the body, or nil if the body is not JSON.
func (c content) jsonSchema() *schema { return c.Content["application/json"].Schema }

type schema struct {
	Ref string `json:"$ref"`
	// Type is the name of a JSON type, or a list of such a name and "null".
	Type                                 any
	Description, Format, ContentEncoding string
	Enum, Required                       []string
	Items                                *schema
	Properties                           map[string]*schema
	// AdditionalProperties is the schema of a map's values, or a boolean.
	AdditionalProperties json.RawMessage
}

// An api is the document in the form that the generators use. Each list is sorted by name.
type api struct {
	public, private []*record
	routes          []*route
}

// A reader turns a document into an api.
type reader struct {
	schemas map[string]*schema
	public  map[string]publicSchema
	// records has the records that have been read so far, by the name of their schema.
	records map[string]*record
}

func readAPI(text []byte, public []publicSchema) (*api, error) {
	var doc document
	if err := json.Unmarshal(text, &doc); err != nil {
		return nil, fmt.Errorf("read the OpenAPI document: %w", err)
	}
	r := &reader{schemas: doc.Components.Schemas, public: map[string]publicSchema{}, records: map[string]*record{}}
	for _, p := range public {
		if r.schemas[p.schema] == nil {
			return nil, fmt.Errorf("the document has no schema %s", p.schema)
		}
		r.public[p.schema] = p
	}
	for _, p := range public {
		r.record(p.schema)
	}

	out := &api{}
	for path, operations := range doc.Paths {
		for method, op := range operations {
			out.routes = append(out.routes, r.route(strings.ToUpper(method), path, op))
		}
	}
	slices.SortFunc(out.routes, func(a, b *route) int { return strings.Compare(a.id, b.id) })

	byName := func(a, b *record) int { return strings.Compare(a.name, b.name) }
	for _, rec := range slices.SortedFunc(maps.Values(r.records), byName) {
		if !rec.public {
			out.private = append(out.private, rec)
			continue
		}
		if err := rec.checkFieldsArePublic(); err != nil {
			return nil, err
		}
		out.public = append(out.public, rec)
	}
	return out, nil
}
