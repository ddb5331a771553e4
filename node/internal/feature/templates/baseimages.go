package templates

import (
	"context"
	_ "embed"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
)

// A Dockerfile's commands share a sandbox with the builder. While the gate adds a registry's password to that
// sandbox's requests, they could ask the registry for its tokens. So the images are pulled first, and the
// logins are taken away before any command runs.

//go:embed baseimages.sh
var pullScript string

// pullAndLogOut pulls a Dockerfile's images into its builder, and then takes the logins out of the builder's network.
func (b *build) pullAndLogOut(ctx context.Context, builder string, network *sandbox.Network, images []string) error {
	if !slices.ContainsFunc(b.Registries, func(r sandbox.Registry) bool { return r.Secret != "" }) {
		return nil
	}
	pull := append([]string{"sh", "-c", pullScript, "pull"}, images...)
	if _, err := b.execAsRoot(ctx, builder, pull); err != nil {
		return err
	}
	// The rules for registries come before those that the build's caller gave.
	anonymous := &sandbox.Network{Preset: network.Preset, Rules: slices.Clone(network.Rules)}
	ofRegistries := len(anonymous.Rules)
	if b.Network != nil {
		ofRegistries -= len(b.Network.Rules)
	}
	for i := range ofRegistries {
		anonymous.Rules[i].BasicAuth = nil
		anonymous.Rules[i].Cleartext = false
	}
	return sandboxes.Set(ctx, b.at(builder), sandbox.Spec{Network: anonymous})
}

// fromFlag matches COPY's --from, and the from in RUN's --mount.
var fromFlag = regexp.MustCompile(`^--(?:mount=(?:\S*,)?)?from=([^,]+)`)

// imagesOf returns the images that a Dockerfile's instructions start from or copy from.
func imagesOf(instructions [][]string, given map[string]string) (images []string) {
	args := map[string]string{}
	stages := map[string]bool{"scratch": true}
	use := func(reference string) {
		reference = expandArgs(reference, args)
		isNumber := strings.Trim(reference, "0123456789") == ""
		if !stages[strings.ToLower(reference)] && !isNumber && !slices.Contains(images, reference) {
			images = append(images, reference)
		}
	}
	inStage := false
	for _, words := range instructions {
		if len(words) < 2 {
			continue
		}
		operands := words[1:]
		for len(operands) > 1 && strings.HasPrefix(operands[0], "--") {
			if found := fromFlag.FindStringSubmatch(operands[0]); found != nil {
				use(found[1])
			}
			operands = operands[1:]
		}
		switch keyword := strings.ToUpper(words[0]); {
		case keyword == "FROM":
			use(operands[0])
			inStage = true
			if len(operands) == 3 {
				stages[strings.ToLower(operands[2])] = true
			}
		case keyword == "ARG" && !inStage:
			for _, declaration := range operands {
				name, value, _ := strings.Cut(declaration, "=")
				args[name] = expandArgs(value, args)
				if value, isGiven := given[name]; isGiven {
					args[name] = value
				}
			}
		}
	}
	return images
}

// expandArgs replaces $NAME, ${NAME}, ${NAME:-word} and ${NAME:+word} in a word, which may be in quotes.
func expandArgs(word string, args map[string]string) string {
	return os.Expand(strings.Trim(word, `"'`), func(expression string) string {
		name, rest, _ := strings.Cut(expression, ":")
		if otherwise, is := strings.CutPrefix(rest, "-"); is && args[name] == "" {
			return otherwise
		}
		if instead, is := strings.CutPrefix(rest, "+"); is && args[name] != "" {
			return instead
		}
		return args[name]
	})
}
