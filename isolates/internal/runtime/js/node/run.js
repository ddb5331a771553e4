// Runs one cell in Node. As with a script, the run ends when the event loop is empty.
"use strict";

const runtime = require("runtime");
const process = require("node:process");
const timers = require("node:timers");
const errors = require("errors");
const modules = require("node/modules");
const { prepare } = require("cell");
const { global } = runtime;

const rewriter = /** @type {Function} */ (runtime.native(1, "rewrite"))(runtime.native);
const writers = [process.stdout, process.stderr].map((stream) => stream.write.bind(stream));

// ---- Evaluation ----

// Only the inspector reaches V8's REPL mode. It answers with handles, and gives the
// value of one to a function that it has a handle for.
const inspector = new (require("node:inspector").Session)();
inspector.connect();

/** @type {unknown} */
let received;
/** @type {string} */
let receiver;
Object.defineProperty(global, "$$receive", { value: (/** @type {unknown} */ value) => void (received = value) });
inspector.post(
  "Runtime.evaluate",
  { expression: "$$receive" },
  (/** @type {unknown} */ _, /** @type {any} */ { result }) => (receiver = result.objectId),
);

/** @param {any} handle */
function valueOf({ objectId, value, unserializableValue }) {
  inspector.post("Runtime.callFunctionOn", {
    objectId: receiver,
    functionDeclaration: "function (value) { this(value) }",
    arguments: [{ objectId, value, unserializableValue }],
  });
  inspector.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  [value, received] = [received, undefined];
  return value;
}

let cells = 0;

/** @param {Run} run @param {string} name @param {(error: unknown) => void} fail */
function evaluate(run, name, fail) {
  const expression = `${run.cell.code}\n//# sourceURL=${name}`;
  inspector.post(
    "Runtime.evaluate",
    { expression, replMode: true, objectGroup: "cell" },
    (/** @type {unknown} */ error, /** @type {any} */ answer) => {
      if (error) return; // its promise was collected, so nothing could have settled it
      const failure = answer.exceptionDetails;
      const value = valueOf(failure?.exception ?? answer.result);
      if (failure && run.cell.failure)
        return fail(
          errors.located(
            [value, failure.lineNumber + 1, failure.columnNumber + 1],
            name,
            run.cell.code,
            run.cell.failure,
          ),
        );
      if (failure) return fail(value);
      Promise.resolve(run.returned ? run.value : value).then(
        (value) => Object.assign(run, { value, settled: true }),
        fail,
      );
    },
  );
}

/** @param {string} code @param {string} name */
function stripCell(code, name) {
  try {
    // Otherwise a cell that is one object literal would be read as a block.
    if (/^\s*\{[^]*\}\s*$/.test(code)) return modules.transform(`(${code})`, name, ["typescript"]);
  } catch {
    // It is a block.
  }
  return modules.transform(code, name, ["typescript"]);
}

// ---- What a run leaves behind ----

/** @type {Set<any>} */
const pending = new Set();
let pruneAt = 1000;
for (const name of ["setTimeout", "setInterval"]) {
  global[name] = new Proxy(global[name], {
    apply(start, _, args) {
      if (pending.size > pruneAt) {
        for (const timer of pending) if (timer._destroyed) pending.delete(timer);
        pruneAt = 2 * pending.size + 1000;
      }
      const timer = start(...args);
      pending.add(timer);
      return timer;
    },
  });
}

/** Keeps the next run from waiting for what a failed one started. */
function abandon() {
  for (const timer of pending) timers.clearTimeout(timer);
  for (const handle of process._getActiveHandles())
    if (handle !== process.stdout && handle !== process.stderr) handle.unref?.();
}

/** @param {Record<string, string>} env @returns {() => void} Undoes it. */
function setEnv(env) {
  const before = { ...process.env };
  Object.assign(process.env, env);
  return () => {
    for (const name of Object.keys(env)) {
      if (Object.hasOwn(before, name)) process.env[name] = before[name];
      else delete process.env[name];
    }
  };
}

// ---- A run ----

/** @type {((failure?: {error: unknown}) => void) | undefined} Ends the run in progress. */
let finish;
let hadInput = true;

process.on("beforeExit", () => finish?.());
process.on("uncaughtException", (/** @type {unknown} */ error) => {
  if (process.listenerCount("uncaughtException") === 1) finish?.({ error });
});

/** @param {Run} run @param {{error: unknown}} [failure] @returns {string} The outcome and the result, a line each. */
function outcomeOf(run, failure) {
  if (failure) return errors.report(failure.error);
  if (run.settled) return require("result")(run.value, run.maxResult);
  return (
    JSON.stringify({
      error: {
        code: "timeout",
        name: "TimeoutError",
        message: "the code waits for a promise that nothing is left to settle",
      },
    }) + "\nnull"
  );
}

/** @param {{mark: string, maxResult: number, run: any}} request @param {() => void} done */
module.exports = ({ mark, maxResult, run: request }, done) => {
  const typescript = request.language?.toLowerCase() === "typescript";
  // Stripping types moves no line, so there is no map to read.
  const run = (runtime.run = { ...request, maxResult, sourceMap: typescript ? "none" : undefined });
  const [cpu, unsetEnv] = [process.cpuUsage(), setEnv(run.env ?? {})];
  /** @param {{error: unknown}} [failure] */
  const end = (finish = (failure) => {
    if (finish !== end) return;
    finish = undefined;
    if (failure) abandon();
    const [head, result] = outcomeOf(run, failure).split("\n");
    const outcome = JSON.parse(head);
    if (outcome.error?.stack)
      outcome.error.stack = outcome.error.stack.replace(
        /\n +at .*(sandbar:|node:inspector|\[eval\])[^]*?(?=\nCaused by|$)/,
        "",
      );
    const { user, system } = process.cpuUsage(cpu);
    writers[0](`${mark}${JSON.stringify({ ...outcome, cpuMs: (user + system) / 1000 })}\n${result}${mark}`);
    writers[1](mark + mark);
    run.value = run.input = undefined;
    pending.clear();
    unsetEnv();
    done();
  });
  const fail = (/** @type {unknown} */ error) => end({ error });
  try {
    for (const hook of runtime.onStart) hook();
    if (hadInput || run.input !== undefined)
      Reflect.defineProperty(global, "input", { value: run.input, writable: true, configurable: true });
    hadInput = run.input !== undefined;
    const name = `cell-${cells++}.${typescript ? "ts" : "js"}`; // the set-up is number 0
    const code = run.code.replace(/^\ufeff/, "");
    run.cell = JSON.parse(rewriter("rewrite for node", typescript ? stripCell(code, name) : code));
    prepare(run, () => evaluate(run, name, fail), fail);
  } catch (error) {
    fail(error);
  }
};
