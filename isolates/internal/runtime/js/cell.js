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

/** @type {Map<string, () => unknown>} How to read each name that is now a constant or an import. */
const fixed = new Map();

function refuse() {
  throw new TypeError("Assignment to constant variable.");
}

/** Makes a name assignable again. It keeps its value, in case the cell fails. @param {string} name */
function release(name) {
  const read = fixed.get(name);
  if (!read) return;
  fixed.delete(name);
  try {
    defineProperty(global, name, { value: read(), writable: true });
  } catch {
    delete global[name]; // it never got a value
  }
}

/** Lets a name be assigned once more. One declared by `var` or `function` stays assignable. @param {string} name */
function makeConstant(name) {
  const before = getOwnPropertyDescriptor(global, name);
  let known = before !== undefined;
  let value = before?.value;
  let open = true;
  const get = () => {
    if (!known) throw new ReferenceError(`Cannot access '${name}' before initialization`);
    return value;
  };
  const set = (/** @type {unknown} */ first) => {
    if (!open) refuse();
    [value, known, open] = [first, true, false];
  };
  if (defineProperty(global, name, { get, set, configurable: true, enumerable: false })) fixed.set(name, get);
}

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
      if (defineProperty(global, local, { get, set: refuse, configurable: true })) fixed.set(local, get);
      else global[local] = get();
    }
  }
}

/** @param {Run} run @param {() => void} evaluate @param {(error: unknown) => void} fail */
exports.prepare = (run, evaluate, fail) => {
  const { variables = [], constants = [], imports = [] } = run.cell;
  for (const name of variables) release(name);
  const go = () => {
    for (const name of constants) makeConstant(name);
    evaluate();
  };
  if (imports.length === 0) go();
  else bindImports(run).then(go).catch(fail);
};
