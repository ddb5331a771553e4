// Package kit reads kits from their YAML files.
package kit

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// maxBytes limits both a kit's file and the total of the files that kits copy. That much still fits in a request once
// it is encoded.
const maxBytes = 8 << 20

type document struct {
	Name        string            `json:"name"`
	Description string            `json:"description"`
	Include     []string          `json:"include"`
	Template    string            `json:"template"`
	Size        string            `json:"size" enum:"nano,xs,s,m,l,xl"`
	Env         map[string]string `json:"env"`
	Network     *sandbox.Network  `json:"network"`
	Files       []file            `json:"files"`
	Setup       []step            `json:"setup"`
}

type file struct {
	Path    string `json:"path"`
	Content string `json:"content"`
	From    string `json:"from"`
	Mode    string `json:"mode"`
}

type step struct {
	Run     string            `json:"run"`
	User    string            `json:"user"`
	Cwd     string            `json:"cwd"`
	Env     map[string]string `json:"env"`
	Timeout string            `json:"timeout"`
}

// UnmarshalText reads the short form of a step, which is only its command.
func (s *step) UnmarshalText(line []byte) error {
	s.Run = string(line)
	return nil
}

// parse reads a kit. The YAML library deals with a byte order mark, UTF-16 and CRLF.
func parse(text io.Reader) (d document, _ error) {
	var top, second yaml.Node
	in := yaml.NewDecoder(text)
	if err := in.Decode(&top); err == io.EOF {
		return d, errors.New("the file is empty")
	} else if err != nil {
		return d, errors.New(
			strings.NewReplacer("yaml: ", "", "any token",
				"any token; indent with spaces, and put a value that starts with a symbol in quotes").
				Replace(err.Error()),
		)
	} else if err := in.Decode(&second); err != io.EOF && (err != nil || second.Content[0].ShortTag() != "!!null") {
		return d, cmp.Or(err, at(&second, "a second document starts; give each kit a file, and include it"))
	}
	err := new(decoder).decode(top.Content[0], reflect.ValueOf(&d).Elem(), "the kit")
	return d, err
}

// A Set is a list of kits in the order in which they are applied. Each kit comes after the kits that it includes, and
// no kit comes twice.
type Set struct {
	Kits []sandbox.Kit
	// Spec is what the kits ask of a sandbox that is created for them. If several kits set a field, the last kit wins.
	Spec sandbox.Spec

	done, reading []string
	copied        int
}

// Load reads the named kits, and the kits that they include.
func Load(names []string) (*Set, error) {
	s := &Set{}
	for _, name := range names {
		if err := s.load(name); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Set) load(name string) error {
	resolved, err := filepath.EvalSymlinks(name)
	if err != nil {
		return err
	}
	resolved, _ = filepath.Abs(resolved)
	if slices.Contains(s.done, resolved) {
		return nil
	}
	if slices.Contains(s.reading, resolved) {
		return fmt.Errorf("%s includes itself", name)
	}
	s.reading = append(s.reading, resolved)
	text, err := readAll(os.Open(name))
	var d document
	if err == nil {
		d, err = parse(strings.NewReader(string(text)))
	}
	for _, other := range d.Include {
		if !filepath.IsAbs(other) {
			other = filepath.Join(filepath.Dir(name), other)
		}
		if err == nil {
			err = s.load(other)
		}
	}
	if err == nil {
		d.Name = cmp.Or(d.Name, strings.TrimSuffix(filepath.Base(name), filepath.Ext(name)))
		err = s.add(d, filepath.Dir(name))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	s.done = append(s.done, resolved)
	return nil
}

func readAll(f *os.File, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	if len(data) > maxBytes {
		return nil, errTooLarge
	}
	return data, err
}

var errTooLarge = fmt.Errorf(
	`kits and their files are limited to %d MiB; put large files in a template, or use "sandbar cp"`,
	maxBytes>>20,
)

func (s *Set) add(d document, dir string) error {
	kit := sandbox.Kit{Name: d.Name, Env: d.Env, Network: d.Network}
	for _, f := range d.Files {
		one := sandbox.KitFile{Path: f.Path, Content: f.Content, Mode: f.Mode}
		if f.From != "" {
			// Somebody else's kit must not be able to copy ~/.ssh.
			data, err := readAll(os.OpenInRoot(dir, f.From))
			s.copied += len(data)
			if err != nil {
				return fmt.Errorf("%w; from names a file in or below the kit's directory", err)
			}
			one.ContentBase64 = data
			if s.copied > maxBytes {
				return errTooLarge
			}
			if info, err := os.Stat(filepath.Join(dir, f.From)); err == nil && info.Mode()&0o100 != 0 {
				one.Mode = cmp.Or(f.Mode, "755")
			}
		}
		kit.Files = append(kit.Files, one)
	}
	for i, step := range d.Setup {
		timeout, err := time.ParseDuration(cmp.Or(step.Timeout, "0"))
		if err != nil || timeout < 0 || step.Run == "" {
			return fmt.Errorf("step %d of setup needs run, and takes a timeout such as 90s or 20m", i+1)
		}
		kit.Setup = append(
			kit.Setup,
			sandbox.Exec{
				Command:   step.Run,
				User:      step.User,
				Cwd:       step.Cwd,
				Env:       step.Env,
				TimeoutMs: timeout.Milliseconds(),
			},
		)
	}
	s.Kits, s.Spec = append(s.Kits, kit), s.Spec.Merge(sandbox.Spec{Template: d.Template, Size: d.Size})
	return kit.Check()
}
