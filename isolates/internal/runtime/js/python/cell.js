// Gives cells to Pyodide's cells.py, and serves its calls.
"use strict";

const runtime = require("runtime");
const { call } = runtime;

/** How often a cell that computes asks whether its run has ended, in ms. */
const ASK_EVERY = 5;
const SIGINT = 2;

let asked = 0;
/** CPython reads this as it runs, and clears it. */
const signals = {
  get 0() {
    const now = Date.now();
    if (Math.abs(now - asked) < ASK_EVERY) return 0;
    asked = now;
    return call("interrupted") ? SIGINT : 0;
  },
  set 0(_) {},
};

/** @param {string} op @param {string} args @param {Uint8Array} body */
const host = (op, args, body) => [call(op, args ? JSON.parse(args) : undefined, body), new Uint8Array(call("answer"))];

/** @type {(run: string) => string} */
let evaluate;

/** @param {Run} run */
const cell = (run) => "done " + evaluate(run.cell.code);

/** @param {any} pyodide */
cell.adopt = (pyodide) => {
  const to = (/** @type {"stdout" | "stderr"} */ stream) => ({
    write: (/** @type {Uint8Array} */ bytes) => (runtime.write(stream, bytes), bytes.length),
  });
  pyodide.setStdout(to("stdout"));
  pyodide.setStderr(to("stderr"));
  pyodide.setStdin({ stdin: () => null });
  require("python/workspace")(pyodide.FS, pyodide.ERRNO_CODES);
  const kernel = pyodide.pyimport("_sandbar_cells");
  kernel.start(host);
  evaluate = kernel.evaluate;
  pyodide.setInterruptBuffer(signals);
};

module.exports = cell;
