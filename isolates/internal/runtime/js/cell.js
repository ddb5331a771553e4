// Sets the stage for a cell that rewrite.js has changed.
"use strict";

const runtime = require("runtime");
const { defineProperty, getOwnPropertyDescriptor } = Reflect;
const { global } = runtime;

defineProperty(global, "$$cell", {
  value: {
    get open() {
      return !runtime.run.returned;
    },
    /** @param {unknown} value */
    end(value) {
      runtime.run.returned = true;
      runtime.run.value = value;
    },
    get meta() {
      return require("modules").metaOf("/workspace/cell.js");
    },
  },
});

// A constant is a plain property, since reading a getter is seven times slower. It
// gets a guard only for the length of a run whose cell assigns to its name.
/** @type {Set<string>} */
const constants = new Set();
/** @type {Map<string, () => unknown>} How to read each name that is guarded or imported. */
const getters = new Map();

function refuse() {
  throw new TypeError("Assignment to constant variable.");
}

/** Makes a name a plain property. It keeps its value, in case the cell fails. @param {string} name */
function release(name) {
  const read = getters.get(name);
  if (getters.delete(name) || !(name in global))
    defineProperty(global, name, { value: read?.(), writable: true, configurable: true });
}

/** @param {string} name @param {boolean} open Its declaration has yet to assign it. */
function guard(name, open) {
  let value = getOwnPropertyDescriptor(global, name)?.value;
  const get = () => value;
  const set = (/** @type {unknown} */ first) => {
    if (!open) refuse();
    [value, open] = [first, false];
  };
  // This fails for a name that `function` has ever declared, which stays assignable.
  if (defineProperty(global, name, { get, set, configurable: true })) getters.set(name, get);
}

runtime.onStart.push(() => {
  for (const name of getters.keys()) if (constants.has(name)) release(name);
});

runtime.mayAssignConstant = (code) =>
  constants.size > 0 && /=|\+\+|--/.test(code) && code.split(/[^\w$\x80-\uffff]+/).some((word) => constants.has(word));

/** @param {Run} run */
async function bindImports({ cell, sourceMap }) {
  const modules = require("modules");
  for (const { specifier, bindings } of cell.imports ?? []) {
    const { namespace } = await modules.importFrom(specifier, "/workspace/cell.js");
    for (const [local, name] of bindings) {
      if (name !== "*" && !(name in namespace)) {
        if (sourceMap) continue; // in TypeScript it may be a type
        throw new SyntaxError(`The requested module '${specifier}' does not provide an export named '${name}'`);
      }
      const get = name === "*" ? () => namespace : () => namespace[name];
      if (defineProperty(global, local, { get, set: refuse, configurable: true })) getters.set(local, get);
      else global[local] = get();
    }
  }
}

/** @param {Run} run @param {() => void} evaluate @param {(error: unknown) => void} fail */
exports.prepare = (run, evaluate, fail) => {
  const { variables = [], assigned = [], imports = [] } = run.cell;
  const declared = new Set(run.cell.constants);
  for (const name of variables) constants.delete(name);
  for (const name of declared) constants.add(name);
  for (const name of variables) release(name);
  for (const name of assigned) if (constants.has(name)) guard(name, declared.has(name));
  if (imports.length === 0) evaluate();
  else bindImports(run).then(evaluate).catch(fail);
};
