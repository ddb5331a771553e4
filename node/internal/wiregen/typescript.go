package main

import "fmt"

func typescript(types []*record) []byte {
	out := []byte("// " + notice + "\n")
	for _, r := range types {
		out = fmt.Appendf(out, "\nexport interface %s {\n", r.name)
		for _, f := range r.fields {
			if f.doc != "" {
				out = fmt.Appendf(out, "  /** %s */\n", f.doc)
			}
			out = fmt.Appendf(out, "  %s%s: %s;\n", f.key, map[bool]string{false: "?"}[f.required], f.typescript())
		}
		out = append(out, "}\n"...)
	}
	return out
}

func (s shape) typescript() string {
	text := map[string]string{"string": "string", moment: "string", binary: "string", "integer": "number",
		"number": "number", "boolean": "boolean", anything: "unknown", named: s.name}[s.kind]
	switch {
	case s.enum != nil:
		text = quoted(s.enum, " | ")
	case s.kind == "array":
		text = s.of.typescript() + "[]"
	case s.kind == "object":
		text = "Record<string, " + s.of.typescript() + ">"
	}
	return text + map[bool]string{true: " | null"}[s.nullable]
}
