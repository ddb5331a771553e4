// The script of "node -e" in a microVM. It evaluates cells as an isolate does, with the
// same libraries, and speaks the protocol of sandbox.Interpreter. Its names are in a
// block, since cells share its global scope.
"use strict";
{
  const {
    Array,
    Boolean,
    Date,
    Error,
    Function,
    JSON,
    Map,
    Math,
    Number,
    Object,
    Promise,
    Proxy,
    Reflect,
    RegExp,
    Set,
    String,
    Symbol,
    WeakMap,
  } = globalThis;
  const pristine = {
    Array,
    Boolean,
    Date,
    Error,
    Function,
    JSON,
    Map,
    Math,
    Number,
    Object,
    Promise,
    Proxy,
    Reflect,
    RegExp,
    Set,
    String,
    Symbol,
    WeakMap,
    globalThis,
  };
  const builtin = require;
  const { compileFunction } = require("node:vm");
  const { Buffer } = require("node:buffer");

  /** @type {Record<string, string>} */
  let sources;
  /** Even a library without the prelude gets the real built-ins. @param {string} name @returns {Function} */
  const compile = (name) =>
    compileFunction(sources[name], [...Object.keys(pristine), "exports", "require", "module"], {
      filename: "sandbar:" + name,
    }).bind(undefined, ...Object.values(pristine));
  /**
   * Of an isolate's native function, the shared libraries use two operations.
   * @param {number} op
   * @param {string} text
   */
  const native = (op, text) => (op === 1 ? compile(text) : Buffer.byteLength(text));
  const runtime = { native, global: globalThis, onStart: [], syntaxErrors: new WeakSet(), sourceMaps: new Map() };
  const libraries = new Map()
    .set("runtime", { exports: runtime })
    .set("npm/inspect", { exports: require("node:util") });

  /** @param {string} name */
  const load = (name) => {
    if (name.startsWith("node:")) return builtin(name);
    if (name === "modules") return load("node/modules");
    if (!libraries.has(name)) {
      const library = { exports: {} };
      libraries.set(name, library);
      compile(name)(library.exports, load, library);
    }
    return libraries.get(name).exports;
  };
  load.pristine = pristine;

  const requests = new (require("node:net").Socket)({ fd: 3, writable: false });
  let line = "";
  // The next request comes only after this one's answer, so its end is that of a chunk.
  requests.setEncoding("utf8").on("data", (/** @type {string} */ chunk) => {
    line += chunk;
    if (!chunk.endsWith("\n")) return;
    const request = JSON.parse(line);
    line = "";
    sources ??= request.setup;
    requests.unref();
    load("node/run")(request, () => requests.ref());
  });
}
