// The only library that every isolate runs: the event loop, and getters that
// load the others on first use. Whatever is added here costs every isolate time
// and memory.
"use strict";

/** @type {Native} */
const native = exports;
/** @type {any} */
const global = globalThis;
// The same names as in prelude.js, before any cell can take them.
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
  __proto__: global,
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
pristine.globalThis = /** @type {any} */ (pristine);
const { defineProperty } = Object;
const { parse, stringify } = JSON;
const resolved = Promise.resolve();

/** @type {Runtime} */
const runtime = {
  native,
  global,
  run: /** @type {any} */ (undefined),
  onStart: [],
  syntaxErrors: new WeakSet(),
  sourceMaps: new Map(),
  call(name, args, body = "") {
    try {
      return native(0, name, stringify(args) ?? "", body);
    } catch (thrown) {
      if (typeof thrown !== "string") throw thrown;
      const { code, detail } = parse(thrown);
      throw Object.assign(new Error(detail), { code });
    }
  },
  write(stream, data) {
    native(0, stream, "", data);
  },
  guard(callback) {
    attempt(callback);
    drainTicks();
  },
  nextTick(callback, ...args) {
    if (typeof callback !== "function") throw new TypeError("process.nextTick needs a function");
    if (runtime.run.ticks.push(() => callback(...args)) === 1) resolved.then(drainTicks);
  },
};

/** @type {Map<string, {exports: any, done?: boolean}>} */
const libraries = new Map().set("runtime", { exports: runtime, done: true });

/** @param {string} name */
function load(name) {
  let library = libraries.get(name);
  if (!library) {
    libraries.set(name, (library = { exports: {} }));
    try {
      native(1, name).call(library.exports, library.exports, load, library);
    } catch (error) {
      libraries.delete(name);
      throw error;
    }
    library.done = true;
  }
  return library.exports;
}

load.pristine = pristine;

// ---- Globals ----

// Code that runs only once makes each object literal the slow way, so these two are used again.
/** @type {PropertyDescriptor} */
const plain = { value: 0, writable: true, configurable: true, enumerable: false };
/** @type {PropertyDescriptor} */
const lazy = { get: undefined, set: undefined, configurable: true };

/** @param {object} target @param {string} name @param {unknown} value */
function define(target, name, value) {
  plain.value = value;
  defineProperty(target, name, plain);
  plain.value = 0;
}

/** @param {string} library @param {string[]} names Exports that become globals. */
function lazyGlobals(library, names) {
  for (const name of names) {
    lazy.get = () => {
      const value = load(library)[name];
      define(global, name, value);
      return value;
    };
    lazy.set = (value) => define(global, name, value);
    defineProperty(global, name, lazy);
  }
}

/** @param {string} library A polyfill. @param {any} target @param {string[]} names The methods that it installs. */
function lazyMethods(library, target, names) {
  for (const name of names) {
    if (current && name in target && name !== "waitAsync") continue;
    // The inspector calls every Set method whose length is 0, so this one's is 1.
    const stub = /** @this {unknown} @param {unknown} _ */ function (_) {
      return load("builtins").polyfilled(library, stubs, target, name).apply(this, arguments);
    };
    stubs.push(library, target, name, target[name]);
    define(target, name, stub);
  }
}

/** @type {unknown[]} Each stub's library, owner and name, and V8's own method if it has one. */
const stubs = [];
/** Whether V8 is new enough to need few of them. */
const current = "Iterator" in global;

lazyGlobals("timers", ["setTimeout", "setInterval", "setImmediate", "clearTimeout", "clearInterval", "clearImmediate"]);
lazyGlobals("buffer", ["Buffer", "atob", "btoa"]);
lazyGlobals("encoding", ["TextEncoder", "TextDecoder"]);
lazyGlobals("url", ["URL", "URLSearchParams"]);
lazyGlobals("abort", ["AbortController", "AbortSignal", "Event", "EventTarget"]);
lazyGlobals("npm/clone", ["structuredClone", "DOMException"]);
lazyGlobals("webcrypto", ["crypto"]);
lazyGlobals("fetch", ["fetch", "Request", "Response", "Headers"]);
lazyGlobals("npm/form-data", ["Blob", "File", "FormData"]);
lazyGlobals("web-streams", [
  "ReadableStream",
  "WritableStream",
  "TransformStream",
  "TextEncoderStream",
  "TextDecoderStream",
]);
lazyGlobals("globals", ["process", "performance", "require", "module", "exports"]);
if (!current) lazyGlobals("globals", ["Iterator"]);
lazyMethods("npm/arrays", Array.prototype, ["toReversed", "toSorted", "toSpliced", "with"]);
lazyMethods("npm/arrays", Object.getPrototypeOf(Int8Array.prototype), ["toReversed", "toSorted", "with"]);
lazyMethods("npm/arrays", Array, ["fromAsync"]);
lazyMethods("npm/es2024", Object, ["groupBy"]);
lazyMethods("npm/es2024", Map, ["groupBy"]);
lazyMethods("npm/es2024", Promise, ["withResolvers", "try"]);
lazyMethods("npm/es2024", String.prototype, ["isWellFormed", "toWellFormed"]);
lazyMethods("npm/sets", Set.prototype, [
  "union",
  "intersection",
  "difference",
  "symmetricDifference",
  "isSubsetOf",
  "isSupersetOf",
  "isDisjointFrom",
]);
lazyMethods("npm/iterators", Object.getPrototypeOf(Object.getPrototypeOf([].values())), [
  "map",
  "filter",
  "take",
  "drop",
  "flatMap",
  "reduce",
  "toArray",
  "forEach",
  "some",
  "every",
  "find",
]);
lazyMethods("shims", ArrayBuffer.prototype, ["transfer", "transferToFixedLength"]);
lazyMethods("shims", Atomics, ["waitAsync"]);
if (!current)
  defineProperty(ArrayBuffer.prototype, "detached", {
    configurable: true,
    get() {
      return load("shims").isDetached(this);
    },
  });

define(global, "global", global);
define(global, "__dirname", "/workspace");
define(global, "__filename", "/workspace/cell.js");
define(global, "queueMicrotask", (/** @type {() => void} */ callback) => {
  if (typeof callback !== "function") throw new TypeError("queueMicrotask needs a function");
  resolved.then(() => attempt(callback));
});
define(Error, "prepareStackTrace", (/** @type {Error} */ error, /** @type {any[]} */ sites) =>
  load("errors").stack(error, sites),
);
Error.stackTraceLimit = 20;

// V8's console has the methods, and they do nothing. Plain lines skip the formatter.
for (const name of [
  "log",
  "info",
  "debug",
  "warn",
  "error",
  "dir",
  "table",
  "group",
  "groupCollapsed",
  "groupEnd",
  "time",
  "timeLog",
  "timeEnd",
  "count",
  "countReset",
  "assert",
  "trace",
]) {
  global.console[name] = (/** @type {unknown[]} */ ...args) => {
    if (name === "log" && !libraries.has("console") && args.every(isPlain))
      runtime.write("stdout", args.join(" ") + "\n");
    else load("console")[name](...args);
  };
}

/** @param {unknown} value */
function isPlain(value) {
  return typeof value === "string"
    ? !value.includes("%")
    : typeof value === "number"
      ? value !== 0 || 1 / value > 0
      : typeof value === "boolean";
}

// ---- The event loop ----

/** @param {() => void} callback */
function attempt(callback) {
  try {
    callback();
  } catch (error) {
    uncaught(error, "uncaughtException");
  }
}

/** @param {unknown} error @param {string} event @param {unknown} [promise] */
function uncaught(error, event, promise) {
  try {
    if (runtime.emit?.(event, error, promise) || (promise && runtime.emit?.("uncaughtException", error))) return;
  } catch (inListener) {
    error = inListener;
  }
  runtime.run.failure ??= { error };
}

function drainTicks() {
  const { run } = runtime;
  while (run.ticks.length > 0) for (const tick of run.ticks.splice(0)) attempt(tick);
}

let cells = 0;
let hadInput = true;
/** @type {unknown} */
let handed;

/** @param {string} request A Start, as JSON. @returns {string | undefined} */
function start(request) {
  /** @type {Run} */
  const run = (runtime.run = parse(request));
  run.ticks = [];
  run.rejections = new Map();
  // An earlier run may have been stopped in the middle of anything.
  for (const [name, library] of libraries) if (!library.done) libraries.delete(name);
  for (const hook of runtime.onStart) hook();
  // A request's input lasts for its run. One that a cell has declared stays.
  if (
    (hadInput || run.input !== undefined) &&
    !Reflect.defineProperty(global, "input", { value: run.input, writable: true, configurable: true })
  )
    global.input = run.input;
  hadInput = run.input !== undefined;
  // So do its bindings.
  if (run.bindings) Reflect.set(global, "env", (handed = load("bindings")(run.bindings)));
  else if (handed && global.env === handed) global.env = handed = Object.create(null);
  if (run.library) return load(run.library)(run);

  const { cell } = run;
  if (run.tentative && runtime.mayAssignConstant?.(cell.code)) return "rewrite";
  const name = `cell-${cells + 1}.${run.sourceMap ? "ts" : "js"}`;
  if (run.sourceMap) runtime.sourceMaps.set(name, run.sourceMap);
  const fail = (/** @type {unknown} */ error) => void (run.failure ??= { error });
  const evaluate = () => {
    let completion;
    try {
      completion = native(2, `${cell.code}\n//# sourceURL=${name}`, name);
    } catch (thrown) {
      if (run.tentative) return "rewrite";
      return fail(load("errors").located(thrown, name, cell.code, cell.failure));
    }
    completion
      .then((result) => Promise.resolve(run.returned ? run.value : result[".repl_result"]))
      .then((value) => {
        run.value = value;
        run.settled = true;
      }, fail);
    drainTicks();
  };
  if (cell.variables) load("cell").prepare(run, evaluate, fail);
  else if (evaluate()) return "rewrite";
  cells++;
}

/**
 * Answers "wait" or "linger" (the cell has its value) and a delay, "idle", or "done" with the outcome and the result on
 * a line each.
 */
function poll() {
  const { run } = runtime;
  for (const [promise, reason] of run.rejections) {
    run.rejections.delete(promise);
    if (!run.failure) uncaught(reason, "unhandledRejection", promise);
    if (!run.failure) return "wait 0"; // a listener may have queued more work
  }
  if (!run.failure) {
    const busy = Boolean(runtime.tasks?.waiting());
    const delay = runtime.timers?.next(busy) ?? (busy ? 1e9 : undefined);
    if (delay !== undefined) return `${run.settled ? "linger" : "wait"} ${delay}`;
    if (!run.settled) return "idle";
  }
  const { value, failure } = run;
  run.value = run.input = run.cell.code = "";
  if (!failure && (typeof value === "number" ? Number.isFinite(value) : value == null || typeof value === "boolean"))
    return `done {}\n${value ?? null}`;
  return "done " + (failure ? load("errors").report(failure.error) : load("result")(value, run.maxResult));
}

/** @param {string} op @param {any} a @param {any} b */
function dispatch(op, a, b) {
  switch (op) {
    case "start":
      return start(a);
    case "fire":
      return runtime.timers?.fire();
    case "settle":
      return runtime.tasks?.settle(a);
    case "poll":
      return poll();
    case "rejected":
      return void runtime.run?.rejections.set(a, b);
    case "handled":
      return void runtime.run?.rejections.delete(a);
    case "describe":
      return String(a);
    default: // link, import and meta
      return load("modules").hooks[op](a, b);
  }
}

// @ts-expect-error A library is the body of a function.
return dispatch;
