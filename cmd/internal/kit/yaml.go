package kit

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxNodes is far more than any kit needs. It bounds how far YAML aliases can multiply a document.
const maxNodes = 100_000

// A decoder fills the API's own types from YAML, and matches keys to their JSON names in any letter case. The YAML
// library would need a copy of each type, and would read 0755 and 1.10 as numbers where text is meant.
type decoder struct{ nodes int }

func at(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
}

func (d *decoder) decode(n *yaml.Node, into reflect.Value, name string) error {
	d.nodes++
	if d.nodes > maxNodes {
		return at(n, "the kit has more than %d values", maxNodes)
	}
	if n.Kind == yaml.AliasNode {
		return d.decode(n.Alias, into, name)
	}
	if n.ShortTag() == "!!null" {
		return nil
	}
	if short, ok := into.Addr().Interface().(encoding.TextUnmarshaler); ok && n.Kind == yaml.ScalarNode {
		return short.UnmarshalText([]byte(n.Value))
	}
	switch kind := into.Kind(); {
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return d.decode(n, into.Elem(), name)
	case kind == reflect.Slice:
		items := n.Content
		if n.Kind != yaml.SequenceNode { // A single value stands for a list of one item.
			items = []*yaml.Node{n}
		}
		into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
		for i, item := range items {
			if err := d.decode(item, into.Index(i), name); err != nil {
				return err
			}
		}
	case kind == reflect.Struct || kind == reflect.Map:
		return d.mapping(n, into, name)
	case n.Kind != yaml.ScalarNode:
		return at(n, "%s takes one value; put it in quotes if it has a colon or starts with a bracket", name)
	case kind == reflect.String:
		into.SetString(n.Value)
	case n.Decode(into.Addr().Interface()) != nil:
		return at(n, "%s is %.40q, which is no %s", name, n.Value, kind)
	}
	return nil
}

func (d *decoder) mapping(n *yaml.Node, into reflect.Value, name string) error {
	if n.Kind != yaml.MappingNode {
		return at(n, "%s takes keys and values", name)
	}
	if into.Kind() == reflect.Map {
		into.Set(reflect.MakeMap(into.Type()))
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0].Value
		value := reflect.Value{}
		choices := false
		if into.Kind() == reflect.Map {
			value = reflect.New(into.Type().Elem()).Elem()
		} else {
			var known []string
			for field := range into.Type().Fields() {
				tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				known = append(known, tag)
				if strings.EqualFold(tag, key) {
					key, value, choices = tag, into.FieldByIndex(field.Index), field.Tag.Get("enum") != ""
				}
			}
			if !value.IsValid() {
				return at(pair[0], "%s has the unknown key %.80q; it takes %s", name, key, strings.Join(known, ", "))
			}
		}
		if seen[key] {
			return at(pair[0], "%s has the key %.80q twice", name, key)
		}
		if err := d.decode(pair[1], value, key); err != nil {
			return err
		}
		seen[key] = true
		if into.Kind() == reflect.Map {
			into.SetMapIndex(reflect.ValueOf(key), value)
		} else if choices {
			value.SetString(strings.ToLower(value.String()))
		}
	}
	return nil
}
