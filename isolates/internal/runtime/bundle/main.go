// Command bundle builds the runtime's generated/ folder from the npm packages in
// package.json. Its output is committed, so that building Sandbar needs no Node.
package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/sandbar-edge/sandbar/internal/bundle"
)

// A library is one generated file.
type library struct {
	// from is a package to export; coreJS lists core-js modules to install instead.
	from, coreJS string
	// globals are those that core-js defines, which become exports.
	globals string
}

var libraries = map[string]library{
	"acorn":           {from: "acorn"},
	"assert":          {from: "assert/"},
	"buffer":          {from: "buffer/"},
	"event-target":    {from: "event-target-shim"},
	"events":          {from: "events/"},
	"form-data":       {from: "./node_modules/formdata-node/lib/form-data.cjs"},
	"inspect":         {from: "node-inspect-extracted"},
	"path":            {from: "path-browserify"},
	"python":          {from: "@lezer/python"},
	"querystring":     {from: "querystring-es3"},
	"resolve-exports": {from: "resolve.exports"},
	"stream":          {from: "readable-stream"},
	"string_decoder":  {from: "./node_modules/string_decoder"},
	"sucrase":         {from: "sucrase"},
	"trace-mapping":   {from: "@jridgewell/trace-mapping"},
	"url":             {from: "whatwg-url"},
	"util":            {from: "util/"},
	"web-streams":     {from: "web-streams-polyfill"},

	"arrays": {coreJS: `es.array.to-reversed es.array.to-sorted es.array.to-spliced es.array.with es.array.from-async
		es.typed-array.to-reversed es.typed-array.to-sorted es.typed-array.with`},
	"es2024": {
		coreJS: "es.object.group-by es.map.group-by es.promise.with-resolvers es.promise.try " +
			"es.string.is-well-formed es.string.to-well-formed",
	},
	"sets": {coreJS: `es.set.union.v2 es.set.intersection.v2 es.set.difference.v2 es.set.symmetric-difference.v2
		es.set.is-subset-of.v2 es.set.is-superset-of.v2 es.set.is-disjoint-from.v2`},
	"iterators": {
		globals: "Iterator",
		coreJS: `es.iterator.constructor es.iterator.from es.iterator.map es.iterator.filter
		es.iterator.take es.iterator.drop es.iterator.flat-map es.iterator.reduce es.iterator.to-array es.iterator.for-each
		es.iterator.some es.iterator.every es.iterator.find`,
	},
	"clone": {globals: "DOMException structuredClone", coreJS: `web.dom-exception.constructor web.dom-exception.stack
		web.dom-exception.to-string-tag web.structured-clone`},
}

// provided maps what a package imports to the runtime's library of that job.
var provided = map[string]string{
	"buffer":           "buffer",
	"events":           "npm/events",
	"process":          "process",
	"process/":         "process",
	"util/":            "util",
	"string_decoder":   "npm/string_decoder",
	"string_decoder/":  "npm/string_decoder",
	"abort-controller": "abort",
	"tr46":             "tr46",
	"runtime":          "runtime",
}

// shadowed gives a package the runtime's own globals, whatever a cell has
// declared under their names.
var shadowed = map[string]string{
	"process":     `require("process")`,
	"Buffer":      `require("buffer").Buffer`,
	"TextEncoder": `require("encoding").TextEncoder`,
	"TextDecoder": `require("encoding").TextDecoder`,
}

// patches point the inspector at V8, for what JavaScript cannot see, and stop it
// from loading the URL parser.
var patches = [][2]string{
	{
		`getPromiseDetails:()=>[g,void 0]`,
		`getPromiseDetails:t=>(([s,v])=>[[g,0,h][s],v])(require("runtime").native(8,t))`,
	},
	{
		`previewEntries:t=>[[],!1]`,
		`previewEntries:(t,e)=>e?require("runtime").native(8,t):require("runtime").native(8,t)[0]`,
	},
	{`t.exports=URL}`, `t.exports=class{}}`},
}

func main() {
	metafiles := ""
	for name, lib := range libraries {
		code, inputs := build(name, lib)
		metafiles += inputs
		bundle.Write(name+".js", "// "+bundle.Mark+"\n"+code)
	}
	bundle.WriteLicences(metafiles)
}

func build(name string, lib library) (code, inputs string) {
	entry := fmt.Sprintf("module.exports = require(%q);", lib.from)
	prelude := ""
	if lib.from == "" {
		entry = ""
		for module := range strings.FieldsSeq(lib.coreJS) {
			entry += fmt.Sprintf("require(%q);", "core-js/modules/"+module)
		}
		for global := range strings.FieldsSeq(lib.globals) {
			entry += fmt.Sprintf("exports.%s = globalThis.%[1]s;", global)
		}
		// core-js gets a global object of its own, on which the lazy globals that
		// it probes or defines are plainly missing.
		prelude = `globalThis = Object.create(globalThis, Object.fromEntries(
["process", "Iterator", "DOMException", "structuredClone", "navigator"].map((name) => [name, { writable: true, configurable: true }])));` + "\n"
	}
	// Names are not shortened: they show in what the console prints.
	result := bundle.Build(api.BuildOptions{
		Stdin:  &api.StdinOptions{Contents: entry, ResolveDir: "."},
		Format: api.FormatCommonJS,
		Define: map[string]string{
			"process.env.NODE_DEBUG": "false",
			"process.env.NODE_ENV":   `"production"`,
			"Iterator":               "globalThis.Iterator",
		},
		Plugins: []api.Plugin{{Name: "sandbar", Setup: setup}},
	})
	code = string(result.OutputFiles[0].Contents)
	for _, global := range slices.Sorted(maps.Keys(shadowed)) {
		if lib.from != "" && !slices.Contains([]string{"buffer", "inspect", "acorn", "sucrase", "python"}, name) &&
			regexp.MustCompile(`[^."\w]`+global+`\b`).MatchString(code) {
			prelude += fmt.Sprintf("var %s = %s;\n", global, shadowed[global])
		}
	}
	return prelude + code, result.Metafile
}

func setup(b api.PluginBuild) {
	b.OnResolve(api.OnResolveOptions{Filter: `^[a-z]`}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
		if to, ok := provided[args.Path]; ok && strings.Contains(args.Importer, "node_modules") {
			return api.OnResolveResult{Path: to, External: true}, nil
		}
		return api.OnResolveResult{}, nil
	})
	b.OnLoad(
		api.OnLoadOptions{Filter: `node-inspect-extracted/dist/inspect\.js$`},
		func(args api.OnLoadArgs) (api.OnLoadResult, error) {
			source := bundle.Read(args.Path)
			for _, patch := range patches {
				if !strings.Contains(source, patch[0]) {
					return api.OnLoadResult{}, fmt.Errorf("the inspector no longer has %s", patch[0])
				}
				source = strings.Replace(source, patch[0], patch[1], 1)
			}
			return api.OnLoadResult{Contents: &source}, nil
		},
	)
}
