// AbortController, on an established EventTarget.
"use strict";

const { Event, EventTarget } = require("npm/event-target");

/** @param {string} message @param {string} name */
const exception = (message, name) => new (require("npm/clone").DOMException)(message, name);
/** @type {WeakMap<object, unknown>} */
const reasons = new WeakMap();

/** @param {AbortSignal} signal @param {unknown} [reason] */
function abort(signal, reason = exception("This operation was aborted", "AbortError")) {
  if (signal.aborted) return signal;
  reasons.set(signal, reason);
  const event = new Event("abort");
  signal.dispatchEvent(event);
  signal.onabort?.(event);
  return signal;
}

class AbortSignal extends EventTarget {
  /** @type {Function | null} */
  onabort = null;

  get aborted() {
    return reasons.has(this);
  }

  get reason() {
    return reasons.get(this);
  }

  throwIfAborted() {
    if (this.aborted) throw this.reason;
  }

  /** @param {unknown} [reason] */
  static abort(reason) {
    return abort(new AbortSignal(), reason);
  }

  /** @param {number} delay */
  static timeout(delay) {
    const signal = new AbortSignal();
    const timer = require("timers").setTimeout(
      () => abort(signal, exception("The operation was aborted due to timeout", "TimeoutError")),
      delay,
    );
    timer.unref();
    return signal;
  }

  /** @param {Iterable<AbortSignal>} signals */
  static any(signals) {
    const signal = new AbortSignal();
    for (const source of signals) {
      if (source.aborted) return abort(signal, source.reason);
      source.addEventListener("abort", () => abort(signal, source.reason));
    }
    return signal;
  }
}

class AbortController {
  signal = new AbortSignal();

  /** @param {unknown} [reason] */
  abort(reason) {
    abort(this.signal, reason);
  }
}

module.exports = { AbortController, AbortSignal, Event, EventTarget };
