package main

import (
	"fmt"
	"go/format"
	"regexp"
	"strings"
)

func golang(types []*record) ([]byte, error) {
	out := []byte("// " + notice + "\n\npackage sandbar\n\nimport (\n\"encoding/json\"\n\"time\"\n)\n")
	for _, r := range types {
		out = fmt.Appendf(out, "\n// %s is as the HTTP API has it.\ntype %[1]s struct {\n", r.name)
		for _, f := range r.fields {
			if f.doc != "" {
				out = fmt.Appendf(out, "// %s.\n", f.doc)
			}
			if f.enum != nil {
				out = fmt.Appendf(out, "// One of %s.\n", quoted(f.enum, ", "))
			}
			f.nullable = f.nullable || f.kind == named && !f.required
			kind := f.golang(r.input)
			if !wide.MatchString(f.key) {
				kind = strings.Replace(kind, "int64", "int", 1)
			}
			out = fmt.Appendf(
				out,
				"%s %s `json:\"%s%s\"`\n",
				goName(f.key),
				kind,
				f.key,
				map[bool]string{false: ",omitzero"}[f.required],
			)
		}
		out = append(out, "}\n"...)
	}
	return format.Source(out)
}

// wide has the fields whose numbers can pass 31 bits.
var wide = regexp.MustCompile(`(?i)^(size|cursor|epoch|generation|[ug]id)$|(bytes|offset|ms)$`)

var initialism = regexp.MustCompile(`(Id|Url|Cpu|Mb|Pid|Uid|Gid|Ttl|Cidr)($|[A-Z])|^Oa`)

func goName(key string) string {
	return initialism.ReplaceAllStringFunc(strings.ToUpper(key[:1])+key[1:], strings.ToUpper)
}

func (s shape) golang(input bool) string {
	text := map[string]string{"string": "string", moment: "time.Time", binary: "[]byte", "integer": "int64",
		"number": "float64", "boolean": "bool", anything: "json.RawMessage", named: s.name}[s.kind]
	switch {
	case s.kind == anything && input:
		text = "any"
	case s.kind == "array":
		text = "[]" + s.of.golang(input)
	case s.kind == "object":
		text = "map[string]" + s.of.golang(input)
	}
	return map[bool]string{true: "*"}[s.nullable] + text
}
