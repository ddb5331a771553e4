// Loads CommonJS, JSON, TypeScript and ES modules; the last are V8's own.
"use strict";

const runtime = require("runtime");
const core = require("core");
const { native } = runtime;

/**
 * @typedef {object} Unit A loaded file.
 * @property {string} path
 * @property {string} [stamp]
 * @property {any} [module] Its CommonJS module.
 * @property {number} [id] Its ES module; for CommonJS, one that stands for it.
 * @property {Map<string, Unit>} [links]
 * @property {boolean} [ready] It has loaded, with all that it imports.
 */

/** @type {Map<string, Unit>} */
const units = new Map();
/** @type {Map<number, Unit>} */
const byId = new Map();

/** @param {(unit: Unit) => boolean} stale */
function forget(stale) {
  for (const unit of units.values()) {
    if (!stale(unit)) continue;
    units.delete(unit.path);
    if (unit.id !== undefined) (native(10, unit.id), byId.delete(unit.id));
  }
}

const isPackage = (/** @type {Unit} */ unit) => unit.path.includes("/node_modules/") || !unit.stamp;
let checked = { run: runtime.run, version: runtime.run.filesVersion, supplied: Boolean(runtime.run.modules) };

/** Before a run's first import, forgets what has changed, failed or was cut short, and whatever may import it. */
function refresh() {
  const { run } = runtime;
  if (checked.run === run) return;
  const now = { run, version: run.filesVersion, supplied: Boolean(run.modules) };
  const look = now.version !== checked.version || now.supplied || checked.supplied;
  const changed = [...units.values()].filter(
    (unit) =>
      !unit.ready || (look && unit.stamp !== undefined && require("resolve").locate(unit.path)?.stamp !== unit.stamp),
  );
  if (changed.length > 0) forget(changed.some(isPackage) ? () => true : (unit) => !isPackage(unit));
  checked = now;
}

/** @param {string} path */
function sourceOf(path) {
  const text = require("resolve").readText(path);
  if (!/\.([cm]?ts|tsx)$/.test(path)) return text;
  const { code, sourceMap, failure } = JSON.parse(runtime.call("typescript", { path }, text));
  if (failure) throw require("errors").syntaxError(failure.message, `${path}:${failure.line}:${failure.column}`);
  runtime.sourceMaps.set(path, sourceMap);
  return code;
}

/** @param {Unit} unit @param {string} source */
function compileModule(unit, source) {
  let compiled;
  try {
    compiled = native(4, source, unit.path);
  } catch {
    // This V8 knows import attributes by their old keyword.
    compiled = native(4, source.replace(/(from\s*(["'])[^"'\n]*\2\s*)with(?=\s*\{)/g, "$1assert"), unit.path);
  }
  const [id, ...specifiers] = compiled;
  byId.set((unit.id = id), unit);
  return specifiers;
}

/** A file is CommonJS unless its name, its package or its syntax says otherwise. @param {Unit} unit */
function read(unit) {
  const { path } = unit;
  const resolve = require("resolve");
  if (path.endsWith(".json")) return void (unit.module = { exports: resolve.readJSON(path) });
  if (path.endsWith(".node"))
    throw new Error(
      `${path} is a native addon, which an isolate cannot load. Use a pure JavaScript or WebAssembly package.`,
    );
  const source = sourceOf(path);
  const script = /\.c[jt]s$/.test(path);
  let body, asScript, specifiers;
  try {
    if (script || !(/\.m[jt]s$/.test(path) || resolve.scopeOf(path)?.manifest.type === "module"))
      body = native(3, source, path);
  } catch (thrown) {
    asScript = thrown;
  }
  if (body) {
    const module = (unit.module = newModule(path));
    body.call(module.exports, module.exports, module.require, module, path, module.path);
    return void (module.loaded = true);
  }
  try {
    if (script) throw asScript;
    specifiers = compileModule(unit, source);
  } catch (thrown) {
    throw require("errors").located(thrown, path, source);
  }
  unit.links = new Map();
  for (const specifier of specifiers) unit.links.set(specifier, asModule(load(specifier, path, false)));
}

/** The code's own files need no listing. @param {string} specifier @param {string} path @param {string[]} allowed */
function checkAllowed(specifier, path, allowed) {
  const name = (/^([./#]|file:)/.test(specifier) ? path.split("/node_modules/")[1] : specifier)?.replace(/^node:/, "");
  if (name === undefined || allowed.some((entry) => `${name}/`.startsWith(`${entry.replace(/^node:/, "")}/`))) return;
  throw Object.assign(
    new Error(
      `Cannot import '${specifier}', which is not in the namespace's allowImports: ${allowed.join(", ") || "none"}`,
    ),
    { code: "ERR_ACCESS_DENIED" },
  );
}

/** @param {string} specifier @param {string} from @param {boolean} required @returns {Unit} */
function load(specifier, from, required) {
  if (typeof specifier !== "string") throw new TypeError("A module's name must be a string");
  refresh();
  const exports = core(specifier);
  const { path, stamp } = exports
    ? { path: "node:" + specifier.replace(/^node:/, ""), stamp: undefined }
    : require("resolve").find(specifier, from, required);
  if (runtime.run.imports && !from.includes("/node_modules/")) checkAllowed(specifier, path, runtime.run.imports);
  let unit = units.get(path);
  if (unit) return unit;
  units.set(path, (unit = { path, stamp }));
  try {
    if (exports) unit.module = { exports };
    else read(unit);
  } catch (error) {
    units.delete(path);
    throw error;
  }
  unit.ready = Boolean(unit.module);
  return unit;
}

/** Gives a CommonJS module an ES module whose default is its exports, and whose names are theirs. @param {Unit} unit */
function asModule(unit) {
  if (unit.id !== undefined) return unit;
  const { exports } = unit.module;
  const names =
    Object(exports) === exports && !Array.isArray(exports)
      ? Object.keys(exports).filter((name) => name !== "default")
      : [];
  const lines = names.map(
    (name, i) => `const _${i} = all[${JSON.stringify(name)}]; export { _${i} as ${JSON.stringify(name)} };`,
  );
  compileModule(unit, ["const all = import.meta.exports; export default all;", ...lines].join("\n"));
  return unit;
}

/** @param {Unit} unit */
function markReady(unit) {
  if (unit.ready) return;
  unit.ready = true;
  unit.links?.forEach(markReady);
}

/**
 * The namespace comes in a box, lest an export named `then` be called.
 * @param {string} specifier
 * @param {string} from
 */
async function importFrom(specifier, from) {
  const unit = asModule(load(specifier, from, false));
  const [namespace, evaluation] = native(5, /** @type {number} */ (unit.id));
  await evaluation;
  markReady(unit);
  return { namespace };
}

/** @param {string} from */
function createRequire(from) {
  from = String(from).startsWith("file:") ? require("url").fileURLToPath(from) : from;
  /** @param {string} specifier */
  function requireFrom(specifier) {
    const unit = load(specifier, from, true);
    if (unit.module) return unit.module.exports;
    const [namespace, evaluation] = native(5, /** @type {number} */ (unit.id));
    if (!evaluation) return namespace;
    const [state, error] = native(8, evaluation);
    evaluation.catch(() => {});
    if (state === 0) throw new Error(`${unit.path} has a top-level await, so it cannot be required. Use import.`);
    if (state === 2) throw error;
    markReady(unit);
    return namespace;
  }
  requireFrom.resolve = (/** @type {string} */ specifier) =>
    core(specifier) ? specifier : require("resolve").find(specifier, from, true).path;
  requireFrom.cache = {};
  return Object.defineProperty(requireFrom, "main", { get: () => main });
}

/** @param {string} path */
function newModule(path) {
  return {
    id: path,
    filename: path,
    path: path.slice(0, path.lastIndexOf("/")),
    exports: {},
    loaded: false,
    require: createRequire(path),
  };
}

/** @param {string} path */
function metaOf(path) {
  const url = (/** @type {string} */ file) => "file://" + encodeURI(file).replace(/[?#]/g, encodeURIComponent);
  return {
    url: url(path),
    filename: path,
    dirname: path.slice(0, path.lastIndexOf("/")),
    resolve: (/** @type {string} */ specifier) =>
      core(specifier) ? specifier : url(require("resolve").find(specifier, path, false).path),
  };
}

const main = newModule("/workspace/cell.js");

/** What V8 calls. */
const hooks = {
  /** @param {number} id @param {string} specifier */
  link(id, specifier) {
    const target = byId.get(id)?.links?.get(specifier);
    if (!target)
      throw new Error(`Cannot import '${specifier}', which failed to load or is in a cycle with a CommonJS module`);
    return target.id;
  },
  /** @param {string} specifier @param {unknown} from */
  import: (specifier, from) =>
    importFrom(specifier, String(from).startsWith("/workspace/") ? String(from) : main.filename).then(
      ({ namespace }) => namespace,
    ),
  /** @param {number} id @param {object} meta */
  meta(id, meta) {
    const unit = byId.get(id);
    if (unit) Object.assign(meta, unit.module ? { exports: unit.module.exports } : metaOf(unit.path));
  },
};

module.exports = { hooks, main, importFrom, createRequire, metaOf };
