package isolates

import (
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestACellMeansTheSameWithAndWithoutASandbox(t *testing.T) {
	for _, c := range [][2]string{
		{"6 * 7", "42"},
		{"", "null"},
		{"\ufeff#!/usr/bin/env node\r\nconst a = 'é';\r\n\r\na // done", `"é"`},
		{"Promise.resolve(1)", "1"},
		{"const x = await new Promise(r => setTimeout(r, 5, 'late')); x", `"late"`},
		{"if (input === undefined) return 'early'\nthrow 1", `"early"`},
		{"for (const n of [1, 2]) { try { if (n > 1) return f(n) } finally { } }\nasync function f(n) { return -n }",
			"-2"},
		{"if (false) return; else return\n1", "null"},
		{"if (false) return 1;\n2", "2"},
		{"const a = 1, b = 2\n{ a, b }", `{"a":1,"b":2}`},
		{"{a: 1, b: [2]}", `{"a":1,"b":[2]}`},
		{"{ let a = 1; a + 1 }", "2"},
		{"try { JSON.parse('{') } catch (e) { e.name }", `"SyntaxError"`},
		{"import path, { join as j } from 'node:path'; import * as u from 'util'\n;[path.sep, j('a', 'b'), " +
			"u.format('%d', 1)]", `["/","a/b","1"]`},
		{"export const a = 1; export function f() { return 2 }; export { a as b }; export default ({ a, f: f() });",
			`{"a":1,"f":2}`},
		{"(await import('node:path')).basename(import.meta.url)", `"cell.js"`},
		{"class A { static n = 3 }\n[A.name, A.n]", `["A",3]`},
		{"let u; const { p, q: [r = 4], ...s } = { p: 1, q: [], t: 2 }; [u, p, r, s]", `[null,1,4,{"t":2}]`},
		{"function process(x) { return x }; const Buffer = 1; require('util').inspect(new URL('http://a/b').pathname)",
			`"'/b'"`},
		{"const { URL } = require('url'), { TextEncoder } = require('util'); new URL('http://a/é').pathname",
			`"/%C3%A9"`},
		{"class Map {}; const Symbol = 'AAPL', Set = 1, Object = 2; console.log({ Symbol }); [[2, 1].toSorted(), NaN]",
			`"[ [ 1, 2 ], NaN ]"`},
		{"new Blob(['ab']).size", "2"},
		{"require.main === module", "true"},
		{"const o = { n: 1 }; o.o = o; o", `"<ref *1> { n: 1, o: [Circular *1] }"`},
		{"new Map([[1, 2n]])", `"Map(1) { 1 => 2n }"`},
		{"0 / 0", `"NaN"`},
		{"({ at: new Date(0), gone: undefined })", `{"at":"1970-01-01T00:00:00.000Z"}`},
		{"process.exit(0); 1", "null"},
		{"try { process.exit(3) } catch {}", "!exception: process.exit(3)"},
		{"const a = 1; a = 2", "!exception: Assignment to constant"},
		{"const n = 1; [n] = [2]", "!exception: Assignment to constant"},
		{"const n = 1; (() => { let n = 2; n++ })(); n", "1"},
		{"1\n\nnull.x", "!exception: cell-1.js:3:6"},
		{"import 'fs'\nconst f = () => {\n  throw new RangeError('no')\n}\nawait 0; f()", "!exception: cell-1.js:3:9"},
		{"throw 'text'", "!exception: text"},
		{"JSON.parse('{')", "!exception: SyntaxError"},
		{"let a = 1\nlet b = ;", "!syntax: cell-1.js:2:9"},
		{"import 'fs'\nreturn (", "!syntax: cell-1.js:2:9"},
		{"import { nope } from 'fs'", "!exception: export named 'nope'"},
		{"Promise.reject(new Error('lost')); 1", "!exception: lost"},
		{"const p = Promise.reject(1); await 0; p.catch(() => 2)", "2"},
		{"process.on('unhandledRejection', () => {}); Promise.reject(1); 5", "5"},
		{"setTimeout(() => { throw new Error('later') }); 1", "!exception: later"},
		{"await new Promise(() => {})", "!timeout: nothing is left to settle"},
		{"setInterval(() => {}, 5).unref(); 1", "1"},
		{"require('child_process')", "!exception: Do the work in JavaScript"},
		{"import _ from 'lodash'", "!exception: /workspace/node_modules"},
		{"await fetch('http://localhost')", "!exception: this code has no network"},
		{"require('fs').readFileSync('../etc/passwd')", "!exception: EACCES"},
		{"require('fs').symlinkSync('/etc', 'e'); require('fs').writeFileSync('e/x', '')",
			"!exception: outside /workspace"},
	} {
		check(t, c[0], once(t, sandbox.Run{Code: c[0]}), c[1])
		newNotebook(t).want(c[0], c[1])
	}
}

func TestNamesStayAndMayBeDeclaredAgainAsAnything(t *testing.T) {
	declarations := []string{
		"const x = 1",
		"let x = 1",
		"var x = 1",
		"function x() {}",
		"class x {}",
		"import x from 'fs'",
	}
	for _, first := range declarations {
		for _, second := range declarations {
			n := newNotebook(t)
			n.want(first+"; function see() { return x }; typeof x !== 'undefined'", "true")
			n.want(second+"; see() === x", "true")
			n.want("let x = 5; x++; see()", "6")
		}
	}
	n := newNotebook(t)
	n.want("const kept = 1; let reset = 2", "null")
	n.want("kept = 2", "!exception: constant")
	n.want("kept++", "!exception: constant")
	n.want("'value' in Object.getOwnPropertyDescriptor(globalThis, 'kept')", "true")
	n.want("const kept = missing()", "!exception: missing")
	n.want("let reset; [kept, reset]", "[1,null]")
}

func TestInputAndEnvBelongToOneRun(t *testing.T) {
	n := newNotebook(t)
	code := "[input, process.env.A]"
	check(
		t,
		code,
		n.run(sandbox.Run{Code: code, Input: json.RawMessage(`{"a":[1]}`), Env: map[string]string{"A": "b"}}),
		`[{"a":[1]},"b"]`,
	)
	n.want(code, "[null,null]")
	n.want("const input = 1; input", "1")
	n.want("input", "1")
	check(t, code, n.run(sandbox.Run{Code: code, Input: json.RawMessage("2")}), "[2,null]")
}

func TestTypeScript(t *testing.T) {
	large := strings.Repeat("type T = { a: number }\n", 2000)
	for _, c := range [][2]string{
		{"enum E { A = 2 }\ninterface I { n: number }\nconst i: I = { n: E.A }; i", `{"n":2}`},
		{"import { join, type X, Stats } from 'path'\nconst n: number = await 1\nif (n > 1) return\nreturn join('a', " +
			"`${n}`)", `"a/1"`},
		{"{ a: 1 as number, b: 2 }", `{"a":1,"b":2}`},
		{"'only text'", `"only text"`},
		{"type A = 1\n\n\ninterface B {}\nthrow new Error('x')", "!exception: cell-1.ts:5:7"},
		{"let a: number = 1\nlet b: = 2", "!syntax: cell.ts:2:8"},
		{large + "7 as number", "7"},
		{strings.Repeat("(", 32<<10), "!syntax: "},
	} {
		check(t, c[0], once(t, sandbox.Run{Code: c[0], Language: "typescript"}), c[1])
	}
}

func TestModules(t *testing.T) {
	modules := map[string]string{
		"bare": "export default 'bare'",
		"./lib/esm.js": "import cjs, { n } from './cjs'; export let count = n + cjs.n; " +
			"export const bump = () => count++",
		"lib/cjs.js":    "\ufeffexports.n = require('./data.json').n",
		"lib/data.json": "\ufeff{\"n\": 2}\r\n",
		"lib/typed.ts": "import type { X } from 'none'\n\nexport function fail(): never { throw " +
			"new Error('x') }",
		"with.mjs": "import d from './lib/data.json' with { type: 'json' }; export default d.n",
		"slow.mjs": "export const v = await new Promise(r => setTimeout(r, 1, " +
			"import.meta.dirname))",
		"a.mjs":     "import { b } from './b.mjs'; export function a() { return 'a' + b }",
		"b.mjs":     "import { a } from './a.mjs'; export const b = typeof a",
		"broken.js": "export const ok = 1\nexport const = 2",
		"node_modules/@s/p/package.json": `{"exports": {".": {"import": "./i.mjs", "require": "./r.js"}, ` +
			`"./x/*": "./y/*.js"}, "imports": {"#r": "./r.js"}}`,
		"node_modules/@s/p/i.mjs":  "export { default as r } from '#r'; export default 'import'",
		"node_modules/@s/p/r.js":   "module.exports = 'require'",
		"node_modules/@s/p/y/z.js": "module.exports = __filename",
	}
	for _, c := range [][2]string{
		{"import b from 'bare'; b", `"bare"`},
		{"import { count, bump } from './lib/esm.js'; bump(); count", "5"},
		{"require('./lib/esm').count", "4"},
		{"import { fail } from './lib/typed.js'; fail()", "!exception: /workspace/lib/typed.ts:3:"},
		{"import { v } from './slow.mjs'; v", `"/workspace"`},
		{"import n from './with.mjs'; n", "2"},
		{"require('./slow.mjs')", "!exception: top-level await"},
		{"import { a } from './a.mjs'; a()", `"afunction"`},
		{"import './broken.js'", "!syntax: /workspace/broken.js:2:14"},
		{"import i, { r } from '@s/p'; [i, r, require('@s/p'), require('@s/p/x/z')]",
			`["import","require","require","/workspace/node_modules/@s/p/y/z.js"]`},
	} {
		check(t, c[0], once(t, sandbox.Run{Code: c[0], Modules: modules}), c[1])
	}
}

func TestAModuleIsLoadedOnceUntilItsFileChanges(t *testing.T) {
	n := newNotebook(t)
	n.want(`const fs = require('fs'); fs.writeFileSync('leaf.js', 'exports.v = 1')
		fs.writeFileSync('top.mjs', 'import { v } from "./leaf.js"; let calls = 0; export default () => [v, ++calls]')`, "null")
	const use = "import f from './top.mjs'; f()"
	n.want(use, "[1,1]")
	n.want(use, "[1,2]")
	n.want("fs.writeFileSync('leaf.js', 'throw new Error(`bad`)')", "null")
	n.want(use, "!exception: bad")
	n.want("fs.writeFileSync('leaf.js', 'exports.v = 2')", "null")
	n.want(use, "[2,1]")
}

// The rewriter may not change what a cell means: evaluated as the body of a plain
// async function, the same statements must give the same answer.
func TestRewritingKeepsACellsMeaning(t *testing.T) {
	statements := []string{
		"let v# = log.length",
		"const v# = [1]",
		"let v#",
		"class C# { static s = log.push('c') }",
		"function f#() { return 1 }",
		"log.push(typeof f3)",
		"if (log.length > 2) return log",
		"for (const x of [1, 2]) { if (x == log.length) return x; log.push(x) }",
		"try { if (log.length == 1) return 't' } finally { log.push('f') }",
		"const { length: n# } = log, m# = log.push(n#)",
		"switch (log.length) { case 4: return; default: log.push('return') }",
		"await log.push(`${/}/.source}`)",
		"{ const log = 1 }",
	}
	r := rand.New(rand.NewPCG(1, 0))
	for range 150 {
		code := "const log = []"
		for i := range 6 {
			code += []string{"\n", ";", " /* c */;\r\n"}[r.IntN(3)] + strings.ReplaceAll(
				statements[r.IntN(len(statements))],
				"#",
				strconv.Itoa(i),
			)
		}
		code += "\nreturn log"
		n := newNotebook(t)
		n.want(code, string(once(t, sandbox.Run{Code: "(async () => {" + code + "})()"}).Result))
		n.isolate.Close()
	}
}
