package main

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A route is one operation of the HTTP API.
type route struct {
	// id is the operation's ID in the document, such as statFile.
	id, method, path string
	// pathParams are in the order in which the path has them.
	pathParams, query []field
	// body is nil if the request has no body, or one that is not JSON.
	body *record
	// result is nil if the response has no body, or one that is not JSON. For a list, it is the type of an item.
	result *record
	// itemsKey is set if the response is a list. It names the field that has the items.
	itemsKey string
}

// placeholder matches a parameter in a path, such as {name}.
var placeholder = regexp.MustCompile(`\{(\w+)\}`)

// existingParam is the query parameter that forbids a request to create its sandbox. Every route of a sandbox has
// it, and each SDK sets it in one place, so the tables leave it out.
const existingParam = "existing"

func (r *reader) route(method, path string, op *operation) *route {
	out := &route{id: op.OperationID, method: method, path: path}
	for _, p := range op.Parameters {
		f := field{valueType: r.valueType(p.Schema), key: p.Name, required: p.Required}
		switch {
		case p.In == "path":
			out.pathParams = append(out.pathParams, f)
		case p.In == "query" && p.Name != existingParam:
			out.query = append(out.query, f)
		}
	}
	slices.SortFunc(out.pathParams, func(a, b field) int {
		return strings.Index(path, "{"+a.key+"}") - strings.Index(path, "{"+b.key+"}")
	})
	if body := op.RequestBody.jsonSchema(); body != nil {
		out.body = r.valueType(body).record
	}
	if result := op.resultSchema(); result != nil {
		out.result, out.itemsKey = r.result(result)
	}
	return out
}

// resultSchema returns the schema of a successful JSON response, or nil if the operation has none.
func (op *operation) resultSchema() *schema {
	for _, status := range slices.Sorted(maps.Keys(op.Responses)) {
		if s := op.Responses[status].jsonSchema(); s != nil && strings.HasPrefix(status, "2") {
			return s
		}
	}
	return nil
}

// result returns the type of a response. A response is a list if it has one array of records and otherwise at most
// the cursor of the next page. For a list, result returns the type of the items, and the key of the array.
func (r *reader) result(s *schema) (_ *record, itemsKey string) {
	if s.Ref == "" {
		return nil, ""
	}
	name := path.Base(s.Ref)
	properties := maps.Clone(r.schemas[name].Properties)
	delete(properties, "nextCursor")
	for key, property := range properties {
		if len(properties) == 1 && property.Items != nil && property.Items.Ref != "" {
			return r.valueType(property.Items).record, key
		}
	}
	return r.record(name), ""
}

// fillPath returns the route's path, with each parameter replaced by the code that expression gives for it.
func (r *route) fillPath(expression func(param field) string) string {
	return placeholder.ReplaceAllStringFunc(r.path, func(found string) string {
		i := slices.IndexFunc(r.pathParams, func(p field) bool { return "{"+p.key+"}" == found })
		return expression(r.pathParams[i])
	})
}
