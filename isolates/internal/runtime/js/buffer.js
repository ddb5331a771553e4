// Buffer, with the conversions that matter most done natively.
"use strict";

const { native, call } = require("runtime");
const { Buffer, SlowBuffer, kMaxLength } = require("npm/buffer");
const { from, isEncoding, byteLength } = Buffer;
const { toString, write } = Buffer.prototype;

/** @param {unknown} encoding */
const nameOf = (encoding) =>
  typeof encoding === "string" && encoding ? encoding.toLowerCase().replace("-", "") : "utf8";
// The polyfill's base64 decoder takes both alphabets.
const known = (/** @type {unknown} */ encoding) => (nameOf(encoding) === "base64url" ? "base64" : encoding);

/** @param {unknown} value @param {unknown} [encoding] @param {number} [length] */
Buffer.from = (value, encoding, length) =>
  typeof value === "string" && nameOf(encoding) === "utf8"
    ? from(native(6, value))
    : from(value, known(encoding), length);
Buffer.isEncoding = (/** @type {unknown} */ encoding) => isEncoding(known(encoding));
/** @param {unknown} value @param {unknown} [encoding] */
Buffer.byteLength = (value, encoding) =>
  typeof value === "string" && nameOf(encoding) === "utf8" ? native(9, value) : byteLength(value, known(encoding));

/** @param {string} text @param {unknown[]} rest */
Buffer.prototype.write = function (text, ...rest) {
  return write.call(this, text, ...rest.map(known));
};

/** @this {Uint8Array} @param {string} [encoding] @param {number} [start] @param {number} [end] */
Buffer.prototype.toString = Buffer.prototype.toLocaleString = function (encoding, start = 0, end = this.length) {
  const name = nameOf(encoding);
  const bytes = this.subarray(Math.max(start, 0), Math.max(end, 0));
  if (name === "utf8") return native(7, bytes);
  return name === "hex" || name === "base64" || name === "base64url"
    ? call("encode", name, bytes)
    : toString.call(bytes, encoding);
};

const invalid = () => new (require("npm/clone").DOMException)("Invalid character", "InvalidCharacterError");

/** @param {unknown} text */
function btoa(text) {
  if (/[^\0-\xff]/.test(String(text))) throw invalid();
  return from(String(text), "latin1").toString("base64");
}

/** @param {unknown} text */
function atob(text) {
  let data = String(text).replace(/[\t\n\f\r ]/g, "");
  if (data.length % 4 === 0) data = data.replace(/==?$/, "");
  if (data.length % 4 === 1 || /[^A-Za-z0-9+/]/.test(data)) throw invalid();
  return from(data, "base64").toString("latin1");
}

/**
 * A view of any binary value, or of text in an encoding.
 * @param {unknown} data
 * @param {string} [encoding]
 * @returns {Uint8Array}
 */
function bytesOf(data, encoding) {
  if (typeof data === "string")
    return nameOf(encoding) === "utf8" ? new Uint8Array(native(6, data)) : Buffer.from(data, encoding);
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer || data instanceof SharedArrayBuffer) return new Uint8Array(data);
  throw Object.assign(
    new TypeError(`The "data" argument must be a string, Buffer, TypedArray or DataView, not ${typeof data}`),
    { code: "ERR_INVALID_ARG_TYPE" },
  );
}

module.exports = { Buffer, SlowBuffer, kMaxLength, constants: { MAX_LENGTH: kMaxLength }, atob, btoa, bytesOf };
