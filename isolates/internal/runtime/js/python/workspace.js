// Mounts the workspace in Emscripten's file system. As in node:fs, a descriptor follows its path.
"use strict";

const files = require("files");
const { request } = files;

/** @type {Record<string, number>} */
const kinds = { file: 0o100000, dir: 0o40000, symlink: 0o120000 };
const O_APPEND = 1024;
const nothing = new Uint8Array(0);

/** @typedef {{path: string, mode: number, mount: object}} Node */
/** @typedef {{node: Node, position: number, flags: number}} Stream */

/** Python tells two files apart by these numbers. @param {string} path */
function inode(path) {
  let hash = 0;
  for (let i = 0; i < path.length; i++) hash = (hash * 1021 + path.charCodeAt(i)) % 2 ** 42;
  return hash;
}

/** @param {any} FS @param {Record<string, number>} errnos */
module.exports = (FS, errnos) => {
  /** @param {Record<string, Function>} operations */
  const withErrnos = (operations) =>
    Object.fromEntries(
      Object.entries(operations).map(([name, operation]) => [
        name,
        (/** @type {unknown[]} */ ...args) => {
          try {
            return operation(...args);
          } catch (error) {
            const { code } = /** @type {any} */ (error);
            throw code ? new FS.ErrnoError(errnos[code] ?? errnos.EIO) : error;
          }
        },
      ]),
    );

  // Others change these files too, so no name is remembered.
  const remember = FS.hashAddNode;
  FS.hashAddNode = (/** @type {Node} */ node) => node.path || remember(node);
  const { open } = FS; // which knows no umask
  FS.open = (/** @type {unknown} */ path, /** @type {unknown} */ flags, mode = 0o666) =>
    open(path, flags, mode & ~0o022);
  const pathIn = (/** @type {Node} */ parent, /** @type {string} */ name) => `${parent.path}/${name}`;
  /** @param {Node | null} parent @param {string} name @param {number} mode */
  const nodeOf = (parent, name, mode) =>
    Object.assign(new FS.FSNode(parent, name, mode, 0), {
      path: parent ? pathIn(parent, name) : "/workspace",
      node_ops,
      stream_ops,
    });
  const stat = (/** @type {string} */ path) => request("stat", "stat", path);
  const remove = (/** @type {Node} */ parent, /** @type {string} */ name) =>
    request("unlink", "remove", pathIn(parent, name));

  const node_ops = withErrnos({
    /** @param {Node} node */
    getattr({ path }) {
      const { type, mode, size, modifiedAt } = stat(path);
      const time = new Date(modifiedAt);
      return {
        dev: 2,
        ino: inode(path),
        mode: kinds[type] | mode,
        nlink: 1,
        uid: 1000,
        gid: 1000,
        rdev: 0,
        size,
        atime: time,
        mtime: time,
        ctime: time,
        blksize: 65536,
        blocks: Math.ceil(size / 512),
      };
    },
    /** @param {Node} node @param {{mode?: number, size?: number, mtime?: number | null}} attrs */
    setattr({ path }, { mode, size, mtime }) {
      if (size !== undefined) files.write(path, nothing, { truncate: true, offset: size });
      if (mode !== undefined) request("chmod", "attrs", path, { attrs: { mode: mode & 0o7777 } });
      if (mtime != null) request("utime", "attrs", path, { attrs: { modifiedAt: new Date(mtime) } });
    },
    /** @param {Node} parent @param {string} name */
    lookup(parent, name) {
      const info = files.find(pathIn(parent, name), false);
      if (!info) throw new FS.ErrnoError(errnos.ENOENT);
      return nodeOf(parent, name, kinds[info.type] | info.mode);
    },
    /** @param {Node} parent @param {string} name @param {number} mode */
    mknod(parent, name, mode) {
      if (FS.isDir(mode)) request("mkdir", "mkdir", pathIn(parent, name), { mode: mode & 0o755 });
      else if (FS.isFile(mode)) files.write(pathIn(parent, name), nothing, { create: true });
      else throw new FS.ErrnoError(errnos.EPERM);
      return nodeOf(parent, name, mode);
    },
    /** @param {Node} node @param {Node} parent @param {string} name */
    rename({ path }, parent, name) {
      const to = pathIn(parent, name);
      request("rename", "rename", path, { to });
      for (const stream of FS.streams)
        if (`${stream?.node.path}/`.startsWith(path + "/")) stream.node.path = to + stream.node.path.slice(path.length);
    },
    unlink: remove,
    rmdir: remove,
    readdir: (/** @type {Node} */ { path }) => [".", "..", ...files.list(path).map(({ name }) => name)],
    symlink: (/** @type {Node} */ parent, /** @type {string} */ name, /** @type {string} */ to) =>
      request("symlink", "symlink", pathIn(parent, name), { to }),
    /** @param {Node} node */
    readlink({ path, mode }) {
      if (!FS.isLink(mode)) throw new FS.ErrnoError(errnos.EINVAL);
      return stat(path).target;
    },
  });

  const stream_ops = withErrnos({
    /**
     * @param {Stream} stream
     * @param {Int8Array} memory
     * @param {number} at
     * @param {number} length
     * @param {number} position
     */
    read({ node }, memory, at, length, position) {
      const bytes = files.read(node.path, position, Math.min(length, files.PIECE - 1));
      new Uint8Array(memory.buffer, memory.byteOffset + at).set(bytes);
      return bytes.length;
    },
    /**
     * @param {Stream} stream
     * @param {Int8Array} memory
     * @param {number} at
     * @param {number} length
     * @param {number} offset
     */
    write({ node, flags }, memory, at, length, offset) {
      files.write(
        node.path,
        new Uint8Array(memory.buffer, memory.byteOffset + at, length),
        flags & O_APPEND ? { append: true } : { offset },
      );
      return length;
    },
    /** @param {Stream} stream @param {number} offset @param {number} whence */
    llseek({ node, position }, offset, whence) {
      offset += whence === 2 ? stat(node.path).size : whence * position;
      if (offset < 0) throw new FS.ErrnoError(errnos.EINVAL);
      return offset;
    },
  });

  FS.mount({ mount: () => nodeOf(null, "/", kinds.dir | 0o755) }, {}, "/workspace");
};
