// One request through the node's gate, from its first byte to its answer's last.
"use strict";

const runtime = require("runtime");
const { begin, Slots } = require("tasks");

/** The most that one call carries, and that is read ahead of the code. Most answers so end without being read. */
const PIECE = 256 << 10;
const MAX_OPEN = 128;

const slots = new Slots(MAX_OPEN);
/** @type {Set<Transfer>} Those that keep their slot until the code reads on. */
const stalled = new Set();
runtime.onStart.push(() => stalled.clear());

function refuseIfStuck() {
  if (stalled.size === MAX_OPEN)
    slots.refuse(
      () => new TypeError(`fetch failed: ${MAX_OPEN} responses are open and unread; read each body, or cancel it`),
    );
}

/** @param {any} cause */
const failure = (cause) => new TypeError(`fetch failed: ${cause.message}`, { cause });

let serial = 0;

class Transfer {
  #id = ++serial;
  #run = runtime.run;
  #open = false;
  /** @type {Set<import("tasks").Task>} */
  #tasks = new Set();
  /** @type {Uint8Array[]} */
  #chunks = [];
  #ahead = 0;
  #done = false;
  /** @type {{task: import("tasks").Task, over: Promise<void>} | undefined} */
  #reading;
  /** @type {{reason: unknown} | undefined} */
  #failed;
  /** @type {Set<Function>} Each ends a wait. */
  #waits = new Set();
  #signal;
  #onAbort = () => this.cancel(this.#signal.reason);

  /** @param {any} signal */
  constructor(signal) {
    this.#signal = signal;
  }

  /** @param {object} request @param {Uint8Array} [body] */
  #begin(request, body) {
    const task = begin({ id: this.#id, ...request }, body);
    this.#tasks.add(task);
    const over = () => this.#tasks.delete(task);
    task.answer.then(over, over);
    return task;
  }

  /** Waits, but not past a cancellation. @template T @param {Promise<T> | undefined} promise @returns {Promise<T>} */
  #wait(promise) {
    return new Promise((resolve, reject) => {
      if (this.#failed) reject(this.#failed.reason);
      this.#waits.add(reject);
      Promise.resolve(promise).then(
        (value) => (this.#waits.delete(reject), resolve(/** @type {T} */ (value))),
        (error) => this.cancel(error.code ? failure(error) : error),
      );
    });
  }

  #release(tell = true) {
    stalled.delete(this);
    if (!this.#open || this.#run !== runtime.run) return;
    this.#open = false;
    for (const task of this.#tasks) task.cancel();
    if (tell) {
      const task = begin({ op: "close", id: this.#id });
      task.hold(false);
      task.answer.catch(() => {});
    }
    slots.give();
  }

  /** @param {unknown} [reason] */
  cancel(reason) {
    this.#failed ??= { reason };
    this.#chunks = [];
    this.#signal?.removeEventListener("abort", this.#onAbort);
    for (const reject of this.#waits) reject(this.#failed.reason);
    this.#waits.clear();
    this.#release();
  }

  /**
   * Resolves to the answer's status and headers.
   * @param {{method: string, url: string, headers: string[][]}} request
   * @param {any} [content]
   */
  async send(request, content) {
    this.#signal?.throwIfAborted();
    this.#signal?.addEventListener("abort", this.#onAbort);
    const turn = slots.take();
    if (turn) {
      refuseIfStuck();
      await this.#wait(turn.then(() => ((this.#open = true), this.#failed && this.#release(false))));
    }
    this.#open = true;
    const streamed = content && !(content.bytes?.length <= PIECE);
    if (streamed) {
      await this.#wait(this.#begin({ op: "open" }).answer);
      this.#upload(content.open()).catch((error) => this.cancel(failure(error)));
    }
    const { head, body } = await this.#wait(
      this.#begin(
        { op: "request", ...request, length: content ? (content.length ?? -1) : 0 },
        streamed ? undefined : content?.bytes,
      ).answer,
    );
    this.#take(head.done, body);
    return head;
  }

  /** @param {import("body").Source} source */
  async #upload(source) {
    // A write fails if the server has answered early, and then the answer says all.
    const write = async (/** @type {Uint8Array | undefined} */ piece) =>
      this.#open && this.#begin({ op: "write", end: !piece }, piece).answer.catch(() => false);
    for (let chunk; (chunk = await source.read());) {
      for (let at = 0; at < chunk.length; at += PIECE)
        if (!(await write(chunk.subarray(at, at + PIECE)))) return void (await source.cancel(this.#failed?.reason));
    }
    await write(undefined);
  }

  /** @param {boolean} done @param {Uint8Array} chunk */
  #take(done, chunk) {
    if (this.#failed) return;
    if (chunk.length > 0) this.#chunks.push(chunk);
    this.#ahead += chunk.length;
    if ((this.#done = done)) this.#release(false);
    else this.#readAhead();
  }

  #readAhead() {
    if (this.#reading || !this.#open) return;
    if (this.#ahead >= PIECE) return void (stalled.add(this), refuseIfStuck());
    stalled.delete(this);
    const task = this.#begin({ op: "read" });
    task.hold(false);
    const over = task.answer.then(
      ({ head, body }) => ((this.#reading = undefined), this.#take(head.done, body)),
      (error) => this.cancel(failure(error)),
    );
    this.#reading = { task, over };
  }

  /** Resolves to the next part of the body, or at its end to nothing. */
  async read() {
    while (this.#chunks.length === 0 && !this.#done && !this.#failed) {
      if (this.#run !== runtime.run)
        throw new TypeError("The rest of this response ended with the run that fetched it.");
      this.#reading?.task.hold(true);
      await this.#wait(this.#reading?.over);
    }
    if (this.#failed) throw this.#failed.reason;
    const chunk = this.#chunks.shift();
    this.#ahead -= chunk?.length ?? 0;
    if (!chunk) this.#signal?.removeEventListener("abort", this.#onAbort);
    else if (this.#run === runtime.run) this.#readAhead();
    return chunk;
  }
}

module.exports = { Transfer };
