package main

import (
	"fmt"
	"regexp"
	"strings"
)

// ownArgument matches the fields that the Python client's methods take as arguments of their own. The dictionaries
// of keyword arguments leave these fields out.
var ownArgument = regexp.MustCompile(
	`^((Run|OneShot)\.(code|bindings)|(Exec|ProcessRequest)\.(command|argv|stdin|stdinBase64)|SecretRequest\.value)$`,
)

// pythonTypes returns the Python SDK's public types: a dictionary for an input, and a frozen dataclass for any other.
func pythonTypes(api *api) []byte {
	var out source
	out.line(`# %s

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Required, TypedDict`, notice)
	var names []string
	for _, rec := range api.public {
		names = append(names, rec.name)
		out.pythonClass(rec)
	}
	out.line("\n\n__all__ = [%s]", quoted(names, ", "))
	return out.Bytes()
}

func (s *source) pythonClass(rec *record) {
	if rec.input {
		s.line("\n\nclass %s(TypedDict, total=False):", rec.name)
	} else {
		s.line("\n\n@dataclass(frozen=True, kw_only=True)\nclass %s:", rec.name)
	}
	s.line(`    """%s %s."""`+"\n", rec.name, rec.doc)
	for _, f := range rec.fields {
		text := f.pythonType(false)
		switch {
		case ownArgument.MatchString(rec.name + "." + f.key):
			continue
		case rec.input && f.required:
			text = "Required[" + text + "]"
		case !rec.input && !f.required:
			text = pythonOptional(text)
		}
		s.line("    %s: %s", snakeCase(f.key), text)
		if f.doc != "" {
			s.line(`    """%s."""`, f.doc)
		}
	}
}

// pythonRoutes returns the Python SDK's table of routes, which has a function for each route, and the private types.
// A private type describes plain JSON, and exists only for the type checker, so that it adds no time to an import.
func pythonRoutes(api *api) []byte {
	var out source
	out.line(`# %s

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

from .._codec import Encoded
from .._request import Request, segment
from . import wire

if TYPE_CHECKING:`, notice)
	for _, rec := range api.private {
		// Only this form of TypedDict can have a key that is a keyword, such as "from".
		out.line("    %s = TypedDict(%[1]q, {", rec.pythonName())
		for _, f := range rec.fields {
			text := f.pythonType(true)
			if !f.required {
				text = "NotRequired[" + text + "]"
			}
			out.line("        %q: %s,", f.key, text)
		}
		out.line("    })")
	}
	for _, r := range api.routes {
		out.pythonRoute(r)
	}
	return out.Bytes()
}

func (s *source) pythonRoute(r *route) {
	path := r.fillPath(func(p field) string {
		if p.kind == kindInteger {
			return "{" + snakeCase(p.key) + ":d}"
		}
		return "{segment(" + snakeCase(p.key) + ")}"
	})
	request := fmt.Sprintf("%q, %q", r.method, path)
	if len(r.pathParams) > 0 {
		request = fmt.Sprintf("%q, f%q", r.method, path)
	}
	var params []string
	for _, p := range r.pathParams {
		params = append(params, snakeCase(p.key)+": "+p.pythonType(true))
	}
	if r.body != nil {
		bodyType := r.body.pythonName()
		if r.body.public {
			bodyType = "Encoded[" + bodyType + "]"
		}
		params = append(params, "body: "+bodyType)
		request += ", json=body"
	}
	if len(r.query) > 0 {
		params = append(params, "*")
		var entries []string
		for _, p := range r.query {
			text := p.pythonType(true)
			if !p.required {
				text = pythonOptional(text)
			}
			params = append(params, snakeCase(p.key)+": "+text)
			entries = append(entries, fmt.Sprintf("%q: %s", p.key, snakeCase(p.key)))
		}
		request += ", query={" + strings.Join(entries, ", ") + "}"
	}
	result := "None"
	if r.result != nil {
		result = r.result.pythonName()
	}
	if r.result != nil && r.result.public {
		request += ", result_type=" + result
	}
	if r.itemsKey != "" {
		result = "list[" + result + "]"
		request += fmt.Sprintf(", items_key=%q", r.itemsKey)
	}
	s.line("\n\ndef %s(%s) -> Request[%s]:", snakeCase(r.id), strings.Join(params, ", "), result)
	s.line("    return Request(%s)", request)
}

// pythonName returns the name of a record in the table of routes.
func (rec *record) pythonName() string {
	if rec.public {
		return "wire." + rec.name
	}
	return "_" + rec.name
}

// pythonOptional returns the annotation and the default of a value that may be left out.
func pythonOptional(typeName string) string {
	return strings.TrimSuffix(typeName, " | None") + " | None = None"
}

var pythonScalars = map[kind]string{
	kindString:  "str",
	kindInteger: "int",
	kindNumber:  "float",
	kindBoolean: "bool",
	kindAny:     "Any",
	kindTime:    "datetime",
	kindBytes:   "str",
}

// pythonType returns the type of a value as the SDK's users see it, or with plainJSON, as json.loads returns it.
func (t valueType) pythonType(plainJSON bool) string {
	text := pythonScalars[t.kind]
	switch {
	case t.enum != nil:
		text = "Literal[" + quoted(t.enum, ", ") + "]"
	case t.kind == kindTime && plainJSON:
		text = "str"
	case t.kind == kindRecord && plainJSON:
		text = "dict[str, Any]"
	case t.kind == kindRecord:
		text = t.record.name
	case t.kind == kindArray:
		text = "list[" + t.element.pythonType(plainJSON) + "]"
	case t.kind == kindMap:
		text = "dict[str, " + t.element.pythonType(plainJSON) + "]"
	}
	if t.nullable {
		return text + " | None"
	}
	return text
}
