// Lists what a source imports and starts, and what in it is risky. It parses, and runs nothing.
"use strict";

const { call } = require("runtime");

/** @typedef {{name: string, language: string, code: string, stdin?: string}} Source */
/**
 * @typedef {(kind: "import" | "command" | "script" | "risk", name: string, line: number,
 *   language?: string) => void} Note
 */

const DYNAMIC = "runs code that is made at run time";
const PROCESS = "starts a process";
const INTERNALS = "reaches into the interpreter";
const UNKNOWN_IMPORT = "imports a name that is made at run time";

/** @type {Record<string, [RegExp, string][]>} By the dotted name that is imported, or used. */
const risks = {
  javascript: [
    [/^((globalThis|global)\.)?(eval|Function)$|^(node:)?vm$|\.constructor\.constructor$/, DYNAMIC],
    [/^(node:)?(child_process|cluster)$/, PROCESS],
    [/^process\.(binding|_linkedBinding|dlopen|mainModule)$|^(node:)?(inspector|v8)$/, INTERNALS],
  ],
  python: [
    [/^(builtins\.)?(eval|exec|compile)$|^(pickle|marshal|dill)\.loads?$|^runpy$/, DYNAMIC],
    [/^subprocess$|^os\.(system|popen|exec\w+|spawn\w+|posix_spawnp?|fork)$|^get_ipython$|^pty\.spawn$/, PROCESS],
    [/^(ctypes|cffi)$|(^|\.)__(subclasses|globals|builtins|code)__$|^sys\._getframe$/, INTERNALS],
    [/^(builtins\.)?__import__$|^importlib\.import_module$/, UNKNOWN_IMPORT],
  ],
};

/** @param {string} language @param {string} name @param {number} line @param {Note} note */
function weigh(language, name, line, note) {
  const risk = risks[language].find(([names]) => names.test(name));
  if (risk) note("risk", `${name.replace(/^\./, "")} ${risk[1]}`, line);
}

/** @param {any} node @returns {string | undefined} */
const literal = (node) =>
  typeof node?.value === "string"
    ? node.value
    : node?.expressions?.length === 0
      ? node.quasis[0].value.cooked
      : undefined;

/** The last three parts of a chain such as a.b["c"]. @param {any} node @returns {string} */
function dotted(node, depth = 3) {
  if (node.type === "Identifier") return node.name;
  return node.type === "MemberExpression" && depth > 1
    ? `${dotted(node.object, depth - 1)}.${node.computed ? literal(node.property) : node.property.name}`
    : "";
}

/** @param {Source} source @param {Note} note */
function javascript({ name, language, code }, note) {
  let lineOf = (/** @type {{line: number, column: number}} */ at) => at.line;
  if (language === "typescript") {
    const stripped = JSON.parse(call("typescript", { path: /\.[cm]?tsx?$/.test(name) ? name : "" }, code));
    if (stripped.failure) return note("risk", `cannot be parsed: ${stripped.failure.message}`, stripped.failure.line);
    const { TraceMap, originalPositionFor } = require("npm/trace-mapping");
    const map = new TraceMap(stripped.sourceMap);
    [code, lineOf] = [stripped.code, (at) => originalPositionFor(map, at).line ?? at.line];
  }
  const parse = (/** @type {string} */ text) =>
    require("npm/acorn").parse(text, {
      ecmaVersion: "latest",
      locations: true,
      allowImportExportEverywhere: true,
      allowReturnOutsideFunction: true,
      allowAwaitOutsideFunction: true,
    });
  const todo = [];
  try {
    todo.push(parse(code));
  } catch (error) {
    const { message, loc } = /** @type {any} */ (error);
    try {
      todo.push(parse(code.replace(/^\{(?![^]*^\{)/m, ";_={"))); // a cell may end with an object
    } catch {
      return note("risk", `cannot be parsed: ${message.replace(/ \(\d+:\d+\)$/, "")}`, loc ? lineOf(loc) : 1);
    }
  }
  while (todo.length > 0) {
    const node = todo.pop();
    const imported =
      node.source ??
      (node.type === "CallExpression" && dotted(node.callee) === "require" ? node.arguments[0] : undefined);
    if (imported) {
      const [specifier, line] = [literal(imported), lineOf(node.loc.start)];
      if (specifier === undefined) note("risk", UNKNOWN_IMPORT, line);
      else (note("import", specifier, line, "javascript"), weigh("javascript", specifier, line, note));
    } else if (node.type === "MemberExpression" && dotted(node).includes(".")) {
      weigh("javascript", dotted(node), lineOf(node.loc.start), note);
    } else if (node.callee?.type === "Identifier" && /^(eval|Function)$/.test(node.callee.name)) {
      weigh("javascript", node.callee.name, lineOf(node.loc.start), note);
    }
    for (const value of Object.values(node))
      for (const child of Array.isArray(value) ? value : [value]) if (typeof child?.type === "string") todo.push(child);
  }
}

/** IPython's ways to start a process: a line of shell, a cell of it, or a magic. */
const escapes = new RegExp(
  /^([ \t]*(?:\w[\w, ]*= *)?)/.source + // the indentation, and perhaps an assignment
    /(?:(?:!!?(?!=)|%(?:sx|system) )(.*)|%%(?:bash|sh)\b.*([^]*)|%%?(run|pip|conda|script|python\d?|perl|ruby)\b)/
      .source,
  "gm",
);

/** @param {Source} source @param {Note} note @param {(source: Source) => void} follow */
function python(source, note, follow) {
  const code = source.code.replace(/\r\n?/g, "\n"); // as Python reads it
  /** @type {Map<string, string>} What each imported name stands for. */
  const aliases = new Map();
  let [line, counted] = [1, 0];
  const textOf = (/** @type {any} */ node) => code.slice(node.from, node.to).normalize("NFKC");

  /** @param {any} statement */
  function imports(statement) {
    const words = [];
    for (let part = statement.firstChild; part; part = part.nextSibling)
      if (!/^(Comment|\(|\))$/.test(part.name)) words.push(textOf(part));
    const split = words.indexOf("import");
    const from = words.slice(1, Math.max(split, 1)).join("");
    for (const item of words
      .slice(split + 1)
      .join(" ")
      .split(" , ")) {
      const [name, alias] = item.replace(/ ,$/, "").replaceAll(" . ", ".").split(" as ");
      const whole = from ? `${from}.${name}` : name;
      if (alias || from) aliases.set(alias ?? name, whole);
      note("import", whole, line, "python");
      for (const used of new Set([whole.split(".")[0], whole])) weigh("python", used, line, note);
    }
  }

  /** @param {number} offset */
  function advance(offset) {
    for (; counted < offset; counted++) if (code[counted] === "\n") line++;
  }

  const tree = require("npm/python").parser.parse(code);
  let commands = "";
  for (let [above, match] = [1, escapes.exec(code)]; match; match = escapes.exec(code)) {
    const at = match.index + match[1].length;
    if (/String/.test(tree.resolveInner(at, 1).name)) {
      escapes.lastIndex = at + 1;
      continue;
    }
    advance(at);
    note("risk", `${match[4] ? `%${match[4]}` : "a shell escape"} ${PROCESS}`, line);
    [commands, above] = [commands + "\n".repeat(line - above) + (match[2] ?? match[3] ?? ""), line];
  }
  if (commands.trim()) follow({ name: source.name, language: "bash", code: commands });

  [line, counted] = [1, 0];
  for (const cursor = tree.cursor(); cursor.next();) {
    advance(cursor.from);
    const { node } = cursor;
    const first = node.firstChild;
    const head = first?.name === "VariableName" ? (aliases.get(textOf(first)) ?? textOf(first)) : "";
    if (node.name === "ImportStatement") imports(node);
    else if (node.name === "MemberExpression" && node.lastChild.name === "PropertyName")
      weigh("python", `${head}.${textOf(node.lastChild)}`, line, note);
    else if (node.name === "CallExpression" && head && !aliases.has(textOf(first))) weigh("python", head, line, note);
  }
}

/** @type {[RegExp, RegExp, string][]} A program, its flag for code, and its language. */
const interpreters = [
  [/(^|\/)python[\d.]*$/, /^-[A-Za-z]*c$/, "python"],
  [/(^|\/)node(js)?$/, /^(-e|-p|-pe|--eval|--print)$/, "javascript"],
  [/(^|\/)(ba|da)?sh$/, /^-[a-z]*c$/, "bash"],
];

/** @param {Source} source @param {Note} note @param {(source: Source) => void} follow */
function shell({ language, code, stdin }, note, follow) {
  const { commands, failure } =
    language === "argv"
      ? { commands: [{ line: 1, words: JSON.parse(code) }], failure: undefined }
      : JSON.parse(call("shell", null, code));
  if (failure) return (note("risk", `cannot be parsed: ${failure}`, 1), note("command", "", 1));
  for (const { line, words, input = stdin } of commands) {
    note("command", words[0] ?? "", line);
    // An interpreter may stand behind sudo, env or timeout.
    const at = /^(sudo|env|timeout|nohup|nice|exec|time|uv)$/.test(words[0])
      ? words.findIndex((/** @type {string} */ word) => interpreters.some(([program]) => program.test(word)))
      : 0;
    const [, flag, inner] = interpreters.find(([program]) => program.test(words[at])) ?? [];
    if (!flag || !inner) continue;
    const args = words.slice(at + 1);
    const first = args.findIndex(
      (/** @type {string | null} */ word) => word === null || flag.test(word) || !/^-./.test(word) || word === "-m",
    );
    const inline = flag.test(args[first]) ? args[first + 1] : first < 0 || args[first] === "-" ? input : undefined;
    if (inline === null || args[first] === null) note("risk", `${words[at]} ${DYNAMIC}`, line);
    else if (inline !== undefined) follow({ name: words[at], language: inner, code: inline });
    else if (args[first] === "-m") note("import", `${args[first + 1]}`, line, inner);
    else if (first >= 0 && inner !== "bash") note("script", args[first], line, inner);
  }
}

/** @param {Run} run */
module.exports = (run) => {
  const sources = /** @type {Source[]} */ (run.input);
  /** @type {Map<string, object>} */
  const facts = new Map();
  for (const source of sources) {
    /** @type {Note} */
    const note = (kind, name, line, language) => {
      const key = [kind, name, source.name].join("\n");
      if (!(/** @type {any} */ (facts.get(key))?.line <= line))
        facts.set(key, { kind, name: name.slice(0, 300), source: source.name, line, language });
    };
    const scan = source.language === "python" ? python : /script$/.test(source.language) ? javascript : shell;
    scan({ ...source, code: source.code.replace(/^\ufeff/, "") }, note, (inner) => void sources.push(inner));
  }
  Object.assign(run, { value: [...facts.values()], settled: true });
};
