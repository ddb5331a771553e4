// Command bundle builds the console's generated/ folder. Its output is committed, so that building
// Sandbar needs no Node.
package main

import (
	"path/filepath"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/sandbar-edge/sandbar/internal/bundle"
)

func main() {
	result := bundle.Build(api.BuildOptions{
		EntryPoints: []string{
			"src/main.tsx",
			"src/style.css",
		},
		Outdir:            "generated",
		Format:            api.FormatESModule,
		MinifyIdentifiers: true,
		Banner:            map[string]string{"js": "// " + bundle.Mark, "css": "/* " + bundle.Mark + " */"},
	})
	for _, file := range result.OutputFiles {
		bundle.Write(filepath.Base(file.Path), string(file.Contents))
	}
	for _, name := range []string{"index.html", "icon.svg"} {
		bundle.Write(name, bundle.Read("src/"+name)+"<!-- "+bundle.Mark+" -->\n")
	}
	bundle.WriteLicences(result.Metafile)
}
