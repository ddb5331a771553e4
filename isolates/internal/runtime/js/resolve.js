// Finds the file behind a specifier as Node does, in the request's modules first
// and then in the workspace. Like a bundler, it also tries extensions for imports.
"use strict";

const runtime = require("runtime");
const files = require("files");
const { resolve, dirname } = require("npm/path");

const EXTENSIONS = [".js", ".json", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx"];

/** @type {Map<string, string> | undefined} The request's modules, by path. */
let supplied;
/** @type {Map<string, any>} Parsed package.json files, for one run. */
const manifests = new Map();
runtime.onStart.push(() => {
  supplied = undefined;
  manifests.clear();
});

function suppliedModules() {
  return (supplied ??= new Map(
    Object.entries(runtime.run.modules ?? {}).map(([name, source]) => [resolve("/workspace", name), source]),
  ));
}

/**
 * Returns a file's real path, with a stamp that changes when the file does.
 * @param {string} path @returns {{path: string, stamp: string} | undefined}
 */
function locate(path) {
  const source = suppliedModules().get(path);
  if (source !== undefined) return { path, stamp: source };
  const info = files.find(path);
  return info?.type === "file" ? { path: info.path, stamp: info.stamp } : undefined;
}

/** @param {string} path */
function readText(path) {
  return (suppliedModules().get(path) ?? runtime.native(7, files.read(path))).replace(/^\ufeff/, "");
}

/** @param {string} path */
function readJSON(path) {
  const text = readText(path);
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new SyntaxError(`${path}: ${/** @type {Error} */ (error).message}`, { cause: error });
  }
}

/** @param {string} dir */
function manifestIn(dir) {
  const path = dir + "/package.json";
  if (!manifests.has(dir) && locate(path)) manifests.set(dir, readJSON(path));
  return manifests.get(dir);
}

/** @param {string} dir */
function* ancestors(dir) {
  for (; dir.startsWith("/workspace"); dir = dirname(dir)) yield dir;
}

/** The package that a file belongs to. @param {string} path */
function scopeOf(path) {
  for (const dir of ancestors(dirname(path))) if (manifestIn(dir)) return { dir, manifest: manifestIn(dir) };
}

/** @param {string[]} candidates */
function first(candidates) {
  for (const candidate of candidates) {
    const found = locate(candidate);
    if (found) return found;
  }
}

/** TypeScript names x.ts as x.js. @param {string} path */
const asFile = (path) => first([path, ...EXTENSIONS.map((extension) => path + extension), path.replace(/js$/, "ts")]);
const asIndex = (/** @type {string} */ dir) => asFile(dir + "/index");

/** @param {string} path */
function asFileOrDirectory(path) {
  const file = asFile(path);
  if (file) return file;
  const main = manifestIn(path)?.main;
  return (typeof main === "string" && (asFile(resolve(path, main)) ?? asIndex(resolve(path, main)))) || asIndex(path);
}

/** @param {string} specifier @param {string} from @param {boolean} required @returns {ReturnType<typeof locate>} */
function search(specifier, from, required) {
  if (specifier.startsWith("file:")) return locate(files.pathOf(new (require("url").URL)(specifier)));
  if (/^(\/|\.\.?(\/|$))/.test(specifier)) return asFileOrDirectory(resolve(dirname(from), specifier));

  /** @param {"exports" | "imports"} field @param {string} dir @param {string} entry */
  const mapped = (field, dir, entry) => {
    const [target] =
      require("npm/resolve-exports")[field]({ name: dir, ...manifestIn(dir) }, entry, { require: required }) ?? [];
    return target ? search(target, dir + "/package.json", required) : undefined;
  };
  if (specifier.startsWith("#")) {
    const scope = scopeOf(from);
    return scope && mapped("imports", scope.dir, specifier);
  }
  for (const ending of ["", ...EXTENSIONS, "/index.js"]) {
    const path = resolve("/workspace", specifier + ending);
    if (suppliedModules().has(path)) return locate(path);
  }
  const [, name = specifier, subpath = ""] = /^((?:@[^/]+\/)?[^/]+)(.*)$/.exec(specifier) ?? [];
  for (const dir of ancestors(dirname(from))) {
    const root = `${dir}/node_modules/${name}`;
    const found = manifestIn(root)?.exports
      ? mapped("exports", root, "." + subpath)
      : asFileOrDirectory(root + subpath);
    if (found) return found;
  }
}

/**
 * @param {string} specifier
 * @param {string} from The importing file.
 * @param {boolean} required By require, not import.
 */
function find(specifier, from, required) {
  const found = search(specifier, from, required);
  if (found) return found;
  const advice = /^[./]|^file:/.test(specifier)
    ? "Write that file to the workspace first, or send it in the request's `modules`."
    : "No package is installed by default, and there is no npm here. Use what is built in, " +
      "or upload the package to /workspace/node_modules, or send its source in the request's `modules`.";
  throw Object.assign(new Error(`Cannot find module '${specifier}' from ${from}. ${advice}`), {
    code: required ? "MODULE_NOT_FOUND" : "ERR_MODULE_NOT_FOUND",
  });
}

module.exports = { find, locate, readText, readJSON, scopeOf, suppliedModules };
