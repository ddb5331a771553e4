// node:crypto: hashes, HMAC and randomness, from Go's standard library.
"use strict";

const { call } = require("runtime");
const { Buffer, bytesOf } = require("buffer");

/** @type {string[]} */
const hashes = JSON.parse(call("hashes"));

/** Collects its input, so that the input counts against the isolate's memory. */
class Hash {
  #algorithm;
  #key;
  /** @type {Uint8Array[] | undefined} */
  #parts = [];

  /** @param {string} algorithm @param {Uint8Array} [key] Makes it an HMAC. */
  constructor(algorithm, key) {
    this.#algorithm = String(algorithm).toLowerCase().replace(/^sha-/, "sha");
    this.#key = key?.slice();
    if (!hashes.includes(this.#algorithm))
      throw new Error(`Digest method not supported: ${algorithm}. Use one of ${hashes.join(", ")}.`);
  }

  get #open() {
    if (!this.#parts) throw new Error("Digest already called");
    return this.#parts;
  }

  /** @param {unknown} data @param {string} [encoding] */
  update(data, encoding) {
    this.#open.push(typeof data === "string" ? bytesOf(data, encoding) : bytesOf(data).slice());
    return this;
  }

  copy() {
    const copy = new Hash(this.#algorithm, this.#key);
    copy.#parts = [...this.#open];
    return copy;
  }

  /** @param {string} [encoding] */
  digest(encoding) {
    const parts = this.#key ? [this.#key, ...this.#open] : this.#open;
    this.#parts = undefined;
    const sum = Buffer.from(
      call(
        "digest",
        { algorithm: this.#algorithm, keyLength: this.#key?.length },
        parts.length === 1 ? parts[0] : Buffer.concat(parts),
      ),
    );
    return encoding && encoding !== "buffer" ? sum.toString(encoding) : sum;
  }
}

/** @param {any} buffer */
function randomFillSync(buffer, offset = 0, size = buffer.byteLength - offset) {
  const bytes = bytesOf(buffer).subarray(offset, offset + size);
  for (let done = 0; done < bytes.length; done += 65536)
    bytes.set(new Uint8Array(call("random", Math.min(bytes.length - done, 65536))), done);
  return buffer;
}

/** Gives a function Node's optional last argument, a callback. @param {Function} sync */
const withCallback =
  (sync) =>
  (/** @type {any[]} */ ...args) =>
    typeof args.at(-1) === "function"
      ? void require("timers").setImmediate(args.at(-1), null, sync(...args.slice(0, -1)))
      : sync(...args);

/** @param {number} min @param {number} [max] */
function randomInt(min, max) {
  if (max === undefined) [min, max] = [0, min];
  const range = max - min;
  if (!Number.isSafeInteger(min) || !Number.isSafeInteger(max) || range <= 0 || range >= 2 ** 48)
    throw new RangeError("randomInt needs integers with 0 < max - min < 2 ** 48");
  for (;;) {
    const value = randomFillSync(Buffer.alloc(6)).readUIntBE(0, 6);
    if (value < 2 ** 48 - (2 ** 48 % range)) return min + (value % range);
  }
}

const crypto = {
  createHash: (/** @type {string} */ algorithm) => new Hash(algorithm),
  createHmac: (/** @type {string} */ algorithm, /** @type {unknown} */ key) => new Hash(algorithm, bytesOf(key)),
  hash: (/** @type {string} */ algorithm, /** @type {unknown} */ data, encoding = "hex") =>
    new Hash(algorithm).update(data).digest(encoding),
  getHashes: () => [...hashes],
  randomFillSync,
  randomFill: withCallback(randomFillSync),
  randomBytes: withCallback((/** @type {number} */ size) => randomFillSync(Buffer.alloc(size))),
  randomInt: withCallback(randomInt),
  getRandomValues: (/** @type {ArrayBufferView} */ array) => randomFillSync(array),
  randomUUID() {
    const bytes = randomFillSync(Buffer.alloc(16));
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    return bytes.toString("hex").replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },
  /** @param {unknown} a @param {unknown} b */
  timingSafeEqual(a, b) {
    const [left, right] = [bytesOf(a), bytesOf(b)];
    if (left.length !== right.length) throw new RangeError("Input buffers must have the same byte length");
    return left.reduce((differs, byte, i) => differs | (byte ^ right[i]), 0) === 0;
  },
  get webcrypto() {
    return require("webcrypto").crypto;
  },
  get subtle() {
    return this.webcrypto.subtle;
  },
};

const unavailable =
  "createCipheriv createDecipheriv createSign createVerify generateKeyPair generateKeyPairSync " +
  "pbkdf2 pbkdf2Sync scrypt scryptSync";
for (const name of unavailable.split(" ")) {
  /** @type {any} */ (crypto)[name] = () => {
    throw new Error(
      `crypto.${name} is not available: node:crypto here has hashes, HMAC and random values. ` +
        "Upload a pure JavaScript package, such as @noble/hashes or @noble/ciphers.",
    );
  };
}

module.exports = crypto;
