// Makes a never-used isolate an interpreter, or makes the snapshot that those start from.
"use strict";

const runtime = require("runtime");
const { call, global, native } = runtime;

/** @type {any[]} Pyodide keeps hold of these, when it has copied them. */
const buffers = [];
/** @param {string} name */
const asset = (name) => new Uint8Array((buffers[buffers.length] = call("asset", name)));
const absent = () => 0;

// Pyodide takes this for V8's own shell. There it asks a command for random bytes, and names their number.
delete global.process;
Object.assign(global, {
  read: absent,
  load: absent,
  setTimeout: absent,
  clearTimeout: absent,
  readbuffer: (/** @type {string} */ path) => asset(path.slice(1)).buffer,
  os: {
    system: (/** @type {string} */ _, /** @type {string[]} */ args) =>
      require("crypto")
        .randomBytes(Number(/\d+/.exec(args[1])))
        .toString("base64"),
  },
});

/** @param {object} options */
function load(options) {
  return require("pyodide.mjs").loadPyodide({
    indexURL: "/",
    createPyodideModule: require("pyodide.asm.mjs").default,
    lockFileContents: { ...JSON.parse(native(7, asset("pyodide-lock.json"))), packages: {} },
    jsglobals: {},
    env: { HOME: "/workspace", PYTHONINSPECT: "" },
    ...options,
  });
}

async function prepare() {
  const pyodide = await load({ _makeSnapshot: true });
  for (const name of ["outside", "cells"]) {
    const source = JSON.stringify(native(7, asset(name + ".py")));
    pyodide.runPython(
      `import sys; m = sys.modules["_sandbar_${name}"] = type(sys)("${name}"); exec(${source}, m.__dict__)`,
    );
  }
  call("snapshot", undefined, pyodide.makeMemorySnapshot());
}

async function restore() {
  require("python/cell").adopt(await load({ _loadSnapshot: asset("snapshot") }));
  for (const buffer of buffers) buffer.transfer(0);
}

/** @param {Run} run */
module.exports = (run) => {
  (run.input ? prepare() : restore()).then(
    () => (run.settled = true),
    (error) => (run.failure = { error }),
  );
};
