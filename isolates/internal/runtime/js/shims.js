// Brings V8's drafts of two ES2024 features up to the standard.
"use strict";

const { setInterval, clearInterval } = require("timers");
/** @type {any} */
const prototype = ArrayBuffer.prototype;
/** @type {any} */
const atomics = Atomics;
const { transfer } = prototype;
const { waitAsync } = atomics;

/** @param {ArrayBuffer} buffer */
exports.isDetached = (buffer) => {
  try {
    new DataView(buffer);
    return false;
  } catch {
    return true;
  }
};

const methods = {
  /** @this {any} @param {number} [length] */
  transfer(length = this.byteLength) {
    if (!this.resizable) return transfer.call(this, length);
    const moved = new ArrayBuffer(length, { maxByteLength: this.maxByteLength });
    new Uint8Array(moved).set(new Uint8Array(transfer.call(this, length)));
    return moved;
  },
  /** @this {ArrayBuffer} @param {number} [length] */
  transferToFixedLength(length = this.byteLength) {
    return transfer.call(this, length);
  },
};
if (!prototype.transferToFixedLength) {
  for (const [name, value] of Object.entries(methods))
    Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
}

// V8 ends a timed wait with a task of its own, which runs only while the loop turns.
atomics.waitAsync = (/** @type {any[]} */ ...args) => {
  const wait = waitAsync(...args);
  if (wait.async && args[3] < Infinity) {
    const turning = setInterval(() => {}, 1);
    wait.value.then(() => clearInterval(turning));
  }
  return wait;
};
