// node:fs. The callback and promise forms do their work at once, and answer later.
"use strict";

const { fs: sync, constants, Stats, Dirent } = require("fs-sync");

/** @type {Record<string, any>} */
const promises = { constants };
/** @type {Record<string, any>} */
const fs = { constants, Stats, Dirent, promises };

for (const [name, operation] of Object.entries(sync)) {
  fs[name + "Sync"] = operation;
  promises[name] = async (/** @type {unknown[]} */ ...args) => operation(...args);
  fs[name] = (/** @type {any[]} */ ...args) => {
    const callback = args.pop();
    if (typeof callback !== "function") throw new TypeError(`fs.${name} needs a callback. Use fs.${name}Sync, or await fs.promises.${name}.`);
    let outcome;
    try {
      outcome = [null, operation(...args), ...(name === "read" || name === "write" ? [args[1]] : [])];
    } catch (error) {
      outcome = [error];
    }
    require("timers").setImmediate(callback, ...outcome);
  };
}

fs.existsSync = (/** @type {unknown} */ path) => {
  try {
    return require("files").find(path) !== undefined;
  } catch {
    return false;
  }
};

promises.open = async (/** @type {unknown[]} */ ...args) => {
  const fd = sync.open(...args);
  /** @type {Record<string, any>} */
  const handle = { fd };
  const methods = { close: "close", stat: "fstat", truncate: "ftruncate", sync: "fsync", readFile: "readFile", writeFile: "writeFile", appendFile: "appendFile" };
  for (const [name, target] of Object.entries(methods)) handle[name] = promises[target].bind(null, fd);
  handle.read = async (/** @type {unknown} */ buffer, /** @type {unknown[]} */ ...rest) => ({ bytesRead: sync.read(fd, buffer, ...rest), buffer });
  handle.write = async (/** @type {unknown} */ buffer, /** @type {unknown[]} */ ...rest) => ({ bytesWritten: sync.write(fd, buffer, ...rest), buffer });
  return handle;
};

/** @param {unknown} path @param {any} [options] */
fs.createReadStream = (path, options) => {
  const { encoding, start = 0, end = Infinity, highWaterMark = 65536 } = typeof options === "string" ? { encoding: options } : (options ?? {});
  const { Buffer } = require("buffer");
  let position = start;
  return new (require("npm/stream").Readable)({
    encoding,
    highWaterMark,
    read() {
      const bytes = require("files").read(path, position, Math.min(highWaterMark, end + 1 - position));
      position += bytes.length;
      this.push(bytes.length > 0 ? Buffer.from(bytes.buffer) : null);
    },
  });
};

/** @param {unknown} path @param {any} [options] */
fs.createWriteStream = (path, options) => {
  /** @type {number | undefined} */
  let fd;
  /** @param {Function} done @param {() => void} step */
  const then = (done, step) => {
    try {
      step();
    } catch (error) {
      return done(error);
    }
    done();
  };
  return new (require("npm/stream").Writable)({
    construct: (/** @type {Function} */ done) => then(done, () => (fd = sync.open(path, options?.flags ?? "w", options?.mode))),
    write: (/** @type {Uint8Array} */ bytes, /** @type {string} */ _, /** @type {Function} */ done) => then(done, () => sync.write(fd, bytes)),
    destroy(/** @type {unknown} */ error, /** @type {Function} */ done) {
      if (fd) sync.close(fd);
      done(error);
    },
  });
};

fs.watch = fs.watchFile = () => {
  throw new Error("fs.watch is not available inside a run. Watch from outside, with GET /v1/sandboxes/{name}/watch.");
};

module.exports = fs;
