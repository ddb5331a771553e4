// Goes before every library that boot.js loads. A cell may declare its own Map or
// Symbol, and the runtime must still have the real ones.
/* eslint-disable no-unused-vars, no-shadow-restricted-names */
var {
  Array,
  Boolean,
  Date,
  Error,
  Function,
  JSON,
  Map,
  Math,
  Number,
  Object,
  Promise,
  Proxy,
  Reflect,
  RegExp,
  Set,
  String,
  Symbol,
  WeakMap,
  globalThis,
} = require.pristine;
