// A run's env: the functions that it was handed, which the node carries out elsewhere.
"use strict";

const { native } = require("runtime");
const { begin, Slots } = require("tasks");

const slots = new Slots(64);

/** @param {string} binding @param {string | undefined} method @param {unknown[]} args */
async function call(binding, method, args) {
  const text = JSON.stringify(args);
  await slots.take();
  try {
    const { body } = await begin({ op: "call", binding, method }, text).answer;
    return body.length > 0 ? JSON.parse(native(7, body)) : undefined;
  } catch (error) {
    const { message, code } = /** @type {any} */ (error);
    throw Object.assign(new Error(message), { code }); // whose stack has the caller's line
  } finally {
    slots.give();
  }
}

/** Code asks any value for these, so they are not taken for methods. */
const probes = new Set(["then", "toJSON", "constructor", "toString", "valueOf", "inspect"]);

/** @param {string[]} granted Each is a binding, or that with one method. */
module.exports = (granted) => {
  const env = Object.create(null);
  for (const name of granted) {
    const [binding, method] = name.split(".");
    if (granted.includes(binding)) {
      env[binding] = new Proxy((/** @type {unknown[]} */ ...args) => call(binding, undefined, args), {
        get: (target, key) =>
          typeof key === "symbol" || probes.has(key)
            ? Reflect.get(target, key)
            : (/** @type {unknown[]} */ ...args) => call(binding, key, args),
      });
    } else {
      (env[binding] ??= Object.create(null))[method] = (/** @type {unknown[]} */ ...args) =>
        call(binding, method, args);
    }
  }
  return env;
};
