// node:url, on the WHATWG reference implementation.
"use strict";

const { URL, URLSearchParams } = require("npm/url");
const custom = Symbol.for("nodejs.util.inspect.custom");

/** @param {number} _ @param {object} options @param {Function} inspect */
URL.prototype[custom] = function (_, options, inspect) {
  const names = "href origin protocol username password host hostname port pathname search searchParams hash".split(
    " ",
  );
  return "URL " + inspect(Object.fromEntries(names.map((name) => [name, this[name]])), options);
};

/** @param {number} _ @param {object} options @param {Function} inspect */
URLSearchParams.prototype[custom] = function (_, options, inspect) {
  const pairs = [...this].map(([name, value]) => `${inspect(name, options)} => ${inspect(value, options)}`);
  return pairs.length > 0 ? `URLSearchParams { ${pairs.join(", ")} }` : "URLSearchParams {}";
};

module.exports = {
  URL,
  URLSearchParams,
  /** @param {unknown} url */
  fileURLToPath(url) {
    const { protocol, pathname } = new URL(String(url));
    if (protocol !== "file:") throw new TypeError("The URL must be of scheme file");
    return decodeURIComponent(pathname);
  },
  pathToFileURL: (/** @type {string} */ path) =>
    new URL(
      "file://" +
        require("npm/path")
          .resolve(path)
          .replace(/[%?#\\]/g, encodeURIComponent),
    ),
};
