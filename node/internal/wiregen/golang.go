package main

import (
	"fmt"
	"go/format"
	"regexp"
	"strings"
)

// goTypes returns the Go SDK's public types.
func goTypes(api *api) ([]byte, error) {
	var out source
	for _, rec := range api.public {
		out.line("\n// %s %s.", rec.name, rec.doc)
		out.goStruct(rec)
	}
	return goFile("sandbar", &out)
}

// goRoutes returns the table of routes in package httpapi, which has a function for each route. Bodies and results
// have no types there, because the SDK and the command line each bring their own.
func goRoutes(api *api) ([]byte, error) {
	var out source
	for _, r := range api.routes {
		name := goName(r.id)
		params := out.goParams(r, name+"Query")
		if r.body != nil {
			params = append(params, "body any")
		}
		out.line("\n// %s is %s %s.", name, r.method, r.path)
		out.line("func %s(%s) (r Request) {", name, strings.Join(params, ", "))
		out.line("r.Method = %q", r.method)
		out.line("r.Path = %s", r.goPath())
		for _, p := range r.query {
			add := "addQuery"
			if p.kind == kindArray {
				add = "addQueryList"
			}
			out.line("%s(&r, %q, query.%s)", add, p.key, goName(p.key))
		}
		if r.body != nil {
			out.line("r.JSON = body")
		}
		if r.itemsKey != "" {
			out.line("r.ItemsKey = %q", r.itemsKey)
		}
		out.line("return r\n}")
	}
	return goFile("httpapi", &out)
}

// goFile puts declarations into a formatted file, with the imports that they use.
func goFile(packageName string, declarations *source) ([]byte, error) {
	var out source
	out.line("// %s\n\npackage %s\n\nimport (", notice, packageName)
	for _, used := range []struct{ name, path string }{
		{"json.RawMessage", "encoding/json"},
		{"strconv.Itoa", "strconv"},
		{"time.Time", "time"},
	} {
		if strings.Contains(declarations.String(), used.name) {
			out.line("%q", used.path)
		}
	}
	out.line(")\n%s", declarations)
	return format.Source(out.Bytes())
}

func (s *source) goStruct(rec *record) {
	s.line("type %s struct {", rec.name)
	for _, f := range rec.fields {
		if f.doc != "" {
			s.line("// %s.", f.doc)
		}
		if f.enum != nil {
			s.line("// One of %s.", quoted(f.enum, ", "))
		}
		tag := f.key
		if !f.required {
			tag += ",omitzero"
		}
		s.line("%s %s `json:%q`", goName(f.key), f.goFieldType(rec.input), tag)
	}
	s.line("}")
}

// goParams returns the parameters of a route's function, apart from the body. If the route has a query, goParams
// also declares a struct for the query, named queryType.
func (s *source) goParams(r *route, queryType string) (params []string) {
	for _, p := range r.pathParams {
		params = append(params, p.key+" "+p.goFieldType(true))
	}
	if len(r.query) == 0 {
		return params
	}
	s.line("\n// %s is the query of %s %s. A zero field is not sent.", queryType, r.method, r.path)
	s.line("type %s struct {", queryType)
	for _, p := range r.query {
		s.line("%s %s", goName(p.key), p.goFieldType(true))
	}
	s.line("}")
	return append(params, "query "+queryType)
}

// goPath returns an expression for the route's path.
func (r *route) goPath() string {
	filled := r.fillPath(func(p field) string {
		if p.kind == kindInteger {
			return fmt.Sprintf(`" + strconv.Itoa(%s) + "`, p.key)
		}
		return fmt.Sprintf(`" + segment(%s) + "`, p.key)
	})
	return strings.TrimSuffix(`"`+filled+`"`, ` + ""`)
}

// needsInt64 matches the fields whose numbers can pass 31 bits. Every other integer is an int.
var needsInt64 = regexp.MustCompile(`(?i)^(size|cursor|epoch|generation|[ug]id)$|(bytes|offset|ms)$`)

func (f field) goFieldType(input bool) string {
	if f.kind == kindRecord && !f.required {
		f.nullable = true
	}
	text := f.goType(input)
	if !needsInt64.MatchString(f.key) {
		text = strings.Replace(text, "int64", "int", 1)
	}
	return text
}

var goScalars = map[kind]string{
	kindString:  "string",
	kindInteger: "int64",
	kindNumber:  "float64",
	kindBoolean: "bool",
	kindAny:     "json.RawMessage",
	kindTime:    "time.Time",
	kindBytes:   "[]byte",
}

func (t valueType) goType(input bool) string {
	text := goScalars[t.kind]
	switch {
	case t.kind == kindAny && input:
		text = "any"
	case t.kind == kindRecord:
		text = t.record.name
	case t.kind == kindArray:
		text = "[]" + t.element.goType(input)
	case t.kind == kindMap:
		text = "map[string]" + t.element.goType(input)
	}
	if t.nullable {
		return "*" + text
	}
	return text
}
