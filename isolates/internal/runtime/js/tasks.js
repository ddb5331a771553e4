// Calls to the node that the code does not block on. None outlives the run that began it.
"use strict";

const runtime = require("runtime");

/**
 * @typedef {object} Task
 * @property {Promise<{head: any, body: Uint8Array}>} answer
 * @property {(on: boolean) => void} hold Whether the run waits for it.
 * @property {() => void} cancel
 */

/** @type {Map<number, {resolve: Function, reject: Function}>} */
const pending = new Map();
/** @type {Set<number>} */
const held = new Set();
let serial = 0;

runtime.onStart.push(() => {
  pending.clear();
  held.clear();
});

runtime.tasks = {
  waiting: () => (runtime.run.settled ? held : pending).size > 0,
  settle(text) {
    const { task, head, error, length } = JSON.parse(text);
    const waiter = pending.get(task);
    pending.delete(task);
    held.delete(task);
    if (error) waiter?.reject(Object.assign(new Error(error.detail), { code: error.code }));
    else waiter?.resolve({ head, body: new Uint8Array(length > 0 ? runtime.call("answer") : 0) });
  },
};

/** @param {object} request An Outside in the wire package. @param {string | ArrayBufferView} [body] @returns {Task} */
exports.begin = (request, body) => {
  const task = ++serial;
  return {
    answer: new Promise((resolve, reject) => {
      runtime.call("begin", { task, request }, body);
      pending.set(task, { resolve, reject });
      held.add(task);
    }),
    hold: (on) => void (on && pending.has(task) ? held.add(task) : held.delete(task)),
    cancel: () => void (pending.has(task) && runtime.call("cancel", task)),
  };
};

/** Slots lets so many go on at once, and the rest in their turn. */
exports.Slots = class Slots {
  #free;
  /** @type {Set<{resolve: Function, reject: Function}>} */
  #queue = new Set();

  /** @param {number} size */
  constructor(size) {
    this.#free = size;
    runtime.onStart.push(() => {
      this.#free = size;
      this.#queue.clear();
    });
  }

  /** @returns {Promise<void> | undefined} Nothing, if one was free. */
  take() {
    if (this.#free > 0) return void this.#free--;
    return new Promise((resolve, reject) => this.#queue.add({ resolve, reject }));
  }

  give() {
    const [next] = this.#queue;
    if (this.#queue.delete(next)) next.resolve();
    else this.#free++;
  }

  /** Fails those that wait. @param {() => Error} why */
  refuse(why) {
    for (const { reject } of this.#queue) reject(why());
    this.#queue.clear();
  }
};
