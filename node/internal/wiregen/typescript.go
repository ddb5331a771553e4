package main

import (
	"fmt"
	"strings"
)

// typescriptTypes returns the TypeScript SDK's public types.
func typescriptTypes(api *api) []byte {
	var out source
	out.line("// %s", notice)
	for _, rec := range api.public {
		out.line("\n/** %s %s. */", rec.name, rec.doc)
		out.line("export interface %s {", rec.name)
		for _, f := range rec.fields {
			if f.doc != "" {
				out.line("  /** %s */", f.doc)
			}
			out.line("  %s;", f.typescriptProperty(""))
		}
		out.line("}")
	}
	return out.Bytes()
}

// typescriptWire is the prefix of a public type in the table of routes.
const typescriptWire = "wire."

// typescriptRoutes returns the TypeScript SDK's table of routes, which has a function for each route, and the private
// types. All of it is marked as internal, which keeps it out of the published declarations.
func typescriptRoutes(api *api) []byte {
	var out source
	out.line("// %s\n", notice)
	out.line(`import { segment, type Request } from "../request.js";`)
	out.line(`import type * as wire from "./wire.js";`)
	for _, r := range api.routes {
		out.typescriptRoute(r)
	}
	for _, rec := range api.private {
		out.line("\n/** @internal */\nexport interface %s {", rec.name)
		for _, f := range rec.fields {
			out.line("  %s;", f.typescriptProperty(typescriptWire))
		}
		out.line("}")
	}
	return out.Bytes()
}

func (s *source) typescriptRoute(r *route) {
	path := r.fillPath(func(p field) string {
		if p.kind == kindString {
			return "${segment(" + p.key + ")}"
		}
		return "${segment(String(" + p.key + "))}"
	})
	request := fmt.Sprintf("method: %q, path: `%s`", r.method, path)
	var params []string
	for _, p := range r.pathParams {
		params = append(params, p.key+": "+p.typescriptType(typescriptWire))
	}
	if len(r.query) > 0 {
		var properties []string
		for _, p := range r.query {
			properties = append(properties, p.typescriptProperty(typescriptWire))
		}
		params = append(params, "query: { "+strings.Join(properties, "; ")+" }")
		request += ", query"
	}
	if r.body != nil {
		params = append(params, "body: "+r.body.typescriptName(typescriptWire))
		request += ", json: body"
	}
	result := "void"
	if r.result != nil {
		result = r.result.typescriptName(typescriptWire)
	}
	if r.itemsKey != "" {
		result += "[]"
		request += fmt.Sprintf(", itemsKey: %q", r.itemsKey)
	}
	s.line("\n/** @internal */")
	s.line("export function %s(%s): Request<%s> {", r.id, strings.Join(params, ", "), result)
	s.line("  return { %s };\n}", request)
}

// typescriptName returns the record's name, after publicPrefix if the record is public.
func (rec *record) typescriptName(publicPrefix string) string {
	if rec.public {
		return publicPrefix + rec.name
	}
	return rec.name
}

func (f field) typescriptProperty(publicPrefix string) string {
	if f.required {
		return f.key + ": " + f.typescriptType(publicPrefix)
	}
	return f.key + "?: " + f.typescriptType(publicPrefix)
}

var typescriptScalars = map[kind]string{
	kindString:  "string",
	kindInteger: "number",
	kindNumber:  "number",
	kindBoolean: "boolean",
	kindAny:     "unknown",
	kindTime:    "string",
	kindBytes:   "string",
}

func (t valueType) typescriptType(publicPrefix string) string {
	text := typescriptScalars[t.kind]
	switch {
	case t.enum != nil:
		text = quoted(t.enum, " | ")
	case t.kind == kindRecord:
		text = t.record.typescriptName(publicPrefix)
	case t.kind == kindArray && (t.element.enum != nil || t.element.nullable):
		text = "(" + t.element.typescriptType(publicPrefix) + ")[]"
	case t.kind == kindArray:
		text = t.element.typescriptType(publicPrefix) + "[]"
	case t.kind == kindMap:
		text = "Record<string, " + t.element.typescriptType(publicPrefix) + ">"
	}
	if t.nullable {
		return text + " | null"
	}
	return text
}
