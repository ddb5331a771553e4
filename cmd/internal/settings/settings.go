// Package settings gives a command's flags their values from the environment and from a YAML file. A flag wins over the
// environment, and the environment wins over the file.
package settings

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// File is the name of the flag that names the configuration file.
const File = "config"

// A Source is where a setting's value came from. A higher Source wins over a lower.
type Source int

const (
	Default Source = iota
	InFile
	InEnvironment
	OnCommandLine
)

func (s Source) String() string { return [...]string{"default", "file", "environment", "flag"}[s] }

// Sources has the Source of each setting, by the name of its flag.
type Sources map[string]Source

// Variable returns the name that a flag has in the environment.
func Variable(flag string) string {
	return "SANDBAR_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Load sets each flag that is not on the command line from the environment or the file. It does not mark those flags as
// changed.
func Load(flags *pflag.FlagSet) (sources Sources, err error) {
	sources = Sources{}
	flags.VisitAll(func(f *pflag.Flag) {
		if text := strings.TrimSpace(os.Getenv(Variable(f.Name))); f.Changed {
			sources[f.Name] = OnCommandLine
		} else if text != "" && IsSetting(f) {
			sources[f.Name] = InEnvironment
			if err == nil {
				err = set(f, Variable(f.Name), text)
			}
		}
	})
	if file := flags.Lookup(File); err == nil && file != nil && file.Value.String() != "" {
		err = loadFile(flags, file.Value.String(), sources)
	}
	return sources, err
}

// IsSetting reports whether a flag can be set from the environment and the file.
func IsSetting(f *pflag.Flag) bool { return f.Name != "help" && f.Annotations["local"] == nil }

// Local marks flags that can be set only on the command line.
func Local(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flags.SetAnnotation(name, "local", []string{})
	}
}

// Paths marks flags whose values are paths. In a configuration file, a relative path starts at that file's directory.
func Paths(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flags.SetAnnotation(name, "path", []string{})
	}
}

// set sets a flag. If the value is wrong, the error says where the value came from, but does not repeat a value that
// may be secret.
func set(f *pflag.Flag, place, text string) error {
	if f.Value.Type() == "bool" {
		text = strings.ToLower(text)
		switch text {
		case "yes", "on":
			text = "true"
		case "no", "off":
			text = "false"
		}
	}
	err := f.Value.Set(text)
	_, numeric := errors.AsType[*strconv.NumError](err)
	if numeric && f.Value.Type() == "bool" {
		return fmt.Errorf("%s is %.40q; use true or false", place, text)
	}
	if numeric {
		return fmt.Errorf("%s is %.40q; give a plain number", place, text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", place, err)
	}
	return nil
}

// Secret returns a secret from its environment variable, or from the file that the flag NAME-file names, whichever has
// the higher Source.
func Secret(flags *pflag.FlagSet, sources Sources, name string) (string, error) {
	file := flags.Lookup(name + "-file")
	value := strings.TrimSpace(os.Getenv(Variable(name)))
	switch source := sources[file.Name]; {
	case file.Value.String() == "" || value != "" && source < InEnvironment:
		return value, nil
	case value != "" && source == InEnvironment:
		return "", fmt.Errorf("both %s and %s are set; unset one", Variable(name), Variable(file.Name))
	}
	value, err := ReadSecret(file.Value.String())
	if err != nil {
		return "", fmt.Errorf("--%s: %w", file.Name, err)
	}
	return value, nil
}

// ReadSecret returns a file's text, without the white space around it.
func ReadSecret(path string) (string, error) {
	data, err := read(path)
	if secret := strings.TrimSpace(string(data)); err != nil || secret != "" {
		return secret, err
	}
	return "", fmt.Errorf("%s is empty; put the secret in it", path)
}

const maxFile = 1 << 20

func read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; give a file that user %d can read", err, os.Geteuid())
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB", path)
	}
	return data, err
}

// A Duration is the value of a flag that takes a duration. For a bare number, its error says that the unit is missing.
type Duration struct{ *time.Duration }

func (Duration) Type() string { return "duration" }

func (d Duration) Set(text string) (err error) {
	if _, notNumber := strconv.ParseFloat(text, 64); notNumber == nil && text != "0" {
		return fmt.Errorf("%.20s has no unit; write %[1]ss for seconds, or %[1]sm for minutes", text)
	}
	*d.Duration, err = time.ParseDuration(strings.ToLower(text))
	if err != nil || *d.Duration < 0 {
		return fmt.Errorf("%.40q is no duration; write one such as 30s, 5m or 1h30m", text)
	}
	return nil
}

// YAML is the value of a flag that takes a YAML document.
type YAML struct{ Text *string }

func (YAML) Type() string     { return "yaml" }
func (y YAML) String() string { return *y.Text }
func (y YAML) Set(text string) error {
	*y.Text = text
	return nil
}
