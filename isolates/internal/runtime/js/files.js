// The workspace as the node serves it, with Node's errors.
"use strict";

const { call } = require("runtime");

/** The most that one call to the node carries. */
const PIECE = 4 << 20;

/** @type {Record<string, [string, number, string?]>} Those without words use the node's own. */
const errors = {
  file_not_found: ["ENOENT", -2, "no such file or directory"],
  file_exists: ["EEXIST", -17, "file already exists"],
  is_directory: ["EISDIR", -21, "illegal operation on a directory"],
  not_directory: ["ENOTDIR", -20, "not a directory"],
  directory_not_empty: ["ENOTEMPTY", -39, "directory not empty"],
  symlink_loop: ["ELOOP", -40, "too many symbolic links encountered"],
  outside_workspace: ["EACCES", -13],
  invalid_path: ["EINVAL", -22],
  invalid_request: ["EINVAL", -22],
  quota_exceeded: ["EDQUOT", -122],
  disk_full: ["ENOSPC", -28],
};

/** @param {string} kind The node's code. @param {string} syscall @param {string} path @param {string} [detail] */
function failure(kind, syscall, path, detail) {
  const [code, errno, words = detail] = errors[kind] ?? ["EIO", -5];
  return Object.assign(new Error(`${code}: ${words}, ${syscall} '${path}'`), { errno, code, syscall, path });
}

/** @param {any} path A string, a Buffer or a file URL. @returns {string} */
function pathOf(path) {
  if (typeof path === "string") return path;
  if (path?.protocol) return require("url").fileURLToPath(path);
  if (path instanceof Uint8Array) return require("runtime").native(7, path);
  throw Object.assign(new TypeError(`The "path" argument must be a string, Buffer or URL, not ${typeof path}`), {
    code: "ERR_INVALID_ARG_TYPE",
  });
}

/**
 * @param {string} syscall
 * @param {string} op
 * @param {unknown} where
 * @param {object} [args]
 * @param {ArrayBufferView} [body]
 */
function request(syscall, op, where, args, body) {
  const path = pathOf(where);
  if (path === "") throw failure("file_not_found", syscall, path);
  try {
    const reply = call("file", { op, path, ...args }, body);
    return typeof reply === "string" ? JSON.parse(reply) : new Uint8Array(reply);
  } catch (error) {
    const { code, message } = /** @type {any} */ (error);
    throw code ? failure(code, syscall, path, message) : error;
  }
}

/** Returns nothing where nothing is. @param {unknown} path */
function find(path, follow = true) {
  return request("stat", "find", path, { follow }) ?? undefined;
}

/** @param {unknown} path @returns {Uint8Array} */
function read(path, offset = 0, length = Infinity) {
  const piece = (/** @type {number} */ done) =>
    request("open", "read", path, { offset: offset + done, length: Math.min(length - done, PIECE) });
  const first = piece(0);
  if (first.length < PIECE) return first;
  const all = new Uint8Array(Math.max(Math.min(length, find(path).size - offset), PIECE));
  all.set(first);
  for (let done = PIECE; done < all.length; done += PIECE) all.set(piece(done).subarray(0, all.length - done), done);
  return all;
}

/**
 * @param {unknown} path
 * @param {Uint8Array} bytes
 * @param {{offset?: number, append?: boolean, truncate?: boolean,
 *   create?: boolean, exclusive?: boolean, mode?: number}} how
 */
function write(path, bytes, how) {
  request("open", "write", path, { write: how }, bytes.subarray(0, PIECE));
  for (let done = PIECE; done < bytes.length; done += PIECE) {
    request(
      "write",
      "write",
      path,
      { write: { append: how.append, offset: (how.offset ?? 0) + done } },
      bytes.subarray(done, done + PIECE),
    );
  }
}

/** @param {unknown} path @returns {any[]} */
function list(path) {
  const all = [];
  for (let page; (page = request("scandir", "list", path, { after: all.at(-1)?.name })).length > 0;) all.push(...page);
  return all;
}

module.exports = { PIECE, request, failure, pathOf, find, read, write, list };
