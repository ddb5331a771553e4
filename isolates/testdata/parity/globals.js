const assert = require("node:assert");
const nodeCrypto = require("node:crypto");
const path = require("node:path");
const util = require("node:util");
const failure = (f) => {
  try {
    f();
  } catch (e) {
    return `${e.name} ${e.code}`;
  }
};

const bytes = Buffer.from("héllo 🌍?>");
console.log(
  ["hex", "base64", "base64url", "latin1", "utf16le"].map((e) => Buffer.from(bytes.toString(e), e).toString("hex")),
  bytes.toString("utf8", 1, 2),
  Buffer.byteLength("🌍"),
);
console.log(
  btoa("é"),
  atob(" 6Q== "),
  failure(() => atob("*")),
  failure(() => btoa("🌍")),
);
const decoder = new TextDecoder();
console.log(
  [...new TextEncoder().encode("\ufeff🌍a")].map((b) => decoder.decode(new Uint8Array([b]), { stream: true })),
);
console.log(
  new TextDecoder("utf-16le").decode(new Uint8Array([255, 254, 233, 0])),
  new TextDecoder("shift_jis").decode(new Uint8Array([147, 250])),
);
console.log(
  failure(() => new TextDecoder("utf-8", { fatal: true }).decode(new Uint8Array([255]))).split(" ")[0],
  failure(() => new TextDecoder("nope")).split(" ")[0],
);
console.log(new TextEncoder().encodeInto("aé🌍", new Uint8Array(5)));
const url = new URL("../x y?q=é#h", "https://BÜCHER.example/a/b/c");
url.searchParams.append("r", "a&b");
console.log(url.href, URL.canParse("nope"), require("node:querystring").stringify({ a: [1, 2] }));

const original = { d: new Date(1), m: new Map([[1, new Set([2])]]), r: /a/i, b: new Uint16Array([7]), n: 1n };
original.self = original;
const copy = structuredClone(original);
console.log(
  copy,
  copy.self === copy,
  failure(() => structuredClone(() => {})),
);

console.log(
  ["md5", "sha1", "sha256", "SHA512", "sha3-256"].map((a) =>
    nodeCrypto.createHash(a).update("a").update(bytes).digest("base64"),
  ),
);
console.log(
  nodeCrypto.createHmac("sha256", "key").update("é").digest("hex"),
  nodeCrypto.createHmac("sha1", "").digest("hex"),
);
console.log(
  /^[\da-f-]{14}4[\da-f-]{21}$/.test(crypto.randomUUID()),
  nodeCrypto.randomBytes(70000).length,
  nodeCrypto.randomInt(3, 4),
  crypto.getRandomValues(new Uint32Array(8)).some(Boolean),
);
crypto.subtle.digest("SHA-256", bytes).then(async (sum) => {
  const key = await crypto.subtle.importKey("raw", bytes, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  console.log(
    Buffer.from(sum).toString("hex"),
    Buffer.from(await crypto.subtle.sign("HMAC", key, bytes)).toString("hex"),
  );
});

console.log(
  path.join("a", "../b"),
  path.parse("/a/b.tar.gz"),
  path.relative("/a/b", "/a/c"),
  util.types.isDate(new Date()),
  util.isDeepStrictEqual([1], ["1"]),
);
console.log(
  failure(() => assert.deepStrictEqual({ a: [1] }, { a: [2] })),
  failure(() => assert.strictEqual(1, 1)),
  failure(() => assert.throws(() => {})),
);
console.log(
  new Intl.NumberFormat("de-DE", { style: "currency", currency: "EUR" }).format(1234.5),
  new Date(0).toLocaleDateString("ja-JP", { timeZone: "Asia/Tokyo" }),
  ["ä", "z"].sort(new Intl.Collator("sv").compare),
);
console.log(
  [3, 1, 2].toSorted(),
  [1, 2].with(0, 5),
  new Int8Array([1, 2]).toReversed(),
  "a\ud800".toWellFormed(),
  /[\p{L}--[a-z]]/v.test("a"),
);
const resizable = new ArrayBuffer(2, { maxByteLength: 8 });
resizable.resize(6);
console.log(resizable.byteLength);
