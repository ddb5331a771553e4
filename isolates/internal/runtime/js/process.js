// The process object of a sandbox that has no process of its own.
"use strict";

const runtime = require("runtime");

/** @param {"stdout" | "stderr"} name @param {number} fd */
const stream = (name, fd) => ({
  fd,
  isTTY: false,
  writable: true,
  /** @param {string | Uint8Array} data @param {any[]} rest An encoding, a callback, or both. */
  write(data, ...rest) {
    runtime.write(
      name,
      typeof rest[0] === "string"
        ? require("buffer").Buffer.from(data, rest[0])
        : ArrayBuffer.isView(data)
          ? data
          : String(data),
    );
    if (typeof rest.at(-1) === "function") runtime.nextTick(rest.at(-1));
    return true;
  },
  on() {
    return this;
  },
  once() {
    return this;
  },
  removeListener() {
    return this;
  },
  emit: () => false,
});

const nanoseconds = () => BigInt(Math.round(runtime.call("now") * 1e6));

/** @param {[number, number]} [since] */
function hrtime([seconds, nanos] = [0, 0]) {
  const elapsed = nanoseconds() - BigInt(seconds) * 1000000000n - BigInt(nanos);
  return [Number(elapsed / 1000000000n), Number(elapsed % 1000000000n)];
}
hrtime.bigint = nanoseconds;

/** @type {any} */
const process = {
  [Symbol.toStringTag]: "process",
  env: {},
  argv: ["node", "/workspace/cell.js"],
  execArgv: [],
  platform: "linux",
  arch: runtime.call("arch"),
  pid: 1,
  title: "sandbar",
  // Packages choose their code by these, and Node 20 is the nearest.
  version: "v20.0.0",
  versions: { node: "20.0.0" },
  stdout: stream("stdout", 1),
  stderr: stream("stderr", 2),
  nextTick: runtime.nextTick,
  hrtime,
  uptime: () => runtime.call("now") / 1000,
  cwd: () => "/workspace",
  chdir() {
    throw new Error(
      "process.chdir is not available: the working directory is always /workspace. Join paths with node:path instead.",
    );
  },
  memoryUsage() {
    const [heap, external] = JSON.parse(runtime.call("memory"));
    return { rss: heap + external, heapTotal: heap, heapUsed: heap, external, arrayBuffers: external };
  },
  emitWarning: (/** @type {any} */ warning) => runtime.write("stderr", `Warning: ${warning?.message ?? warning}\n`),
  exit(code = process.exitCode) {
    runtime.call("exit", Number(code) | 0);
    for (;;); // until V8 notices that it has been stopped
  },
};

/** @type {any} */
let emitter;
const emitterMethods =
  "on once off addListener prependListener removeListener removeAllListeners " +
  "listeners listenerCount emit setMaxListeners";
for (const name of emitterMethods.split(" ")) {
  Object.defineProperty(process, name, {
    writable: true,
    value(/** @type {unknown[]} */ ...args) {
      emitter ??= new (require("npm/events"))();
      const result = emitter[name](...args);
      return result === emitter ? process : result;
    },
  });
}
runtime.emit = (...args) => emitter?.emit(...args) ?? false;

// A run's env replaces the last run's. What the code has set by itself stays.
/** @type {Record<string, string>} */
let given = {};
function begin() {
  for (const name of Object.keys(given)) delete process.env[name];
  given = runtime.run.env ?? {};
  Object.assign(process.env, given);
  emitter = undefined;
}
begin();
runtime.onStart.push(begin);

module.exports = process;
