// The content of a Request or a Response. It becomes a stream only if the code asks for one,
// since the library of streams takes milliseconds to load.
"use strict";

const { native, call } = require("runtime");

/**
 * @typedef {object} Source Content that is read once.
 * @property {() => Promise<Uint8Array | undefined>} read
 * @property {(reason?: unknown) => unknown} cancel
 */

const encode = (/** @type {string} */ text) => new Uint8Array(native(6, text));
const tagOf = (/** @type {any} */ value) => value?.[Symbol.toStringTag];

/** @param {Uint8Array[]} chunks */
function join(chunks) {
  if (chunks.length === 1) return chunks[0];
  const all = new Uint8Array(chunks.reduce((sum, chunk) => sum + chunk.length, 0));
  chunks.reduce((at, chunk) => (all.set(chunk, at), at + chunk.length), 0);
  return all;
}

/** @param {AsyncIterator<unknown> | Iterator<unknown>} chunks @returns {Source} */
const sourceOf = (chunks) => ({
  async read() {
    const { value, done } = await chunks.next();
    if (done) return undefined;
    if (typeof value === "string") return encode(value);
    if (!ArrayBuffer.isView(value)) throw new TypeError("A body's stream must give Uint8Array.");
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  },
  cancel: (reason) => chunks.return?.(reason),
});

class Content {
  /** @type {any} */
  #stream;
  #used = false;

  /**
   * @param {object} from Has one of these.
   * @param {Uint8Array} [from.bytes] @param {any} [from.blob] @param {any} [from.stream] @param {Source} [from.source]
   */
  constructor({ bytes, blob, stream, source }) {
    this.bytes = bytes;
    this.blob = blob;
    this.source = source;
    this.#stream = stream;
  }

  /** Unless it is known, the content cannot be sent again after a redirect. @returns {number | undefined} */
  get length() {
    return this.bytes?.length ?? this.blob?.size;
  }

  get used() {
    return this.#used || Boolean(this.#stream?._disturbed);
  }

  checkUsable() {
    if (this.used || this.#stream?.locked) throw new TypeError("Body is unusable: it has already been read.");
  }

  /** Each call starts again, if the length is known. @returns {Source} */
  open() {
    if (this.bytes) return sourceOf([this.bytes.slice()].values());
    return this.blob
      ? sourceOf(this.blob.stream()[Symbol.asyncIterator]())
      : (this.source ?? sourceOf(this.#stream[Symbol.asyncIterator]()));
  }

  get stream() {
    if (this.#stream) return this.#stream;
    const source = this.open();
    this.#stream = new (require("npm/web-streams").ReadableStream)(
      {
        /** @param {any} controller */
        async pull(controller) {
          const chunk = await source.read();
          if (chunk) controller.enqueue(chunk);
          else controller.close();
        },
        cancel: (/** @type {unknown} */ reason) => source.cancel(reason),
      },
      { highWaterMark: 0 },
    );
    if (this.#used) this.#stream.getReader();
    return this.#stream;
  }

  /** Returns the same content, and leaves this used. */
  take() {
    this.checkUsable();
    this.#used = true;
    if (this.length !== undefined || !this.#stream) return new Content(this);
    const reader = this.#stream.getReader();
    return new Content({ source: sourceOf({ next: () => reader.read(), return: (reason) => reader.cancel(reason) }) });
  }

  clone() {
    this.checkUsable();
    if (this.length !== undefined) return new Content(this);
    const [own, stream] = this.stream.tee();
    [this.#stream, this.source] = [own, undefined];
    return new Content({ stream });
  }

  async all() {
    const source = this.take().open();
    const chunks = [];
    for (let chunk; (chunk = await source.read());) chunks.push(chunk);
    return join(chunks);
  }
}

/** @param {Iterable<[string, any]>} form */
function multipart(form) {
  const boundary = "----formdata-" + call("encode", "hex", new Uint8Array(call("random", 12)));
  const quoted = (/** @type {string} */ text) => `"${text.replace(/["\r\n]/g, encodeURIComponent)}"`;
  const lines = (/** @type {string} */ text) => text.replace(/\r\n?|\n/g, "\r\n");
  const parts = [];
  for (const [name, value] of form) {
    parts.push(`--${boundary}\r\nContent-Disposition: form-data; name=${quoted(lines(name))}`);
    if (typeof value === "string") parts.push(`\r\n\r\n${lines(value)}\r\n`);
    else
      parts.push(
        `; filename=${quoted(value.name)}\r\nContent-Type: ${value.type || "application/octet-stream"}\r\n\r\n`,
        value,
        "\r\n",
      );
  }
  return {
    blob: new (require("npm/form-data").Blob)([...parts, `--${boundary}--\r\n`]),
    type: `multipart/form-data; boundary=${boundary}`,
  };
}

/**
 * Makes content of what the code gave, and sets its type unless the headers have one.
 * @param {any} init
 * @param {any} headers
 */
function extract(init, headers) {
  /** @type {ConstructorParameters<typeof Content>[0] & {type?: string}} */
  let from;
  if (ArrayBuffer.isView(init)) from = { bytes: new Uint8Array(init.buffer, init.byteOffset, init.byteLength).slice() };
  else if (init instanceof ArrayBuffer) from = { bytes: new Uint8Array(init.slice(0)) };
  else if (tagOf(init) === "URLSearchParams")
    from = { bytes: encode(`${init}`), type: "application/x-www-form-urlencoded;charset=UTF-8" };
  else if (tagOf(init) === "Blob" || tagOf(init) === "File") from = { blob: init, type: init.type };
  else if (tagOf(init) === "FormData") from = multipart(init);
  else if (tagOf(init) === "ReadableStream") from = { stream: init };
  else if (init[Symbol.asyncIterator]) from = { source: sourceOf(init[Symbol.asyncIterator]()) };
  else from = { bytes: encode(`${init}`), type: "text/plain;charset=UTF-8" };
  if (from.type && !headers.has("content-type")) headers.set("content-type", from.type);
  const content = new Content(from);
  content.checkUsable();
  return content;
}

/** @type {WeakMap<object, Content>} */
const contents = new WeakMap();

/** What Request and Response share. */
class Body {
  /** @returns {any} */
  get headers() {
    return undefined;
  }

  get body() {
    return contents.get(this)?.stream ?? null;
  }

  get bodyUsed() {
    return contents.get(this)?.used ?? false;
  }

  async bytes() {
    return (await contents.get(this)?.all()) ?? new Uint8Array(0);
  }

  async arrayBuffer() {
    const bytes = await this.bytes();
    return (bytes.length === bytes.buffer.byteLength ? bytes : bytes.slice()).buffer;
  }

  async text() {
    return native(7, await this.bytes()).replace(/^\ufeff/, "");
  }

  async json() {
    return JSON.parse(await this.text());
  }

  async blob() {
    return new (require("npm/form-data").Blob)([await this.bytes()], { type: this.headers.get("content-type") ?? "" });
  }

  async formData() {
    const { FormData, File } = require("npm/form-data");
    const [type, form] = [this.headers.get("content-type") ?? "", new FormData()];
    if (/^application\/x-www-form-urlencoded/i.test(type)) {
      for (const [name, value] of new (require("url").URLSearchParams)(await this.text())) form.append(name, value);
      return form;
    }
    const parts = JSON.parse(call("multipart", type, await this.bytes()));
    if (!parts) throw new TypeError("The body is not a form.");
    for (const { name, file, type, data } of parts) {
      const bytes = require("buffer").Buffer.from(data, "base64");
      form.append(name, file ? new File([bytes], file, { type }) : native(7, bytes));
    }
    return form;
  }
}

module.exports = { Body, Content, contents, extract };
