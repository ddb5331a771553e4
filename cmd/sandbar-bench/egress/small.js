// Times requests. An isolate's clock has a tenth of a millisecond, so each figure is the mean of five.
/* global fetch, performance, process */
const times = [];
while (times.length < process.env.COUNT / 5) {
  const started = performance.now();
  for (let i = 0; i < 5; i++) {
    if ((await (await fetch(`https://api.test:${process.env.PORT}/small?${i}`)).text()) !== "ok")
      throw new Error("the token was refused");
  }
  times.push((performance.now() - started) / 5);
}
times;
