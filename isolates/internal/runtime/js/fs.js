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
    if (typeof callback !== "function")
      throw new TypeError(`fs.${name} needs a callback. Use fs.${name}Sync, or await fs.promises.${name}.`);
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
  const methods = {
    close: "close",
    stat: "fstat",
    truncate: "ftruncate",
    sync: "fsync",
    readFile: "readFile",
    writeFile: "writeFile",
    appendFile: "appendFile",
  };
  for (const [name, target] of Object.entries(methods)) handle[name] = promises[target].bind(null, fd);
  handle.read = async (/** @type {unknown} */ buffer, /** @type {unknown[]} */ ...rest) => ({
    bytesRead: sync.read(fd, buffer, ...rest),
    buffer,
  });
  handle.write = async (/** @type {unknown} */ buffer, /** @type {unknown[]} */ ...rest) => ({
    bytesWritten: sync.write(fd, buffer, ...rest),
    buffer,
  });
  return handle;
};

/** @param {unknown} path @param {any} [options] */
fs.createReadStream = (path, options) => {
  const {
    encoding,
    start = 0,
    end = Infinity,
    highWaterMark = 65536,
  } = typeof options === "string" ? { encoding: options } : (options ?? {});
  const { Buffer } = require("buffer");
  let position = start;
  return opening("Readable", () => sync.open(path), {
    encoding,
    highWaterMark,
    /** @this {any} */
    read() {
      const bytes = require("files").read(path, position, Math.min(highWaterMark, end + 1 - position));
      position += bytes.length;
      this.push(bytes.length > 0 ? Buffer.from(bytes.buffer) : null);
    },
  });
};

/** @param {unknown} path @param {any} [options] */
fs.createWriteStream = (path, options) => {
  let position = options?.start;
  return opening("Writable", () => sync.open(path, options?.flags ?? "w", options?.mode), {
    defaultEncoding: typeof options === "string" ? options : options?.encoding,
    /** @this {any} @param {Uint8Array} bytes @param {string} _ @param {Function} done */
    write(bytes, _, done) {
      then(done, () => sync.write(this.fd, bytes, 0, bytes.length, position));
      if (position !== undefined) position += bytes.length;
    },
  });
};

/** Tells a stream's callback how a step went. @param {Function} done @param {() => void} step */
function then(done, step) {
  try {
    step();
  } catch (error) {
    return done(error);
  }
  done();
}

/**
 * Makes a stream that opens its file, says so, and closes it.
 * @param {string} kind
 * @param {() => number} open
 * @param {object} methods
 */
function opening(kind, open, methods) {
  const stream = new (require("npm/stream")[kind])({
    ...methods,
    construct: (/** @type {Function} */ done) =>
      then(done, () => {
        stream.emit("open", (stream.fd = open()));
        stream.emit("ready");
      }),
    destroy(/** @type {unknown} */ error, /** @type {Function} */ done) {
      if (stream.fd) sync.close(stream.fd);
      done(error);
    },
  });
  return stream;
}

fs.watch = fs.watchFile = () => {
  throw new Error("fs.watch is not available inside a run. Watch from outside, with GET /v1/sandboxes/{name}/watch.");
};

module.exports = fs;
