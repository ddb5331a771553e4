// Package typescript turns TypeScript into JavaScript, with esbuild.
package typescript

import (
	"regexp"
	"slices"
	"strings"

	"github.com/evanw/esbuild/pkg/api"
)

// A Result is JavaScript with its source map, or a Failure.
type Result struct {
	Code      string   `json:"code"`
	SourceMap string   `json:"sourceMap"`
	Failure   *Failure `json:"failure,omitempty"`
}

// A Failure is a syntax error. Lines and columns count from 1.
type Failure struct {
	Message string `json:"message"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
}

// esbuild refuses a top-level return beside an import or an await, which a cell
// allows. Each such return passes through it disguised as a throw.
const disguise = "throw $$return"

var (
	bareReturn = regexp.MustCompile(`^[ \t]*([;}\r\n]|//|$)`)
	lineBreak  = regexp.MustCompile("\r\n|[\n\r\u2028\u2029]")
	undisguise = strings.NewReplacer(disguise+",", "return         ", disguise, "return        ")
)

// Strip removes the types from a file, or from a cell if path is empty.
func Strip(path, source string) Result {
	options := api.TransformOptions{
		Loader: api.LoaderTS, Target: api.ES2022, Charset: api.CharsetUTF8, LegalComments: api.LegalCommentsNone,
		Sourcemap: api.SourceMapExternal, SourcesContent: api.SourcesContentExclude,
		Supported:   map[string]bool{"regexp-set-notation": true},
		LogOverride: map[string]api.LogLevel{"assign-to-constant": api.LogLevelSilent},
	}
	if strings.HasSuffix(path, ".tsx") {
		options.Loader = api.LoaderTSX
	}
	if path == "" { // a later cell may use an import that this one does not
		options.TsconfigRaw = `{"compilerOptions": {"verbatimModuleSyntax": true}}`
	}
	out := api.Transform(source, options)
	if path == "" && len(out.Errors) > 0 {
		if disguised := disguiseReturns(source, out.Errors); disguised != source {
			out = api.Transform(disguised, options)
			out.Code = []byte(undisguise.Replace(string(out.Code)))
		}
	}
	if len(out.Errors) > 0 {
		failure := &Failure{Message: out.Errors[0].Text, Line: 1, Column: 1}
		if at := out.Errors[0].Location; at != nil {
			failure.Line = at.Line
			failure.Column = at.Column + 1
		}
		return Result{Failure: failure}
	}
	return Result{Code: string(out.Code), SourceMap: string(out.Map)}
}

func disguiseReturns(source string, errors []api.Message) string {
	starts := []int{0}
	for _, found := range lineBreak.FindAllStringIndex(source, -1) {
		starts = append(starts, found[1])
	}
	var offsets []int
	for _, e := range errors {
		if at := e.Location; at != nil && strings.HasPrefix(e.Text, "Top-level return") && at.Line <= len(starts) {
			offsets = append(offsets, starts[at.Line-1]+at.Column)
		}
	}
	slices.Sort(offsets)
	var out strings.Builder
	done := 0
	for _, offset := range offsets {
		if offset < done || offset > len(source) || !strings.HasPrefix(source[offset:], "return") {
			continue
		}
		out.WriteString(source[done:offset] + disguise)
		done = offset + len("return")
		if !bareReturn.MatchString(source[done:]) {
			out.WriteByte(',')
		}
	}
	return out.String() + source[done:]
}
