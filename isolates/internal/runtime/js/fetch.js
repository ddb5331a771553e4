// fetch. Each step of a redirect is a request of its own, with its own verdict at the gate.
"use strict";

const { Request, Response, Headers, hrefOf, responseOf, signals, bodiless, redirects } = require("messages");
const { Content, contents } = require("body");
const { Transfer } = require("transfer");

const MAX_REDIRECTS = 20;

const originOf = (/** @type {string} */ href) => href.split("/", 3).join("/");

/** @param {string} url */
function fromData(url) {
  const [, type, base64, data] = /^data:([^,]*?)(;base64)?,([^]*)$/i.exec(url) ?? [];
  if (data === undefined) throw new TypeError("fetch failed: the data URL has no comma");
  const text = data.replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  const bytes = new Uint8Array(require("buffer").Buffer.from(text, base64 ? "base64" : "latin1"));
  return responseOf(
    {
      status: 200,
      statusText: "OK",
      headers: new Headers({ "content-type": type || "text/plain;charset=US-ASCII" }),
      type: "basic",
      url,
      redirected: false,
    },
    new Content({ bytes }),
  );
}

/** @param {unknown} input @param {unknown} [init] */
async function fetch(input, init) {
  const request = new Request(input, init);
  const { headers } = request;
  let { method, url } = request;
  let content = contents.get(request)?.take();
  if (url.startsWith("data:")) return fromData(url);
  if (!headers.has("accept")) headers.set("accept", "*/*");
  if (!headers.has("user-agent")) headers.set("user-agent", "sandbar");
  for (let steps = 0; ; steps++) {
    const transfer = new Transfer(signals.get(request));
    url = url.split("#", 1)[0];
    let head;
    try {
      head = await transfer.send({ method, url, headers: [...headers] }, content);
    } catch (error) {
      // A stack that is captured here has the caller's line.
      if (error instanceof TypeError) /** @type {any} */ (Error).captureStackTrace(error);
      throw error;
    }
    const { status, statusText } = head;
    const answered = new Headers(head.headers);
    const location = redirects.includes(status) && request.redirect !== "manual" ? answered.get("location") : null;
    if (location === null) {
      const empty = method === "HEAD" || bodiless.includes(status);
      if (empty) transfer.cancel();
      return responseOf(
        { status, statusText, headers: answered, type: "basic", url, redirected: steps > 0 },
        empty ? undefined : new Content({ source: transfer }),
      );
    }
    transfer.cancel();
    if (request.redirect === "error" || steps === MAX_REDIRECTS)
      throw new TypeError(`fetch failed: ${steps ? "too many redirects" : "unexpected redirect"}`);
    if ((status === 303 && method !== "HEAD") || (status <= 302 && method === "POST")) {
      [method, content] = ["GET", undefined];
      for (const name of ["encoding", "language", "location", "type"]) headers.delete(`content-${name}`);
    } else if (content && content.length === undefined) {
      throw new TypeError("fetch failed: the redirect needs the body again, and that was a stream");
    }
    const next = hrefOf(
      location.replace(/[\x80-\xff]/g, (/** @type {string} */ byte) => "%" + byte.charCodeAt(0).toString(16)),
      url,
    );
    if (originOf(next) !== originOf(url)) for (const name of ["authorization", "cookie"]) headers.delete(name);
    url = next;
  }
}

module.exports = { fetch, Request, Response, Headers };
