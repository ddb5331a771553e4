setTimeout(
  (x) => {
    console.log(x);
    Promise.resolve().then(() => console.log("after 1"));
  },
  1,
  "1",
);
setTimeout(() => console.log("also 1"), 1);
setTimeout(() => console.log("20"), 20);
clearTimeout(setTimeout(() => console.log("never"), 1));
Promise.resolve().then(() => console.log("promise"));
queueMicrotask(() => console.log("microtask"));
process.nextTick(() => console.log("tick"));
console.log("sync");
setTimeout(async () => {
  const { once, EventEmitter } = require("node:events");
  const emitter = new EventEmitter();
  let n = 0;
  const interval = setInterval(() => ++n === 3 && (clearInterval(interval), emitter.emit("done", n)), 1);
  console.log(await once(emitter, "done"), await require("node:util").promisify(setTimeout)(1, "slept"));
  const signal = AbortSignal.any([AbortSignal.timeout(1), new AbortController().signal]);
  await require("node:timers/promises")
    .setTimeout(5000, 0, { signal })
    .catch((e) => console.log(e.name, signal.reason.name));
  const wasm = new Uint8Array([
    0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 0, 1, 127, 3, 2, 1, 0, 7, 5, 1, 1, 102, 0, 0, 10, 6, 1, 4, 0, 65, 42, 11,
  ]);
  console.log(
    (await WebAssembly.instantiate(wasm)).instance.exports.f(),
    await WebAssembly.compile(new Uint8Array(4)).catch((e) => e.name),
  );
  const staying = setInterval(() => {}, 5); // Node does not stay for waitAsync
  console.log(await Atomics.waitAsync(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5).value);
  clearInterval(staying);
}, 40);
