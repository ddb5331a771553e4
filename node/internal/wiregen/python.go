package main

import (
	"fmt"
	"regexp"
	"strings"
)

// positional has the fields that the client takes apart from its keyword arguments.
var positional = regexp.MustCompile(
	`^((Run|OneShot)\.(code|bindings)|(Exec|ProcessRequest)\.(command|argv|stdin|stdinBase64)|SecretRequest\.value)$`,
)

var capital = regexp.MustCompile(`[A-Z]`)

// python makes dictionaries of inputs, and frozen dataclasses of the others.
func python(types []*record) []byte {
	out := []byte("# " + notice + `

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Required, TypedDict
`)
	var names []string
	for _, r := range types {
		names = append(names, r.name)
		if r.input {
			out = fmt.Appendf(out, "\n\nclass %s(TypedDict, total=False):\n", r.name)
		} else {
			out = fmt.Appendf(out, "\n\n@dataclass(frozen=True, kw_only=True)\nclass %s:\n", r.name)
		}
		for _, f := range r.fields {
			text := f.python()
			switch {
			case positional.MatchString(r.name + "." + f.key):
				continue
			case r.input && f.required:
				text = "Required[" + text + "]"
			case !r.input && !f.required:
				text = strings.TrimSuffix(text, " | None") + " | None = None"
			}
			out = fmt.Appendf(out, "    %s: %s\n", strings.ToLower(capital.ReplaceAllString(f.key, "_$0")), text)
			if f.doc != "" {
				out = fmt.Appendf(out, "    \"\"\"%s.\"\"\"\n", f.doc)
			}
		}
	}
	return fmt.Appendf(out, "\n\n__all__ = [%s]\n", quoted(names, ", "))
}

func (s shape) python() string {
	text := map[string]string{"string": "str", moment: "datetime", "integer": "int", "number": "float",
		"boolean": "bool", anything: "Any", named: s.name}[s.kind]
	switch {
	case s.enum != nil:
		text = "Literal[" + quoted(s.enum, ", ") + "]"
	case s.kind == "array":
		text = "list[" + s.of.python() + "]"
	case s.kind == "object":
		text = "dict[str, " + s.of.python() + "]"
	}
	return text + map[bool]string{true: " | None"}[s.nullable]
}

var (
	asynchronous = regexp.MustCompile(
		`\b(async |await ` +
			`|Async\B|async(contextmanager)|a(close|closing|read|iter_\w+|next)\b)|(__)a(enter|exit|iter|next)`,
	)
	runtimes = strings.NewReplacer(
		"_awaiting",
		"_blocking",
		"AbstractAsyncContextManager",
		"AbstractContextManager",
	)
)

// synchronous takes the waiting out of a module. What else differs is in _awaiting.py and _blocking.py.
func synchronous(source []byte) []byte {
	return []byte("# " + notice + "\n" + runtimes.Replace(asynchronous.ReplaceAllString(string(source), "$2$3$4$5")))
}
