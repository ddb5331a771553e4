class Point {
  constructor() {
    this.x = 1;
    this.deep = { a: { b: { c: 1 } } };
  }
}
console.log("plain", 1, true, -0, null, undefined, 10n, Symbol("s"));
console.log("%s is %d%% %j %o", "it", 5, { a: 1 }, [1], "rest");
console.log(new Point(), Point, () => {}, [1, "two", [3]], { "a-b": "it's" }, Object.create(null));
console.log(
  new Map([["k", { v: 1 }]]),
  new Set([1]).values(),
  new Map([[1, 2]]).entries(),
  new Date(0),
  /x/g,
  new Uint8Array(2),
);
console.log(
  Promise.resolve(4),
  new Promise(() => {}),
  Buffer.from("hi"),
  new URLSearchParams("a=1"),
  Array.from({ length: 120 }, (_, i) => i),
);
console.log(new URL("https://u:p@example.com:8080/a?b=1#c"));
console.group("group");
console.log("two\nlines");
console.groupEnd();
console.count();
console.dir({ a: { b: { c: { d: 1 } } } }, { depth: null });
console.table([{ a: 1, b: "日本" }, { a: 22 }]);
console.table([1, [2]]);
process.stdout.write(new Uint8Array([104, 10]));
