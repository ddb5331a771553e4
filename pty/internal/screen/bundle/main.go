// Command bundle builds the module that draws screens. Its output is committed, so that building
// Sandbar needs no Node.
package main

import (
	"github.com/evanw/esbuild/pkg/api"

	"github.com/sandbar-edge/sandbar/internal/bundle"
)

func main() {
	result := bundle.Build(api.BuildOptions{
		EntryPoints: []string{"js/draw.js"}, Format: api.FormatCommonJS, MinifyIdentifiers: true,
		// The emulator's package names a module that it does not have, and asks where it runs.
		Alias:  map[string]string{"@xterm/headless": "@xterm/headless/lib-headless/xterm-headless.mjs"},
		Define: map[string]string{"process": `{"title": "node"}`, "window": "{}"},
	})
	bundle.Write("draw.js", "// "+bundle.Mark+"\n"+string(result.OutputFiles[0].Contents))
	bundle.WriteLicences(result.Metafile)
}
