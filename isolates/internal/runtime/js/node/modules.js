// Modules are Node's own. This adds the request's, and TypeScript, both as CommonJS.
"use strict";

const runtime = require("runtime");
const Module = require("node:module");
const { readFileSync, statSync } = require("node:fs");
const { resolve, dirname } = require("node:path");
const { pathToFileURL } = require("node:url");

const ENDINGS = ["", ".js", ".json", ".mjs", ".cjs", ".ts", ".mts", ".cts", "/index.js"];
const isTypeScript = (/** @type {string} */ path) => /\.[cm]?ts$/.test(path);
const isPackage = (/** @type {string} */ path) => path.includes("/node_modules/") && !supplied.has(path);

/** @type {Map<string, string>} The request's modules, by path. */
let supplied = new Map();
/** @type {Map<string, unknown>} What each loaded file that is not a package's was like. */
const stamps = new Map();
const stampOf = (/** @type {string} */ path) =>
  supplied.get(path) ?? statSync(path, { throwIfNoEntry: false })?.ctimeMs;

// If one of them has changed, all are loaded again, since they may hold each other.
runtime.onStart.push(() => {
  supplied = new Map(
    Object.entries(runtime.run.modules ?? {}).map(([name, source]) => [resolve("/workspace", name), source]),
  );
  if ([...stamps].every(([path, stamp]) => stampOf(path) === stamp)) return;
  for (const path of stamps.keys()) delete Module._cache[path];
  stamps.clear();
});

/** @param {string} source @param {string} path @param {string[]} transforms @returns {string} */
function transform(source, path, transforms) {
  try {
    // A later cell may use an import that this one does not.
    return require("npm/sucrase").transform(source, {
      transforms,
      disableESTransforms: true,
      keepUnusedImports: !transforms.includes("imports"),
    }).code;
  } catch (error) {
    const { message, loc } = /** @type {any} */ (error);
    throw loc
      ? require("errors").syntaxError(message.replace(/ \(\d+:\d+\)$/, ""), `${path}:${loc.line}:${loc.column}`)
      : error;
  }
}

const resolveFilename = Module._resolveFilename;
/** @param {string} specifier @param {any} parent @param {unknown[]} rest */
Module._resolveFilename = function (specifier, parent, ...rest) {
  const relative = /^\.{0,2}\//.test(specifier);
  if (!Module.isBuiltin(specifier)) {
    const bases = relative
      ? [resolve(dirname(parent?.filename ?? main.filename), specifier)]
      : ["/workspace/" + specifier, "/workspace/node_modules/" + specifier];
    const found = bases
      .flatMap((base) => [...ENDINGS.map((ending) => base + ending), base.replace(/js$/, "ts")])
      .find((path) => supplied.has(path));
    if (found) return found;
  }
  try {
    return resolveFilename.call(this, specifier, parent, ...rest);
  } catch (error) {
    // TypeScript names x.ts as x.js.
    const path = relative && parent?.filename && resolve(dirname(parent.filename), specifier.replace(/js$/, "ts"));
    if (path && statSync(path, { throwIfNoEntry: false })?.isFile()) return path;
    throw error;
  }
};
Module._extensions[".ts"] = Module._extensions[".js"]; // so that a specifier may leave it out

const { load } = Module.prototype;
/** @param {string} path */
Module.prototype.load = function (path) {
  if (!isPackage(path)) stamps.set(path, stampOf(path));
  if (!supplied.has(path) && !isTypeScript(path)) return load.call(this, path);
  const source = (supplied.get(path) ?? readFileSync(path, "utf8")).replace(/^\ufeff/, "");
  Object.assign(this, { filename: path, paths: Module._nodeModulePaths(dirname(path)) });
  if (path.endsWith(".json")) this.exports = JSON.parse(source);
  else if (isTypeScript(path)) this._compile(transform(source, path, ["typescript", "imports"]), path);
  else this._compile(/\b(import|export)\b/.test(source) ? transform(source, path, ["imports"]) : source, path);
  this.loaded = true;
};

const main = new Module("/workspace/cell.js");
require("node:process").mainModule = Object.assign(main, {
  filename: main.id,
  paths: Module._nodeModulePaths("/workspace"),
});
main._compile("module.exports = [require, (specifier) => import(specifier)]", main.id);
const [requireFromCell, importFromCell] = main.exports;
main.exports = {};

/** The namespace comes in a box, lest an export named `then` be called. @param {string} specifier */
async function importFrom(specifier) {
  let path = "";
  try {
    path = requireFromCell.resolve(specifier);
  } catch {
    // It may be a package that can only be imported.
  }
  if (supplied.has(path) || isTypeScript(path) || path.endsWith(".json")) {
    const exports = requireFromCell(path);
    return { namespace: exports?.__esModule ? exports : { ...exports, default: exports } };
  }
  // Node never loads an ES module's URL twice.
  return {
    namespace: await importFromCell(
      path.startsWith("/") && !isPackage(path) ? `${pathToFileURL(path)}?${stampOf(path)}` : specifier,
    ),
  };
}

/** @param {string} path */
const metaOf = (path) => ({ url: pathToFileURL(path).href, filename: path, dirname: dirname(path) });

Object.assign(runtime.global, {
  require: requireFromCell,
  module: main,
  exports: main.exports,
  __filename: main.id,
  __dirname: main.path,
});
Object.defineProperty(runtime.global, "$$load", {
  value: async (/** @type {unknown} */ specifier) => (await importFrom(String(specifier))).namespace,
});

module.exports = { importFrom, metaOf, transform };
