// The console, formatted as Node formats it.
"use strict";

const { write, call } = require("runtime");

/** @param {unknown[]} args */
const format = (...args) =>
  args.every((arg) => typeof arg === "string" && !arg.includes("%"))
    ? args.join(" ")
    : require("npm/inspect").format(...args);

let indent = "";
require("runtime").onStart.push(() => (indent = ""));
/** @type {Map<string, number>} */
const counts = new Map();
/** @type {Map<string, number>} */
const clocks = new Map();

/** @param {"stdout" | "stderr"} stream */
const printer =
  (stream) =>
  (/** @type {unknown[]} */ ...args) =>
    write(stream, indent + format(...args).replaceAll("\n", "\n" + indent) + "\n");
const log = printer("stdout");
const error = printer("stderr");

/** @param {unknown[]} label */
function group(...label) {
  if (label.length > 0) log(...label);
  indent += "  ";
}

/** @param {unknown[]} data */
function timeLog(label = "default", ...data) {
  const started = clocks.get(label);
  if (started === undefined) return error(`Warning: No such label '${label}' for console.timeLog()`);
  const ms = call("now") - started;
  log("%s: %s", label, ms < 1000 ? `${Number(ms.toFixed(3))}ms` : `${(ms / 1000).toFixed(3)}s`, ...data);
}

/** Terminal columns: East Asian characters and emoji take two, and marks none. @param {string} text */
function width(text) {
  const wide =
    /[\p{sc=Han}\p{sc=Hangul}\p{sc=Hiragana}\p{sc=Katakana}\p{Emoji_Presentation}\u3000-\u303f\u30fc\uff01-\uff60]/gu;
  return [...text.replace(/[\p{Mn}\p{Me}\p{Cf}]/gu, "").replace(wide, "  ")].length;
}

/** @param {any} data @param {string[]} [only] */
function table(data, only) {
  if (data === null || typeof data !== "object") return log(data);
  const { inspect } = require("npm/inspect");
  const isObject = (/** @type {unknown} */ value) =>
    Boolean(value) && (typeof value === "object" || typeof value === "function");
  const show = (/** @type {any} */ value) =>
    inspect(value, {
      depth: isObject(value) && !Array.isArray(value) && Object.keys(value).length > 2 ? -1 : 0,
      maxArrayLength: 3,
      breakLength: Infinity,
    });

  let rows;
  if (data instanceof Map) {
    rows = [
      ["(iteration index)", "Key", "Values"],
      ...[...data].map(([key, value], i) => [String(i), show(key), show(value)]),
    ];
  } else if (data instanceof Set) {
    rows = [["(iteration index)", "Values"], ...[...data].map((value, i) => [String(i), show(value)])];
  } else {
    const entries = Object.entries(data);
    const keys = only ?? [...new Set(entries.flatMap(([, row]) => (isObject(row) ? Object.keys(row) : [])))];
    const values = !only && entries.some(([, row]) => !isObject(row));
    rows = [["(index)", ...keys, ...(values ? ["Values"] : [])]];
    for (const [index, row] of entries) {
      const cells = keys.map((key) => (isObject(row) && Object.hasOwn(row, key) ? show(Reflect.get(row, key)) : ""));
      rows.push([index, ...cells, ...(values ? [isObject(row) ? "" : show(row)] : [])]);
    }
  }
  const widths = rows[0].map((_, column) => rows.reduce((most, row) => Math.max(most, width(row[column])), 0));
  const rule = (/** @type {string} */ corners) =>
    corners[0] + widths.map((w) => "\u2500".repeat(w + 2)).join(corners[1]) + corners[2];
  const [head, ...body] = rows.map(
    (row) => "\u2502" + row.map((cell, i) => ` ${cell}${" ".repeat(widths[i] - width(cell))} \u2502`).join(""),
  );
  log([rule("\u250c\u252c\u2510"), head, rule("\u251c\u253c\u2524"), ...body, rule("\u2514\u2534\u2518")].join("\n"));
}

module.exports = {
  log,
  info: log,
  debug: log,
  warn: error,
  error,
  table,
  group,
  groupCollapsed: group,
  groupEnd: () => void (indent = indent.slice(2)),
  dir: (/** @type {unknown} */ value, /** @type {object} */ options) =>
    log(require("npm/inspect").inspect(value, { customInspect: false, ...options })),
  time: (label = "default") => void clocks.set(label, Number(call("now"))),
  timeLog,
  timeEnd(label = "default") {
    timeLog(label);
    clocks.delete(label);
  },
  count(label = "default") {
    counts.set(label, (counts.get(label) ?? 0) + 1);
    log(`${label}: ${counts.get(label)}`);
  },
  countReset: (label = "default") => void counts.delete(label),
  /** @param {unknown} condition @param {unknown[]} data */
  assert(condition, ...data) {
    if (!condition) error(data.length > 0 ? `Assertion failed: ${format(...data)}` : "Assertion failed");
  },
  trace: (/** @type {unknown[]} */ ...data) =>
    error(Object.assign(new Error(format(...data)), { name: "Trace" }).stack?.replace(/^Error/, "Trace")),
};
