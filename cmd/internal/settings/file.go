package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

func loadFile(flags *pflag.FlagSet, path string, sources Sources) error {
	data, err := read(path)
	if err != nil {
		return fmt.Errorf("--%s: %w", File, err)
	}
	return parse(flags, path, data, sources)
}

// parse sets flags from the content of a configuration file. It reports every mistake, and not only the first.
func parse(flags *pflag.FlagSet, path string, data []byte, sources Sources) (mistakes error) {
	var document yaml.Node
	in := yaml.NewDecoder(bytes.NewReader(data))
	if err := in.Decode(&document); err == io.EOF || err == nil && document.Content[0].Tag == "!!null" {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	} else if document.Content[0].Kind != yaml.MappingNode || in.Decode(new(any)) != io.EOF {
		return fmt.Errorf(`%s must be one list of settings, each like "region: fra"`, path)
	}
	lines := map[string]int{}
	for pairs, count := document.Content[0].Content, 0; len(pairs) > 0 && count < 20; pairs = pairs[2:] {
		key := pairs[0]
		value := pairs[1]
		name := strings.ReplaceAll(strings.ToLower(key.Value), "_", "-")
		f := flags.Lookup(name)
		place := fmt.Sprintf("%s:%d: %.60s", path, key.Line, key.Value)
		var err error
		switch {
		case f == nil || name == File || !IsSetting(f):
			err = fmt.Errorf("%s is not a setting; %s", place, advice(flags, name))
		case lines[name] != 0:
			err = fmt.Errorf("%s is also on line %d; keep one", place, lines[name])
		case sources[name] == Default && value.Tag != "!!null" && (value.Kind != yaml.ScalarNode || value.Value != ""):
			sources[name], err = InFile, take(f, place, filepath.Dir(path), value)
		}
		lines[name] = key.Line
		if err != nil {
			mistakes = errors.Join(mistakes, err)
			count = count + 1
		}
	}
	return mistakes
}

func advice(flags *pflag.FlagSet, name string) string {
	if flags.Lookup(name+"-file") != nil {
		return fmt.Sprintf("put the secret in a file of its own, and name that with %s-file", name)
	}
	known := &cobra.Command{SuggestionsMinimumDistance: 2}
	flags.VisitAll(func(f *pflag.Flag) {
		known.AddCommand(&cobra.Command{Use: f.Name, Run: func(*cobra.Command, []string) {}})
	})
	if like := known.SuggestionsFor(name[:min(len(name), 60)]); len(like) > 0 && name != "" && like[0] != name {
		return "did you mean " + like[0] + "?"
	}
	return `"sandbar config reference" lists them`
}

func take(f *pflag.Flag, place, dir string, value *yaml.Node) error {
	if f.Value.Type() == "yaml" && value.Kind != yaml.ScalarNode {
		text, err := yaml.Marshal(value)
		return errors.Join(err, set(f, place, string(text)))
	}
	items := []*yaml.Node{value}
	if _, isList := f.Value.(pflag.SliceValue); isList && value.Kind == yaml.SequenceNode {
		items = value.Content
	}
	for _, item := range items {
		if item.Kind != yaml.ScalarNode {
			return fmt.Errorf(
				"%s takes a plain value; put quotes around one that has brackets, a star or a colon and a space",
				place,
			)
		}
		text := strings.TrimSpace(item.Value)
		if f.Annotations["path"] != nil && text != "" && !filepath.IsAbs(text) {
			text = filepath.Join(dir, text)
		}
		if err := set(f, place, text); err != nil {
			return err
		}
	}
	return nil
}
