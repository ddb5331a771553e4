package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func cell(code string, fields ...string) string {
	quoted, _ := json.Marshal(code)
	return "{" + strings.Join(append(fields, `"timeoutMs": 120000, "code": `+string(quoted)), ", ") + "}"
}

// gives checks a run's result, or with "!code: text", its error.
func (b box) gives(code, want string, fields ...string) {
	b.T.Helper()
	reply := b.do(200, "POST", "/run", cell(code, fields...))
	var result struct{ Result json.RawMessage }
	json.Unmarshal([]byte(reply.Body), &result)
	kind, text, _ := strings.Cut(want, ": ")
	if want[0] == '!' &&
		(reply.Get("error.code") != kind[1:] ||
			!strings.Contains(reply.Get("error.message")+reply.Get("error.stack"), text)) ||
		want[0] != '!' && (string(result.Result) != want || reply.Get("error") != "<nil>") ||
		strings.Contains(reply.Body, "sandbar:") {
		b.T.Errorf("%s: %.1000s; want %s", code, reply.Body, want)
	}
}

func runsInTheVM(t *testing.T, b box) {
	b.gives("const where = 'isolate'; where", `"isolate"`)
	b.do(
		200,
		"POST",
		"/run",
		cell(
			`console.log(typeof where); require("child_process").execSync("id -un >&2", {stdio: "inherit"}); `+
				`require("fs").writeFileSync("f", "vm")`,
			`"tier": "vm"`,
		),
	).
		Has(
			"stdout",
			"undefined\n",
			"stderr",
			"user\n",
			"tier",
			"vm",
			"generation",
			"1",
		)
	b.gives("where + require('fs').readFileSync('f')", `"isolatevm"`)
	b.do(200, "PATCH", "", `{"tier": "vm"}`)
	b.do(409, "POST", "/run", cell("1", `"tier": "isolate"`)).Has("code", "tier_required")
	expect(t, b.do(400, "POST", "/run", cell("1", `"memoryMb": 64`)).Get("detail"), "size")
	b.gives("[input, process.env.FROM, process.env.A]", `[[1],"spec","b"]`, `"input": [1], "env": {"A": "b"}`)
	b.write("lib.mjs", "export const n = await 1")
	for _, c := range [][2]string{
		{"[input, process.env.A]", "[null,null]"},
		{"\ufeffconst x = await new Promise(r => setTimeout(r, 5, 'é'));\r\nfunction see() { return x }; x", `"é"`},
		{"x = 1", "!exception: constant"},
		{"let x = 2n; see()", `"2n"`},
		{"import { n } from './lib.mjs'; import os from 'node:os'\nif (n) return [n, os.hostname(), " +
			"(await import('path')).sep]\nthrow 1", `[1,"sandbox","/"]`},
		{"class Map {}; const process = 0, a = 1\n{ a }", `{"a":1}`},
		{"setInterval(() => {}, 50)\n\nnull.x", "!exception: .js:3:6"},
		{"let a = 1\nlet b = ;", "!syntax: .js:2:9"},
		{"JSON.parse('{')", "!exception: SyntaxError"},
		{"Promise.reject(new Error('lost')); 1", "!exception: lost"},
		{"await new Promise(() => {})", "!timeout: nothing is left to settle"},
		{"'x'.repeat(3e5).split('').length + require('fs').readFileSync(0).length", "300000"},
	} {
		b.gives(c[0], c[1])
	}
	b.write("lib.mjs", "export const n = 2")
	b.gives(
		"enum E { A = 4 }\nimport { n, type T } from './lib.mjs'; import twice from 'twice'; "+
			"import { m } from './typed.js'\nconst sum: number = twice(n) + m + E.A; sum",
		"11",
		`"language": "typescript", "modules": {"twice": "export default (n) => 2 * n", `+
			`"typed.ts": "export const m: number = 3"}`,
	)
	next, _ := b.Stream("POST "+b.path+"/run", cell("void setTimeout(() => console.log('\\0late'), 10)"))
	if stdout, _, last := gather(next); stdout != "\x00late\n" || !strings.Contains(last, `"tier":"vm"`) {
		t.Errorf("%q, %s", stdout, last)
	}
	b.do(200, "GET", "/processes", "").Has("processes.#", "0")

	// The variables are a process's, so they outlast a sleep, and end with a run that must be stopped.
	b.do(200, "POST", "/sleep", "")
	b.gives("sum", "11")
	b.do(200, "POST", "/run", `{"code": "for (;;);", "timeoutMs": 300}`).Has("error.code", "timeout", "generation", "3")
	if rig.Full() {
		b.gives("var kept = typeof sum; kept", `"undefined"`)
		b.gives("typeof kept", `"undefined"`, `"fresh": true`)
		b.gives("process.exit(3)", "!exception: exited with 3")
		b.Do(200, "POST /v1/run", cell("require('fs').writeFileSync('own', ''); require('fs').readdirSync('.').join()",
			`"tier": "vm"`)).Has("result", "own", "tier", "vm")
	}
}
