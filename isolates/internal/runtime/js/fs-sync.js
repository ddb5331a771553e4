// The synchronous half of node:fs, by its asynchronous names.
"use strict";

const runtime = require("runtime");
const files = require("files");
const { Buffer, bytesOf } = require("buffer");
const { request, failure, pathOf } = files;

const constants = {
  ...{ F_OK: 0, X_OK: 1, W_OK: 2, R_OK: 4, COPYFILE_EXCL: 1 },
  ...{ O_RDONLY: 0, O_WRONLY: 1, O_RDWR: 2, O_CREAT: 64, O_EXCL: 128, O_TRUNC: 512, O_APPEND: 1024 },
  ...{ S_IFMT: 0o170000, S_IFREG: 0o100000, S_IFDIR: 0o40000, S_IFLNK: 0o120000 },
};

class Typed {
  #type;
  /** @param {string} type */
  constructor(type) {
    this.#type = type;
  }
  isFile() {
    return this.#type === "file";
  }
  isDirectory() {
    return this.#type === "dir";
  }
  isSymbolicLink() {
    return this.#type === "symlink";
  }
}
for (const name of ["isBlockDevice", "isCharacterDevice", "isFIFO", "isSocket"])
  Object.defineProperty(Typed.prototype, name, { value: () => false });

class Stats extends Typed {
  /** @param {any} info */
  constructor({ type, mode, size, modifiedAt }) {
    super(type);
    const kind = this.isFile() ? constants.S_IFREG : this.isDirectory() ? constants.S_IFDIR : constants.S_IFLNK;
    Object.assign(this, {
      mode: kind | mode,
      nlink: 1,
      uid: 1000,
      gid: 1000,
      size,
      blksize: 4096,
      blocks: Math.ceil(size / 512),
    });
    const time = Date.parse(modifiedAt);
    for (const name of ["atime", "mtime", "ctime", "birthtime"])
      Object.assign(this, { [name + "Ms"]: time, [name]: new Date(time) });
  }
}

class Dirent extends Typed {
  /** @param {any} info @param {string} parent */
  constructor({ type, name }, parent) {
    super(type);
    this.name = name;
    this.parentPath = this.path = parent;
  }
}

/** @param {any} options An encoding, or options. */
const optionsOf = (options) => (typeof options === "string" ? { encoding: options } : (options ?? {}));
const modeOf = (/** @type {string | number} */ mode) => (typeof mode === "string" ? parseInt(mode, 8) : mode) & 0o7777;
const created = (/** @type {any} */ mode) => (mode === undefined ? undefined : modeOf(mode) & ~0o022);
const nothing = new Uint8Array(0);

/** @param {string | number} flags */
function flagsOf(flags) {
  if (typeof flags === "number") {
    return {
      writable: (flags & 3) > 0,
      create: (flags & 64) > 0,
      exclusive: (flags & 128) > 0,
      truncate: (flags & 512) > 0,
      append: (flags & 1024) > 0,
    };
  }
  return {
    writable: /[wa+]/.test(flags),
    create: /[wa]/.test(flags),
    exclusive: flags.includes("x"),
    truncate: flags.includes("w"),
    append: flags.includes("a"),
  };
}

/**
 * A descriptor follows its path, not its file.
 * @type {Map<number, {path: string, position: number, append: boolean, writable: boolean}>}
 */
const descriptors = new Map();
let lastDescriptor = 2;

/** @param {number} fd @param {string} syscall */
function described(fd, syscall, writing = false) {
  const file = descriptors.get(fd);
  if (!file || (writing && !file.writable))
    throw Object.assign(new Error(`EBADF: bad file descriptor, ${syscall}`), { errno: -9, code: "EBADF", syscall });
  return file;
}

/** @param {string} syscall @param {boolean} follow */
const stat = (syscall, follow) => (/** @type {unknown} */ path, /** @type {any} */ options) => {
  const info =
    options?.throwIfNoEntry === false ? files.find(path, follow) : request(syscall, "stat", path, { follow });
  return info && new Stats(info);
};

/** @type {Record<string, (...args: any[]) => any>} */
const fs = {
  stat: stat("stat", true),
  lstat: stat("lstat", false),
  fstat: (fd) => fs.stat(described(fd, "fstat").path),
  realpath: (path) => request("realpath", "stat", path, { follow: true }).path,

  access(path, mode = 0) {
    if (mode & ~(request("access", "stat", path, { follow: true }).mode >> 6) & 7)
      throw failure("outside_workspace", "access", pathOf(path), "permission denied");
  },

  readFile(path, options) {
    if (path === 0 || path === "/dev/stdin")
      throw new Error("There is no standard input. The request's `input` is the global variable input.");
    const file = typeof path === "number" ? described(path, "read") : undefined;
    const bytes = files.read(file?.path ?? path, file?.position);
    if (file) file.position += bytes.length;
    const { encoding } = optionsOf(options);
    return encoding ? Buffer.from(bytes.buffer).toString(encoding) : Buffer.from(bytes.buffer);
  },

  writeFile(path, data, options) {
    const { encoding, flag = "w", mode } = optionsOf(options);
    if (typeof path === "number") fs.write(path, bytesOf(data, encoding));
    else files.write(path, bytesOf(data, encoding), { ...flagsOf(flag), mode: created(mode) });
  },
  appendFile: (path, data, options) => fs.writeFile(path, data, { flag: "a", ...optionsOf(options) }),
  truncate: (path, size = 0) => files.write(path, nothing, { truncate: true, offset: size }),
  ftruncate: (fd, size) => fs.truncate(described(fd, "ftruncate", true).path, size),

  open(path, flags, mode) {
    const how = flagsOf(flags ?? "r");
    if (how.writable) files.write(path, nothing, { ...how, append: false, mode: created(mode) });
    descriptors.set(++lastDescriptor, {
      ...how,
      path: request("open", "stat", path, { follow: true }).path,
      position: 0,
    });
    return lastDescriptor;
  },
  close: (fd) => void (described(fd, "close") && descriptors.delete(fd)),
  // Durability is the sandbox's setting.
  fsync: (fd) => void described(fd, "fsync"),

  read(fd, buffer, offset, length, position) {
    if (typeof offset === "object" && offset) ({ offset, length, position } = offset);
    const file = described(fd, "read");
    const placed = position != null && position >= 0;
    const into = bytesOf(buffer).subarray(offset ?? 0);
    const bytes = files.read(
      file.path,
      placed ? Number(position) : file.position,
      Math.min(length ?? Infinity, into.length),
    );
    into.set(bytes);
    if (!placed) file.position += bytes.length;
    return bytes.length;
  },

  write(fd, data, ...rest) {
    const text = typeof data === "string";
    if (typeof rest[0] === "object" && rest[0]) rest = [rest[0].offset, rest[0].length, rest[0].position];
    const position = text ? rest[0] : rest[2];
    const bytes = text
      ? bytesOf(data, rest[1])
      : bytesOf(data)
          .subarray(rest[0] ?? 0)
          .subarray(0, rest[1] ?? undefined);
    if (fd === 1 || fd === 2) {
      runtime.write(fd === 1 ? "stdout" : "stderr", bytes);
      return bytes.length;
    }
    const file = described(fd, "write", true);
    files.write(file.path, bytes, { append: file.append, offset: position ?? file.position });
    if (position == null) file.position += bytes.length;
    return bytes.length;
  },

  readdir(path, options) {
    const { withFileTypes, recursive } = optionsOf(options);
    const found = [];
    const prefixes = [""];
    for (const prefix of prefixes) {
      const parent = prefix ? require("npm/path").join(pathOf(path), prefix.slice(0, -1)) : pathOf(path);
      for (const info of files.list(parent)) {
        found.push(withFileTypes ? new Dirent(info, parent) : prefix + info.name);
        if (recursive && info.type === "dir") prefixes.push(`${prefix}${info.name}/`);
      }
    }
    return found;
  },

  mkdir(path, options) {
    const { recursive = false, mode } = typeof options === "object" && options ? options : { mode: options };
    const first = request("mkdir", "mkdir", path, { recursive: Boolean(recursive), mode: created(mode) });
    return (recursive && first) || undefined;
  },
  mkdtemp(prefix) {
    const path = prefix + require("crypto").randomBytes(3).toString("hex");
    fs.mkdir(path, 0o700);
    return path;
  },

  rm(path, { recursive = false, force = false } = {}) {
    const info = force ? files.find(path, false) : request("rm", "stat", path);
    if (info?.type === "dir" && !recursive) throw failure("is_directory", "rm", pathOf(path));
    if (info) request("rm", "remove", path, { recursive });
  },
  rmdir(path, { recursive = false } = {}) {
    if (request("rmdir", "stat", path).type !== "dir") throw failure("not_directory", "rmdir", pathOf(path));
    request("rmdir", "remove", path, { recursive });
  },
  unlink(path) {
    if (request("unlink", "stat", path).type === "dir") throw failure("is_directory", "unlink", pathOf(path));
    request("unlink", "remove", path);
  },

  rename: (from, to) => void request("rename", "rename", from, { to: pathOf(to) }),
  copyFile(from, to, mode = 0) {
    if (fs.stat(from).isDirectory()) throw failure("is_directory", "copyfile", pathOf(from));
    request("copyfile", "copy", from, { to: pathOf(to), exclusive: (mode & constants.COPYFILE_EXCL) > 0 });
  },
  cp(from, to, options = {}) {
    const { recursive = false, force = true, errorOnExist = false, filter } = options;
    [from, to] = [pathOf(from), pathOf(to)];
    if (filter && !filter(from, to)) return;
    const info = request("cp", "stat", from);
    if (info.type === "dir") {
      if (!recursive) throw failure("is_directory", "cp", from);
      const children = files.list(from);
      fs.mkdir(to, { recursive: true, mode: info.mode });
      if ((fs.realpath(to) + "/").startsWith(info.path + "/"))
        throw failure("invalid_path", "cp", from, "cannot copy a directory into itself");
      for (const { name } of children) fs.cp(`${from}/${name}`, `${to}/${name}`, options);
    } else if (force || !files.find(to, false)) {
      fs.mkdir(require("npm/path").dirname(to), { recursive: true });
      if (info.type === "file") return fs.copyFile(from, to);
      fs.rm(to, { force: true });
      fs.symlink(info.target, to);
    } else if (errorOnExist) {
      throw failure("file_exists", "cp", to);
    }
  },

  symlink: (target, path) => void request("symlink", "symlink", path, { to: pathOf(target) }),
  readlink(path) {
    const { target } = request("readlink", "stat", path);
    if (!target) throw failure("invalid_path", "readlink", pathOf(path), "invalid argument");
    return target;
  },
  link() {
    throw new Error("A workspace has no hard links. Use copyFile, which shares the content, or symlink.");
  },
  chmod: (path, mode) => void request("chmod", "attrs", path, { attrs: { mode: modeOf(mode) } }),
  utimes: (path, _, time) =>
    void request("utime", "attrs", path, {
      attrs: { modifiedAt: time instanceof Date ? time : new Date(time * 1000) },
    }),
};

module.exports = { fs, constants, Stats, Dirent };
