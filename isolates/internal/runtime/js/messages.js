// Request and Response.
"use strict";

const { Headers, frozen } = require("headers");
const { Body, contents, extract } = require("body");

/** Most URLs are as their parser would write them, and that takes milliseconds to load, and half of one for each. */
const plainURL = new RegExp(
  /^https?:\/\/(?![^/]*(xn--|:80\/|:443\/))([a-z0-9-]+\.)*[a-z][a-z0-9-]*/.source + // the scheme and the host
    /(:([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}))?/.source + // the port
    /(\/(?!\.)[\w.~@:,+=-]*)+(\?[\w.~=&%+,:/@*-]*)?$/.source, // the path and the query
);

/** @param {unknown} text @param {string} [base] @returns {string} */
function hrefOf(text, base) {
  if (typeof text === "string" && text.length < 2000 && plainURL.test(text)) return text;
  const url = require("url").URL.parse(`${text}`, base);
  if (!url) throw new TypeError(`Failed to parse URL from ${text}`);
  if (url.username || url.password)
    throw new TypeError("A request's URL cannot hold credentials; send an Authorization header.");
  return url.href;
}

/** @param {any} message @param {string} names @param {object} options @param {Function} inspect */
const shown = (message, names, options, inspect) => {
  const fields = Object.fromEntries(names.split(" ").map((name) => [name, message[name]]));
  return `${message[Symbol.toStringTag]} ${inspect(fields, options)}`;
};
const custom = Symbol.for("nodejs.util.inspect.custom");

/** @type {WeakMap<Request, any>} The signals that were given. */
const signals = new WeakMap();

class Request extends Body {
  /** @type {string} */ #url;
  /** @type {string} */ #method;
  #headers;
  /** @type {string} */ #redirect;

  /** @param {any} input @param {any} [init] */
  constructor(input, init) {
    super();
    const like = input instanceof Request ? input : undefined;
    const {
      method = like?.method ?? "GET",
      headers = like?.headers,
      redirect = like?.redirect ?? "follow",
      signal = like && signals.get(like),
      body,
    } = init ?? {};
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(method) || /^(connect|trace|track)$/i.test(method))
      throw new TypeError(`'${method}' is not a method that fetch can use.`);
    if (!["follow", "manual", "error"].includes(redirect))
      throw new TypeError("redirect must be follow, manual or error.");
    this.#url = like?.url ?? hrefOf(input);
    this.#method = /^(delete|get|head|options|post|put|patch)$/i.test(method) ? method.toUpperCase() : `${method}`;
    this.#headers = new Headers(headers);
    this.#redirect = redirect;
    const inherited = like && contents.get(like);
    if ((body != null || inherited) && /^(GET|HEAD)$/.test(this.#method))
      throw new TypeError("Request with GET/HEAD method cannot have body.");
    if (body != null || inherited)
      contents.set(this, inherited && body == null ? inherited.take() : extract(body, this.#headers));
    if (signal) signals.set(this, signal);
  }

  get url() {
    return this.#url;
  }
  get method() {
    return this.#method;
  }
  get headers() {
    return this.#headers;
  }
  get redirect() {
    return this.#redirect;
  }
  get duplex() {
    return "half";
  }
  get credentials() {
    return "same-origin";
  }
  get mode() {
    return "cors";
  }
  get cache() {
    return "default";
  }

  get signal() {
    if (!signals.has(this)) signals.set(this, new (require("abort").AbortController)().signal);
    return signals.get(this);
  }

  clone() {
    const copy = new Request(this.#url, {
      method: this.#method,
      headers: this.#headers,
      redirect: this.#redirect,
      signal: signals.get(this),
    });
    const content = contents.get(this);
    if (content) contents.set(copy, content.clone());
    return copy;
  }

  get [Symbol.toStringTag]() {
    return "Request";
  }

  /** @param {number} _ @param {object} options @param {Function} inspect */
  [custom](_, options, inspect) {
    return shown(this, "method url headers redirect", options, inspect);
  }
}

const bodiless = [101, 204, 205, 304];
const redirects = [301, 302, 303, 307, 308];

/**
 * @typedef {{status: number, statusText: string, headers: any, type: string, url: string, redirected: boolean}} Head
 */
/** @type {(head: Head, content?: any) => Response} Makes one whose headers are fixed. */
let responseOf;

class Response extends Body {
  /** @type {Head} */
  #head;

  /** @param {any} [body] @param {any} [init] */
  constructor(body, init) {
    super();
    const { status = 200, statusText = "", headers } = init ?? {};
    if (!(status >= 200 && status <= 599)) throw new RangeError("A response's status must be from 200 to 599.");
    if (body != null && bodiless.includes(status))
      throw new TypeError(`A response with status ${status} cannot have a body.`);
    this.#head = {
      status: Math.trunc(status),
      statusText: `${statusText}`,
      headers: new Headers(headers),
      type: "default",
      url: "",
      redirected: false,
    };
    if (body != null) contents.set(this, extract(body, this.#head.headers));
  }

  static {
    responseOf = (head, content) => {
      const response = new Response();
      frozen.add((response.#head = head).headers);
      if (content) contents.set(response, content);
      return response;
    };
  }

  /** @param {unknown} value @param {any} [init] */
  static json(value, init) {
    const [text, headers] = [JSON.stringify(value), new Headers(init?.headers)];
    if (text === undefined) throw new TypeError("The value cannot be written as JSON.");
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    return new Response(text, { ...init, headers });
  }

  /** @param {unknown} url */
  static redirect(url, status = 302) {
    if (!redirects.includes(status)) throw new RangeError(`${status} is not the status of a redirect.`);
    return responseOf({ ...new Response(null, { status, headers: { location: hrefOf(url) } }).#head });
  }

  static error() {
    return responseOf({ ...new Response().#head, status: 0, type: "error" });
  }

  get status() {
    return this.#head.status;
  }
  get statusText() {
    return this.#head.statusText;
  }
  get headers() {
    return this.#head.headers;
  }
  get type() {
    return this.#head.type;
  }
  get url() {
    return this.#head.url;
  }
  get redirected() {
    return this.#head.redirected;
  }
  get ok() {
    return this.status >= 200 && this.status < 300;
  }

  clone() {
    const copy = responseOf({ ...this.#head, headers: new Headers(this.headers) }, contents.get(this)?.clone());
    if (!frozen.has(this.headers)) frozen.delete(copy.headers);
    return copy;
  }

  get [Symbol.toStringTag]() {
    return "Response";
  }

  /** @param {number} _ @param {object} options @param {Function} inspect */
  [custom](_, options, inspect) {
    return shown(this, "status statusText headers bodyUsed ok redirected type url", options, inspect);
  }
}

module.exports = { Request, Response, Headers, hrefOf, responseOf, signals, bodiless, redirects };
