// Stack traces in the caller's own lines, and the report of a failed run.
"use strict";

const { syntaxErrors, sourceMaps } = require("runtime");

/** @type {Map<string, unknown>} */
const parsedMaps = new Map();

/** @param {string} file @param {number} line @param {number} column */
function position(file, line, column) {
  const text = sourceMaps.get(file);
  if (text) {
    const { TraceMap, originalPositionFor } = require("npm/trace-mapping");
    if (!parsedMaps.has(text)) parsedMaps.set(text, new TraceMap(text));
    const original = originalPositionFor(parsedMaps.get(text), { line, column: column - 1 });
    if (original.line) return `${file}:${original.line}:${original.column + 1}`;
  }
  return `${file}:${line}:${column}`;
}

/** V8's prepareStackTrace. It leaves out the runtime's own frames. @param {Error} error @param {any[]} sites */
exports.stack = (error, sites) => {
  let stack = Error.prototype.toString.call(error);
  for (const site of sites) {
    const file = site.getScriptNameOrSourceURL();
    if (file?.startsWith("sandbar:") || site.getFunctionName() === "native") continue;
    const [line, column] = [site.getLineNumber(), site.getColumnNumber()];
    if (!file && !line && !site.getFunctionName()) continue;
    stack +=
      "\n    at " +
      (file ? String(site).replace(`${file}:${line}:${column}`, () => position(file, line, column)) : site);
  }
  return stack;
};

/** @param {string} message @param {string} where @param {string} [excerpt] */
exports.syntaxError = (message, where, excerpt = "") => {
  const error = new SyntaxError(message);
  error.stack = `SyntaxError: ${message}\n    at ${where}${excerpt}`;
  syntaxErrors.add(error);
  return error;
};

/**
 * Makes an error of what a native compile threw. V8 has the better words, but
 * knows nothing of a cell's imports, so the rewriter's verdict says where.
 * @param {any} thrown @param {string} file @param {string} source @param {Rewritten["failure"]} [verdict]
 */
exports.located = (thrown, file, source, verdict) => {
  if (!Array.isArray(thrown)) return thrown;
  if (!(thrown[0] instanceof SyntaxError)) return thrown[0];
  let [{ message }, line, column] = thrown;
  if (verdict && (verdict.line !== line || verdict.column !== column)) ({ message, line, column } = verdict);
  const from = Math.max(column - 80, 0);
  const text = source.split(/\r\n|[\n\r\u2028\u2029]/)[line - 1]?.slice(from, column + 80);
  const excerpt = text && !sourceMaps.has(file) ? `\n\n${text}\n${"^".padStart(column - from)}` : "";
  return exports.syntaxError(message, position(file, line, column), excerpt);
};

/** @type {[RegExp, string][]} These globals must stay undefined, since packages test for them. */
const advice = [
  [/^(WebSocket|EventSource|XMLHttpRequest) is not defined$/, ". Use fetch."],
  [/^env is not defined$/, ": the run was handed no bindings. Variables are in process.env."],
  [
    /^(window|document|DOMParser|localStorage|alert|prompt|Deno|Bun) is not defined$/,
    ": this is a Node-like sandbox. Read `input`, use node:fs for files, and print with console.log.",
  ],
];

/** @param {any} thrown @returns {string} The outcome and the result, a line each. */
exports.report = (thrown) => {
  const cut = (/** @type {unknown} */ text) => String(text ?? "").slice(0, 16384);
  const error = {
    code: syntaxErrors.has(thrown) ? "syntax" : "exception",
    name: "Error",
    message: "a value that cannot be read was thrown",
    stack: "",
  };
  try {
    if (typeof thrown?.message === "string") {
      Object.assign(error, {
        name: cut(thrown.name ?? "Error"),
        message: cut(thrown.message),
        stack: cut(thrown.stack),
      });
      error.message += advice.find(([absent]) => absent.test(error.message))?.[1] ?? "";
      if (thrown.cause !== undefined)
        error.stack += "\nCaused by: " + cut(require("npm/inspect").inspect(thrown.cause));
    } else {
      error.message = cut(typeof thrown === "string" ? thrown : require("npm/inspect").inspect(thrown));
    }
  } catch {
    // Its getters throw; the defaults stand.
  }
  return JSON.stringify({ error }) + "\nnull";
};
