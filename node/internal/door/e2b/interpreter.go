package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/httplimit"
	"github.com/sandbar-edge/sandbar/node/internal/feature/runs"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// longestRun is a cell's timeout in milliseconds. E2B's clients keep their own timeouts, and end a cell by leaving.
const longestRun = 600_000

// A codeContext is a set of variables. The ID of a language's main context is the language's name. Any other ID is
// the language's name, a dot and a random suffix.
type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

func (c codeContext) run(code string) sandbox.Run {
	run := sandbox.Run{Code: code, Language: c.Language, Cwd: c.Cwd, TimeoutMs: longestRun}
	if c.ID != c.Language {
		run.Context = c.ID
	}
	return run
}

func (d *Door) interpreterRoutes() {
	d.envd("POST /execute", false, sandbox.MaxRunBytes, (*envdCall).execute)
	answering := func(pattern string, handle func(*envdCall) (any, error)) {
		d.envd(pattern, true, maxBodyBytes, func(v *envdCall) error {
			answer, err := handle(v)
			if err == nil {
				reply(v.w, http.StatusOK, answer)
			}
			return err
		})
	}
	answering("GET /contexts", func(v *envdCall) (any, error) { return v.contexts() })
	answering("POST /contexts", (*envdCall).createContext)
	answering("DELETE /contexts/{id}", func(v *envdCall) (any, error) { return v.dropContext() })
	answering("POST /contexts/{id}/restart", func(v *envdCall) (any, error) {
		c, err := v.dropContext()
		if err != nil {
			return nil, err
		}
		return runs.Run.Call(v.ctx, v.target(), c.run(""))
	})
}

func (v *envdCall) contexts() ([]codeContext, error) {
	live, err := runs.ListContexts.Call(v.ctx, v.target(), op.None{})
	all := []codeContext{{"python", "python", sandbox.Home}, {"javascript", "javascript", sandbox.Home}}
	for _, c := range live {
		if language, _, isE2B := strings.Cut(c.Name, "."); isE2B {
			all = append(all, codeContext{c.Name, language, c.Cwd})
		}
	}
	return all, err
}

func (v *envdCall) findContext(id string) (codeContext, error) {
	all, err := v.contexts()
	if i := slices.IndexFunc(all, func(c codeContext) bool { return c.ID == id }); i >= 0 {
		return all[i], err
	}
	missing := sandbox.NotFound.Errorf(
		"the sandbox has no context %.80q; it was removed, or its variables were lost",
		id,
	)
	return codeContext{}, cmp.Or(err, missing)
}

func (v *envdCall) createContext() (any, error) {
	want := struct{ Language, Cwd string }{Language: "python"}
	if err := v.decode(&want); err != nil {
		return nil, err
	}
	language, err := v.client.Host.Languages.Find(want.Language)
	if err != nil {
		return nil, err
	}
	if !language.Cells {
		return nil, unsupported("contexts in " + language.Name)
	}
	c := codeContext{language.Name + "." + sandbox.NewID(), language.Name, v.absolute(want.Cwd)}
	return c, runs.Run.Do(v.ctx, v.target(), c.run(""))
}

func (v *envdCall) dropContext() (codeContext, error) {
	c, err := v.findContext(v.r.PathValue("id"))
	if err != nil {
		return c, err
	}
	drop := runs.DropInput{Context: c.ID}
	if c.ID == c.Language {
		drop = runs.DropInput{Context: sandbox.MainContext, Language: c.Language}
	}
	return c, runs.DropContext.Do(v.ctx, v.target(), drop)
}

func (v *envdCall) execute() error {
	var want struct {
		Code, Language string
		Context        string            `json:"context_id"`
		Env            map[string]string `json:"env_vars"`
	}
	err := v.decode(&want)
	language := cmp.Or(want.Language, "python")
	c := codeContext{ID: language, Language: language, Cwd: sandbox.Home}
	if err == nil && want.Context != "" {
		c, err = v.findContext(want.Context)
	}
	if err != nil {
		return err
	}
	run := c.run(want.Code)
	out := &execution{stop: func() {}}
	run.Env = want.Env
	defer func() { out.stop() }()
	isJavaScript := v.isJavaScript(run.Language)
	_, err = runs.Run.Stream(v.ctx, v.target(), run, op.Streams[op.Finished]{
		Started: func() error { return out.start(v) },
		Output:  func(output sandbox.Output) error { return out.print(output, false) },
		Answer:  func(finished op.Finished) error { return out.finish(finished.Result, isJavaScript) },
	})
	if err != nil && out.send != nil {
		e := sandbox.Public(err)
		out.send(message{"type": "error", "name": e.Code, "value": e.Detail, "traceback": ""})
		return nil
	}
	return err
}

// isJavaScript is true for JavaScript and TypeScript, under any of their aliases.
func (v *envdCall) isJavaScript(alias string) bool {
	language, err := v.client.Host.Languages.Find(alias)
	return err == nil && (&sandbox.Run{Language: language.Name}).JavaScript()
}

// An execution streams the answer to one cell, as lines of JSON.
type execution struct {
	send func(message) error
	stop func()
	// unfinished has, for each stream by name, the first bytes of a character whose other bytes have not come yet.
	unfinished map[string][]byte
}

func (x *execution) start(v *envdCall) error {
	v.w.Header().Set("Content-Type", "application/x-ndjson")
	v.w.Header().Set("X-Accel-Buffering", "no")
	lines := json.NewEncoder(v.w)
	control := http.NewResponseController(v.w)
	beat := message{"type": "keepalive"}
	x.unfinished = map[string][]byte{}
	x.send, x.stop = httplimit.WithHeartbeats(v.ctx, func(m message) error {
		return cmp.Or(lines.Encode(m), control.Flush())
	}, beat)
	return x.send(beat)
}

// print sends output as text. Unless the output is the last of its stream, an unfinished character is held back.
func (x *execution) print(output sandbox.Output, last bool) error {
	data := append(x.unfinished[output.Stream()], output.Data...)
	whole := len(data)
	for i := len(data) - 1; !last && i >= max(len(data)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(data[i]) && !utf8.FullRune(data[i:]) {
			whole = i
		}
	}
	x.unfinished[output.Stream()] = slices.Clone(data[whole:])
	if whole == 0 {
		return nil
	}
	return x.send(message{"type": output.Stream(), "text": string(data[:whole]), "timestamp": time.Now().UnixNano()})
}

func (x *execution) finish(r *sandbox.Result, javascript bool) error {
	lines := results(r, javascript)
	if r.ExecutionCount > 0 {
		lines = append(lines, message{"type": "number_of_executions", "execution_count": r.ExecutionCount})
	}
	if e := r.Error; e != nil {
		lines = append(lines, message{"type": "error", "name": e.Name, "value": e.Message, "traceback": e.Stack})
	}
	err := cmp.Or(x.print(sandbox.Output{}, true), x.print(sandbox.Output{Stderr: true}, true))
	for _, line := range append(lines, message{"type": "end_of_execution"}) {
		err = cmp.Or(err, x.send(line))
	}
	return err
}

// forms maps MIME types to the fields of an E2B result. Any other type goes under "extra".
var forms = map[string]string{
	"text/plain":             "text",
	"text/html":              "html",
	"text/markdown":          "markdown",
	"text/latex":             "latex",
	"image/svg+xml":          "svg",
	"image/png":              "png",
	"image/jpeg":             "jpeg",
	"application/pdf":        "pdf",
	"application/json":       "json",
	"application/javascript": "javascript",
}

// results returns one message for each thing that a cell displayed, with all its forms. Display 0 is the cell's value.
func results(r *sandbox.Result, javascript bool) (all []message) {
	byDisplay := map[int]message{}
	display := func(number int, text string) message {
		if byDisplay[number] == nil {
			byDisplay[number] = message{"type": "result", "is_main_result": number == 0, "text": text}
			all = append(all, byDisplay[number])
		}
		return byDisplay[number]
	}
	for _, output := range r.Outputs {
		shown := display(output.Display, output.Text)
		data := any(output.Data)
		if strings.HasSuffix(output.MimeType, "json") && json.Valid([]byte(output.Data)) {
			data = json.RawMessage(output.Data)
		}
		if form := forms[output.MimeType]; form != "" {
			shown[form] = data
		} else if extra, _ := shown["extra"].(message); extra != nil {
			extra[output.MimeType] = data
		} else {
			shown["extra"] = message{output.MimeType: data}
		}
	}
	text := r.Text
	isString := strings.HasPrefix(string(r.Result), `"`)
	if javascript && string(r.Result) != "null" {
		text = string(r.Result)
	}
	if text == "" {
		return all
	}
	if isString { // Clients expect a string without its quotes.
		json.Unmarshal(r.Result, &text)
	}
	if main := display(0, text); strings.ContainsAny(string(r.Result[:1]), "[{") && main["json"] == nil {
		main["json"] = r.Result
	}
	return all
}
