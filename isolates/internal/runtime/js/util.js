// node:util.
"use strict";

const util = require("npm/util");
const { inspect, format, formatWithOptions, stripVTControlCharacters } = require("npm/inspect");

const custom = Symbol.for("nodejs.util.promisify.custom");
const { promisify } = util;

module.exports = {
  ...util,
  ...require("encoding"),
  inspect,
  format,
  formatWithOptions,
  stripVTControlCharacters,
  promisify: Object.assign((/** @type {any} */ original) => original?.[custom] ?? promisify(original), { custom }),
  /** @param {unknown} a @param {unknown} b */
  isDeepStrictEqual(a, b) {
    const assert = require("npm/assert");
    try {
      assert.deepStrictEqual(a, b);
      return true;
    } catch (error) {
      if (error instanceof assert.AssertionError) return false;
      throw error;
    }
  },
};
