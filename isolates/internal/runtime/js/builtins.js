// Replaces boot.js's stubs for newer built-ins with their polyfills.
"use strict";

/** @type {Map<string, Map<object, Record<string, Function>>>} */
const installed = new Map();

/**
 * Returns a polyfilled method, installing its library if need be.
 * @param {string} library @param {any[]} stubs @param {object} owner @param {string} method
 */
exports.polyfilled = (library, stubs, owner, method) => {
  let methods = installed.get(library);
  if (!methods) {
    const own = [];
    for (let i = 0; i < stubs.length; i += 4) if (stubs[i] === library) own.push(stubs.slice(i + 1, i + 4));
    // A polyfill tests what it finds, so it must not find a stub.
    for (const [target, name, original] of own) {
      if (original) target[name] = original;
      else delete target[name];
    }
    require(library);
    methods = new Map();
    for (const [target, name] of own) methods.set(target, { ...methods.get(target), [name]: target[name] });
    installed.set(library, methods);
  }
  return methods.get(owner)?.[method];
};
