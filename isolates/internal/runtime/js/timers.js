// Timers, in a binary heap. None outlives the run that set it.
"use strict";

const runtime = require("runtime");
const now = () => Number(runtime.call("now"));

/** @typedef {{timer: Timeout, due: number, order: number}} Slot */
/** @type {Slot[]} */
let heap = [];
/** @type {Map<number, Timeout>} The timers that will fire. */
const active = new Map();
let referenced = 0;
let serial = 0;
/** @type {number | undefined} Read once per turn, so that timers set together fire in order of delay. */
let turnTime;

const before = (/** @type {Slot} */ a, /** @type {Slot} */ b) =>
  a.due < b.due || (a.due === b.due && a.order < b.order);

/** @param {Slot} slot */
function push(slot) {
  let i = heap.length;
  for (; i > 0 && before(slot, heap[(i - 1) >> 1]); i = (i - 1) >> 1) heap[i] = heap[(i - 1) >> 1];
  heap[i] = slot;
}

function pop() {
  const last = /** @type {Slot} */ (heap.pop());
  let i = 0;
  for (let child = 1; child < heap.length; child = 2 * i + 1) {
    if (child + 1 < heap.length && before(heap[child + 1], heap[child])) child++;
    if (!before(heap[child], last)) break;
    heap[i] = heap[child];
    i = child;
  }
  if (heap.length > 0) heap[i] = last;
}

class Timeout {
  #id = ++serial;
  #order = 0;
  #referenced = true;
  #callback;
  #delay;
  #repeat;

  /** @param {Function} callback @param {unknown[]} args @param {number} delay @param {boolean} repeat */
  constructor(callback, args, delay, repeat) {
    if (typeof callback !== "function") throw new TypeError('The "callback" argument must be of type function');
    this.#callback = () => callback.apply(this, args);
    this.#delay = delay;
    this.#repeat = repeat;
    this.refresh();
  }

  refresh() {
    this.close();
    active.set(this.#id, this);
    if (this.#referenced) referenced++;
    // A turn that has run for long must not make a new timer fire early.
    const time = now();
    if (turnTime === undefined || time - turnTime > 1) turnTime = time;
    push({ timer: this, due: turnTime + this.#delay, order: (this.#order = ++serial) });
    return this;
  }

  close() {
    if (active.delete(this.#id) && this.#referenced) referenced--;
    return this;
  }

  /** @param {boolean} value */
  #reference(value) {
    if (value !== this.#referenced && active.has(this.#id)) referenced += value ? 1 : -1;
    this.#referenced = value;
    return this;
  }

  ref() {
    return this.#reference(true);
  }

  unref() {
    return this.#reference(false);
  }

  hasRef() {
    return this.#referenced;
  }

  [Symbol.toPrimitive]() {
    return this.#id;
  }

  /** The earliest slot that still stands for its timer. */
  static #first() {
    while (heap.length > 0 && !(active.has(heap[0].timer.#id) && heap[0].order === heap[0].timer.#order)) pop();
    return heap[0];
  }

  static {
    runtime.timers = {
      next(busy) {
        turnTime = undefined;
        // Unreferenced timers still fire while the cell or a task waits, perhaps for one of them.
        const slot = referenced > 0 || busy || !runtime.run.settled ? Timeout.#first() : undefined;
        return slot && Math.max(slot.due - now(), 0);
      },
      fire() {
        const slot = Timeout.#first();
        if (!slot || slot.due > now()) return;
        if (slot.timer.#repeat) slot.timer.refresh();
        else slot.timer.close();
        runtime.guard(slot.timer.#callback);
      },
    };
  }
}

runtime.onStart.push(() => {
  heap = [];
  active.clear();
  referenced = 0;
});

const delayOf = (/** @type {unknown} */ delay) =>
  Number(delay) >= 1 && Number(delay) < 2 ** 31 ? Math.trunc(Number(delay)) : 1;

/** @param {Function} callback @param {unknown} [delay] @param {unknown[]} args */
exports.setTimeout = (callback, delay, ...args) => new Timeout(callback, args, delayOf(delay), false);
/** @param {Function} callback @param {unknown} [delay] @param {unknown[]} args */
exports.setInterval = (callback, delay, ...args) => new Timeout(callback, args, delayOf(delay), true);
/** @param {Function} callback @param {unknown[]} args */
exports.setImmediate = (callback, ...args) => new Timeout(callback, args, 0, false);
exports.clearTimeout =
  exports.clearInterval =
  exports.clearImmediate =
    (/** @type {unknown} */ timer) => void active.get(Number(timer))?.close();

exports.promises = {
  /** @param {number} [delay] @param {unknown} [value] @param {{signal?: any}} [options] */
  setTimeout: (delay, value, { signal } = {}) =>
    new Promise((resolve, reject) => {
      const timer = exports.setTimeout(resolve, delay, value);
      const abort = () => {
        timer.close();
        reject(
          Object.assign(new Error("The operation was aborted", { cause: signal.reason }), {
            name: "AbortError",
            code: "ABORT_ERR",
          }),
        );
      };
      if (signal?.aborted) abort();
      signal?.addEventListener("abort", abort);
    }),
  /** @param {unknown} [value] */
  setImmediate: (value) => new Promise((resolve) => exports.setImmediate(resolve, value)),
};
const promisified = Symbol.for("nodejs.util.promisify.custom");
Object.assign(exports.setTimeout, { [promisified]: exports.promises.setTimeout });
Object.assign(exports.setImmediate, { [promisified]: exports.promises.setImmediate });
