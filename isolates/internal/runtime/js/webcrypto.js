// The global crypto object: random values, digests and HMAC.
"use strict";

const nodeCrypto = require("crypto");
const { createHash, createHmac, getRandomValues, randomUUID, timingSafeEqual } = nodeCrypto;
const { bytesOf } = require("buffer");

const nameOf = (/** @type {any} */ algorithm) => String(algorithm?.name ?? algorithm).toUpperCase();
/** @type {WeakMap<object, Uint8Array>} */
const secrets = new WeakMap();

function unsupported() {
  return new Error(
    "crypto.subtle here has digest, and HMAC with raw keys. " +
      "For the rest, upload a pure JavaScript package, such as @noble/ciphers or @noble/curves.",
  );
}

/** @type {Record<string, Function>} */
const subtle = {
  /** @param {unknown} algorithm @param {unknown} data */
  digest: async (algorithm, data) => createHash(nameOf(algorithm)).update(data).digest().buffer,
  /**
   * @param {string} format
   * @param {unknown} data
   * @param {any} algorithm
   * @param {boolean} extractable
   * @param {string[]} usages
   */
  async importKey(format, data, algorithm, extractable, usages) {
    if (format !== "raw" || nameOf(algorithm) !== "HMAC") throw unsupported();
    const key = {
      type: "secret",
      extractable,
      algorithm: { name: "HMAC", hash: { name: nameOf(algorithm.hash) } },
      usages,
    };
    secrets.set(key, bytesOf(data).slice());
    return key;
  },
  /** @param {unknown} algorithm @param {any} key @param {unknown} data */
  async sign(algorithm, key, data) {
    if (nameOf(algorithm) !== "HMAC" || !secrets.has(key)) throw unsupported();
    return createHmac(key.algorithm.hash.name, secrets.get(key)).update(data).digest().buffer;
  },
  /** @param {unknown} algorithm @param {unknown} key @param {ArrayBuffer} signature @param {unknown} data */
  async verify(algorithm, key, signature, data) {
    const expected = await subtle.sign(algorithm, key, data);
    return expected.byteLength === signature.byteLength && timingSafeEqual(expected, signature);
  },
};
for (const name of "encrypt decrypt generateKey deriveKey deriveBits exportKey wrapKey unwrapKey".split(" "))
  subtle[name] = () => Promise.reject(unsupported());

// Models use the global as they would node:crypto, so it has both sets of names.
exports.crypto = Object.assign(Object.create(nodeCrypto, { subtle: { value: subtle, enumerable: true } }), {
  getRandomValues,
  randomUUID,
});
