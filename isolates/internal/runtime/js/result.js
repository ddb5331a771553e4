// Turns a cell's value into JSON, or into readable text if JSON cannot hold it.
"use strict";

const { native } = require("runtime");
const { stringify } = JSON;
const { toString } = Object.prototype;
const unfit = Symbol();

/** @param {string} _ @param {unknown} value */
function check(_, value) {
  switch (typeof value) {
    case "number":
      if (Number.isFinite(value)) return value;
      break;
    case "object":
      if (value === null || Array.isArray(value) || /Object|Module|String|Number|Boolean/.test(toString.call(value)))
        return value;
      break;
    case "string":
    case "boolean":
    case "undefined":
      return value;
  }
  throw unfit;
}

/** @param {unknown} value @param {number} limit In bytes. @returns {string} The outcome and the result, a line each. */
module.exports = (value, limit) => {
  let json;
  try {
    json = stringify(value, check) ?? "null";
  } catch {
    try {
      value = require("npm/inspect").inspect(value, { depth: null, maxArrayLength: null, maxStringLength: null });
    } catch (error) {
      return require("errors").report(error);
    }
    json = stringify(value);
  }
  if (json.length * 3 <= limit || native(9, json) <= limit) return `{}\n${json}`;
  // An escaped character takes up to six bytes.
  return `{"truncated":true}\n${stringify((typeof value === "string" ? value : json).slice(0, limit / 8))}`;
};
