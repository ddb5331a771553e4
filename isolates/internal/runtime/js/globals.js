// The globals that are not simply a library's export.
"use strict";

const { call } = require("runtime");
const timeOrigin = Date.now() - Number(call("now"));

module.exports = {
  get process() {
    return require("process");
  },
  get module() {
    return require("modules").main;
  },
  get exports() {
    return this.module.exports;
  },
  get require() {
    return this.module.require;
  },
  get Iterator() {
    /** @type {any} */ ([].values()).toArray(); // installs the helpers
    return require("npm/iterators").Iterator;
  },
  performance: { timeOrigin, now: () => Number(call("now")) },
};
