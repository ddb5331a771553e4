package console

import (
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func get(target, etag string) *httptest.ResponseRecorder {
	mux := http.NewServeMux()
	Serve(mux)
	request := httptest.NewRequest("GET", target, nil)
	request.Header.Set("If-None-Match", etag)
	response := httptest.NewRecorder()
	mux.ServeHTTP(response, request)
	return response
}

func TestEachFileIsServedUnderThePolicyAndCanBeRevalidated(t *testing.T) {
	for target, mediaType := range map[string]string{
		"/":                  "text/html",
		"/console/main.js":   "text/javascript",
		"/console/style.css": "text/css",
	} {
		response := get(target, "")
		header := response.Header()
		if response.Code != http.StatusOK || !strings.HasPrefix(header.Get("Content-Type"), mediaType) {
			t.Errorf("%s: got %d and %s, want %s", target, response.Code, header.Get("Content-Type"), mediaType)
		}
		if got := header.Get("Content-Security-Policy"); !strings.HasPrefix(got, "default-src 'self';") {
			t.Errorf("%s has the policy %q", target, got)
		}
		if again := get(target, header.Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s with its own ETag: got %d, want 304", target, again.Code)
		}
	}
	if response := get("/v1/other", ""); response.Code != http.StatusNotFound {
		t.Errorf("the page also answers at another path, with %d", response.Code)
	}
}

// relativeImport also matches imports of types, which the bundler drops and so never reports.
var relativeImport = regexp.MustCompile(`(?:from|import)[ (]"(\.[^"]+)"`)

// readImports returns the modules that each module imports. A module's name is its path without the extension.
func readImports(t *testing.T, sources fs.FS) map[string][]string {
	imports := map[string][]string{}
	err := fs.WalkDir(sources, ".", func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasPrefix(path.Ext(file), ".ts") {
			return err
		}
		text, err := fs.ReadFile(sources, file)
		module := strings.TrimSuffix(file, path.Ext(file))
		for _, found := range relativeImport.FindAllSubmatch(text, -1) {
			imports[module] = append(imports[module], path.Join(path.Dir(file), string(found[1])))
		}
		return err
	})
	if err != nil || len(imports) == 0 {
		t.Fatalf("found %d modules with imports: %v", len(imports), err)
	}
	return imports
}

// findCycle returns a cycle such as "a → b → a", or "" if there is none.
func findCycle(imports map[string][]string) string {
	var visit func(trail, next []string) string
	visit = func(trail, next []string) string {
		for _, module := range next {
			if start := slices.Index(trail, module); start >= 0 {
				return strings.Join(trail[start:], " → ") + " → " + module
			}
			if cycle := visit(append(trail, module), imports[module]); cycle != "" {
				return cycle
			}
		}
		return ""
	}
	return visit(nil, slices.Sorted(maps.Keys(imports)))
}

func TestTheModulesHaveNoImportCycle(t *testing.T) {
	if cycle := findCycle(readImports(t, os.DirFS("src"))); cycle != "" {
		t.Errorf("%s; move what these modules share into a module of its own", cycle)
	}
}

func TestATabThatImportsATypeFromItsPageIsACycle(t *testing.T) {
	sources := fstest.MapFS{
		"page.tsx":       {Data: []byte(`import { Files } from "./tabs/files";`)},
		"tabs/files.tsx": {Data: []byte(`import type { Props } from "../page";`)},
	}
	if got, want := findCycle(readImports(t, sources)), "page → tabs/files → page"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
