// Headers, as the Fetch standard has them for a server: none is forbidden.
"use strict";

/** @param {unknown} name */
function nameOf(name) {
  const text = `${name}`;
  if (!/^[\w!#$%&'*+.^`|~-]+$/.test(text)) throw new TypeError(`"${text}" is an invalid header name.`);
  return text.toLowerCase();
}

/** @param {unknown} value */
function valueOf(value) {
  const text = `${value}`.replace(/^[\t\n\r ]+|(?<![\t\n\r ])[\t\n\r ]+$/g, "");
  if (/[\0\n\r\u0100-\uffff]/.test(text)) throw new TypeError("A header's value must be one line of Latin-1.");
  return text;
}

/** @type {WeakSet<Headers>} */
const frozen = new WeakSet();

class Headers {
  /** @type {Map<string, string[]>} */
  #fields = new Map();

  /** @param {any} [init] */
  constructor(init) {
    if (init === undefined) return;
    if (Object(init) !== init) throw new TypeError("Headers are made from an object, or from a list of pairs.");
    for (const entry of init[Symbol.iterator] ? init : Object.entries(init)) {
      const pair = typeof entry === "string" ? [] : [...entry];
      if (pair.length !== 2) throw new TypeError("Each header must be a pair of a name and a value.");
      this.append(pair[0], pair[1]);
    }
  }

  #changing() {
    if (frozen.has(this)) throw new TypeError("These headers are immutable.");
    return this.#fields;
  }

  /** @param {unknown} name @param {unknown} value */
  append(name, value) {
    const [key, text, fields] = [nameOf(name), valueOf(value), this.#changing()];
    if (!fields.get(key)?.push(text)) fields.set(key, [text]);
  }

  /** @param {unknown} name @param {unknown} value */
  set(name, value) {
    this.#changing().set(nameOf(name), [valueOf(value)]);
  }

  /** @param {unknown} name */
  delete(name) {
    this.#changing().delete(nameOf(name));
  }

  /** @param {unknown} name */
  get(name) {
    const key = nameOf(name);
    return this.#fields.get(key)?.join(key === "cookie" ? "; " : ", ") ?? null;
  }

  /** @param {unknown} name */
  has(name) {
    return this.#fields.has(nameOf(name));
  }

  getSetCookie() {
    return [...(this.#fields.get("set-cookie") ?? [])];
  }

  *entries() {
    for (const name of [...this.#fields.keys()].sort()) {
      for (const value of name === "set-cookie" ? this.getSetCookie() : [this.get(name)])
        if (value !== null) yield [name, value];
    }
  }

  *keys() {
    for (const [name] of this) yield name;
  }

  *values() {
    for (const [, value] of this) yield value;
  }

  /** @param {Function} callback @param {unknown} [self] */
  forEach(callback, self) {
    for (const [name, value] of this) callback.call(self, value, name, this);
  }

  [Symbol.iterator]() {
    return this.entries();
  }

  get [Symbol.toStringTag]() {
    return "Headers";
  }

  /** @param {number} _ @param {object} options @param {Function} inspect */
  [Symbol.for("nodejs.util.inspect.custom")](_, options, inspect) {
    return "Headers " + inspect(Object.fromEntries(this), options);
  }
}

module.exports = { Headers, frozen };
