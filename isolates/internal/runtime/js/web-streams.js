// node:stream/web: the standard's streams, and the two that convert text.
"use strict";

const streams = require("npm/web-streams");
const { TextEncoder, TextDecoder } = require("encoding");

/** @param {(chunk: any, last: boolean) => string | Uint8Array} convert */
function converting(convert) {
  const pass = (/** @type {any} */ controller, /** @type {string | Uint8Array} */ out) =>
    void (out.length > 0 && controller.enqueue(out));
  return {
    transform: (/** @type {unknown} */ chunk, /** @type {any} */ controller) => pass(controller, convert(chunk, false)),
    flush: (/** @type {any} */ controller) => pass(controller, convert(undefined, true)),
  };
}

class TextDecoderStream extends streams.TransformStream {
  /** @param {string} [label] @param {object} [options] */
  constructor(label, options) {
    const decoder = new TextDecoder(label, options);
    super(converting((chunk, last) => decoder.decode(chunk, { stream: !last })));
    this.encoding = decoder.encoding;
  }
}

class TextEncoderStream extends streams.TransformStream {
  encoding = "utf-8";

  constructor() {
    let half = ""; // of a surrogate pair
    super(
      converting((chunk, last) => {
        const text = last ? half : half + chunk;
        half = !last && /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
        return new TextEncoder().encode(text.slice(0, text.length - half.length));
      }),
    );
  }
}

module.exports = { ...streams, TextDecoderStream, TextEncoderStream };
