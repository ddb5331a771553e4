// Node's built-in modules: those that a sandbox has, and advice for the rest.
"use strict";

/** @type {Record<string, () => unknown>} */
const present = {
  assert: () => require("npm/assert"),
  "assert/strict": () => require("npm/assert").strict,
  buffer: () => require("buffer"),
  console: () => require("runtime").global.console,
  crypto: () => require("crypto"),
  events: () => require("npm/events"),
  fs: () => require("fs"),
  "fs/promises": () => require("fs").promises,
  module: () => ({ createRequire: require("modules").createRequire, builtinModules: Object.keys(present) }),
  os: () => ({
    EOL: "\n",
    platform: () => "linux",
    type: () => "Linux",
    arch: () => require("process").arch,
    homedir: () => "/workspace",
    tmpdir: () => "/workspace",
    endianness: () => "LE",
  }),
  path: () => require("npm/path"),
  "path/posix": () => require("npm/path"),
  perf_hooks: () => ({ performance: require("globals").performance }),
  process: () => require("process"),
  querystring: () => require("npm/querystring"),
  stream: () => require("npm/stream"),
  "stream/promises": () => require("npm/stream").promises,
  "stream/web": () => require("web-streams"),
  string_decoder: () => require("npm/string_decoder"),
  timers: () => require("timers"),
  "timers/promises": () => require("timers").promises,
  tty: () => ({ isatty: () => false }),
  url: () => require("url"),
  util: () => require("util"),
  "util/types": () => require("util").types,
};

/** @type {[RegExp, string][]} */
const absent = [
  [
    /^(child_process|cluster|worker_threads)$/,
    "this sandbox is a JavaScript isolate, which cannot start programs or threads. " +
      "Do the work in JavaScript, with node:fs for files",
  ],
  [/^(https?|http2|net|tls|dgram|dns)(\/|$)/, "an isolate has no sockets. Use fetch"],
  [
    /^readline(\/|$)/,
    "there is no standard input. Read the global `input`, or split a file: " +
      "fs.readFileSync(path, 'utf8').split(/\\r?\\n/)",
  ],
  [/^zlib$/, "upload a pure JavaScript package, such as fflate or pako, to node_modules in the workspace"],
  [
    /^(vm|v8|inspector|async_hooks|diagnostics_channel|repl|wasi)$/,
    `the built-in modules are ${Object.keys(present).join(", ")}`,
  ],
];

/** @type {Map<string, unknown>} */
const loaded = new Map();

/** Returns a built-in module, or nothing if the specifier is a package's or a file's. @param {string} specifier */
module.exports = (specifier) => {
  const name = specifier.replace(/^node:/, "");
  if (Object.hasOwn(present, name)) {
    if (!loaded.has(name)) loaded.set(name, present[name]());
    return loaded.get(name);
  }
  const advice = absent.find(([names]) => names.test(name)) ?? (name === specifier ? undefined : absent.at(-1));
  if (advice)
    throw Object.assign(new Error(`node:${name} is not available: ${advice[1]}.`), {
      code: "ERR_UNKNOWN_BUILTIN_MODULE",
    });
};
