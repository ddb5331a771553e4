package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
)

// A kind is a JSON type, or a special case of one for which some language has a type of its own.
type kind string

const (
	kindString  kind = "string"
	kindInteger kind = "integer"
	kindNumber  kind = "number"
	kindBoolean kind = "boolean"
	kindArray   kind = "array"
	kindMap     kind = "object"
	kindAny     kind = "any"    // any JSON value
	kindTime    kind = "time"   // a string in the form of RFC 3339
	kindBytes   kind = "bytes"  // a string in base64
	kindRecord  kind = "record" // a reference to a named schema
)

// A valueType is the type of a field or of a parameter.
type valueType struct {
	kind kind
	// record is set for kindRecord.
	record *record
	// element is set for kindArray and kindMap.
	element  *valueType
	enum     []string
	nullable bool
}

// A field is a property of a record, or a parameter of a route.
type field struct {
	valueType
	key, doc string
	required bool
}

// A record is an object with known fields. See publicSchema for doc and input.
type record struct {
	name, doc     string
	fields        []field
	public, input bool
}

// record returns the record of the named schema, and reads the schema on first use.
func (r *reader) record(name string) *record {
	if known := r.records[name]; known != nil {
		return known
	}
	p, isPublic := r.public[name]
	rec := &record{name: cmp.Or(p.exportAs, name), doc: p.doc, public: isPublic, input: p.input}
	r.records[name] = rec
	s := r.schemas[name]
	for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
		rec.fields = append(rec.fields, field{
			valueType: r.valueType(s.Properties[key]),
			key:       key,
			doc:       s.Properties[key].Description,
			required:  slices.Contains(s.Required, key),
		})
	}
	return rec
}

func (r *reader) valueType(s *schema) valueType {
	t := valueType{enum: s.Enum}
	switch name := s.Type.(type) {
	case string:
		t.kind = kind(name)
	case []any:
		t.kind = kind(name[0].(string))
		// The document lets every array be null, because a Go slice can be nil. The SDKs ignore that.
		t.nullable = t.kind != kindArray
	}
	switch {
	case s.Ref != "":
		t.kind = kindRecord
		t.record = r.record(path.Base(s.Ref))
	case t.kind == "":
		t.kind = kindAny
	case s.Format == "date-time":
		t.kind = kindTime
	case s.ContentEncoding == "base64":
		t.kind = kindBytes
	case t.kind == kindArray:
		t.element = new(r.valueType(s.Items))
	case t.kind == kindMap:
		var values schema
		if json.Unmarshal(s.AdditionalProperties, &values) != nil { // the values have no schema
			return valueType{kind: kindAny}
		}
		t.element = new(r.valueType(&values))
	}
	return t
}

// checkFieldsArePublic fails if a field has a type that the SDKs' users could not name.
func (rec *record) checkFieldsArePublic() error {
	for _, f := range rec.fields {
		t := f.valueType
		for t.element != nil {
			t = *t.element
		}
		if t.kind == kindRecord && !t.record.public {
			return fmt.Errorf("the public %s.%s needs %s; add that to publicSchemas", rec.name, f.key, t.record.name)
		}
	}
	return nil
}
