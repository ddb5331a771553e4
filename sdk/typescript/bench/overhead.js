// Times a run with the SDK and with a bare HTTP request. "sandbar-bench sdks" runs this.
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { getSandbox } from "../dist/index.js";

const { SANDBAR_URL, SANDBAR_TOKEN, ROUNDS } = process.env;
const [box, code, url] = [getSandbox("bench"), "6 * 7", `${SANDBAR_URL}/v1/sandboxes/bench/run`];
const init = { method: "POST", headers: { Authorization: `Bearer ${SANDBAR_TOKEN}` } };

/** @type {Record<string, () => Promise<{ result: unknown }>>} */
const ways = {
  sdk: () => box.runCode(code),
  fetch: async () => (await fetch(url, { ...init, body: JSON.stringify({ code }) })).json(),
  "node:http": async () =>
    json(
      await new Promise((resolve, reject) =>
        request(url, init, resolve).on("error", reject).end(JSON.stringify({ code })),
      ),
    ),
};
/** @type {Record<string, number[]>} */
const times = {};
for (let round = 0; round < Number(ROUNDS); round++) {
  for (const [name, run] of Object.entries(ways)) {
    const began = performance.now();
    if ((await run()).result !== 42) throw new Error(`${name} gave another result`);
    (times[name] ??= []).push(performance.now() - began);
  }
}
console.log(JSON.stringify(times));
