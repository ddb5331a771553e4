// TextEncoder and TextDecoder. V8 converts UTF-8, and the worker the rest.
"use strict";

const { native, call } = require("runtime");

exports.TextEncoder = class TextEncoder {
  get encoding() {
    return "utf-8";
  }

  encode(text = "") {
    return new Uint8Array(native(6, String(text)));
  }

  /** @param {string} text @param {Uint8Array} into */
  encodeInto(text, into) {
    const bytes = this.encode(text.slice(0, into.length));
    let written = Math.min(bytes.length, into.length);
    while ((bytes[written] & 0xc0) === 0x80) written--;
    into.set(bytes.subarray(0, written));
    return { read: native(7, bytes.subarray(0, written)).length, written };
  }
};

exports.TextDecoder = class TextDecoder {
  #held = new Uint8Array(0);
  #started = false;

  /** @param {string} [label] @param {{fatal?: boolean, ignoreBOM?: boolean}} [options] */
  constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    /** @type {string} */
    this.encoding = label === "utf-8" ? label : call("charset", String(label));
    if (!this.encoding) throw new RangeError(`The "${label}" encoding is not supported`);
    this.fatal = fatal;
    this.ignoreBOM = ignoreBOM;
  }

  /** @param {ArrayBuffer | ArrayBufferView} [input] @param {{stream?: boolean}} [options] */
  decode(input = new Uint8Array(0), { stream = false } = {}) {
    let bytes = ArrayBuffer.isView(input)
      ? new Uint8Array(input.buffer, input.byteOffset, input.byteLength)
      : new Uint8Array(input);
    if (this.#held.length > 0) {
      const joined = new Uint8Array(this.#held.length + bytes.length);
      joined.set(this.#held);
      joined.set(bytes, this.#held.length);
      bytes = joined;
    }
    let text;
    let used = bytes.length;
    if (this.encoding === "utf-8" && !stream && !this.fatal) {
      text = native(7, bytes);
    } else {
      let valid;
      ({ text, used, valid } = JSON.parse(call("decode", { charset: this.encoding, stream }, bytes)));
      if (this.fatal && !valid) throw new TypeError(`The encoded data was not valid for encoding ${this.encoding}`);
    }
    this.#held = bytes.slice(used);
    const mark = !this.#started && !this.ignoreBOM && text[0] === "\ufeff";
    this.#started = stream && (this.#started || text !== "");
    return mark ? text.slice(1) : text;
  }
};
