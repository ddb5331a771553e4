// Prints the same on Node and in an isolate, against the server of fetch_test.go.
const { BASE: base, OTHER: other } = process.env;
const show = (name, ...values) => console.log(name, JSON.stringify(values));
const failure = (promise) =>
  promise.then(
    () => "no error",
    (error) => error.name,
  );
const thrown = (make) => failure((async () => make())());
const echo = async (init, path = "/echo") => (await fetch(base + path, init)).json();
const streamOf = (...parts) =>
  new ReadableStream({
    pull: (c) => (parts.length > 0 ? c.enqueue(new TextEncoder().encode(parts.shift())) : c.close()),
  });

async function messages() {
  const headers = new Headers([
    ["B", " 1 "],
    ["a", "2"],
    ["b", "3"],
    ["Set-Cookie", "x=1"],
    ["set-cookie", "y=2"],
  ]);
  show("headers", [...headers], headers.get("B"), headers.has("c"), headers.getSetCookie(), [
    ...new Headers({ z: 1 }).keys(),
  ]);
  show(
    "bad headers",
    await thrown(() => new Headers({ "a b": "1" })),
    await thrown(() => headers.set("a", "1\r\nb: 2")),
    await thrown(() => headers.set("a", "\u20ac")),
  );
  const request = new Request(base + "/a/../echo#part", { method: "post", body: "once", headers: { "x-one": "1" } });
  const copy = request.clone();
  show(
    "request",
    request.method,
    request.url.slice(base.length),
    request.redirect,
    [...request.headers],
    await copy.text(),
    copy.bodyUsed,
    request.bodyUsed,
  );
  show("sent", await (await fetch(request)).json(), request.bodyUsed, await failure(fetch(request)));
  show(
    "bad requests",
    await thrown(() => new Request("/relative")),
    await thrown(() => new Request(base, { body: "a" })),
    await thrown(() => new Request(base, { method: "CONNECT" })),
    await failure(fetch("ftp://127.0.0.1/")),
  );
  const made = Response.json({ a: 1 }, { status: 201, headers: { b: "2" } });
  show(
    "response",
    made.status,
    made.ok,
    [...made.headers],
    await made.clone().json(),
    await made.text(),
    await failure(made.text()),
    Response.error().type,
    Response.redirect(base, 307).status,
  );
  show(
    "bad responses",
    await thrown(() => new Response("", { status: 99 })),
    await thrown(() => new Response("a", { status: 204 })),
    await failure(new Response("{").json()),
  );
  show("data", await (await fetch("data:text/plain;base64,aMOp")).text(), await new Response("\ufeffmarked").text());
}

async function bodies() {
  for (const body of [
    "h\u00e9",
    new Uint8Array([104, 105, 33]).subarray(1),
    new URLSearchParams({ a: "b c" }),
    new Blob(["a", "b"], { type: "text/csv" }),
  ])
    show("body", await echo({ method: "PUT", body }));
  show("upload", await echo({ method: "POST", body: streamOf("a", "b"), duplex: "half" }));
  const large = new Uint8Array(3_000_000).map((_, i) => i % 251);
  const back = new Uint8Array(await (await fetch(base + "/mirror", { method: "POST", body: large })).arrayBuffer());
  show(
    "large",
    back.length,
    back.every((byte, i) => byte === large[i]),
  );
  const form = new FormData();
  form.append("field", "v\u00e9");
  form.append("file", new Blob(["content"], { type: "text/plain" }), "a.txt");
  const parsed = await (await fetch(base + "/mirror", { method: "POST", body: form })).formData();
  show("form", parsed.get("field"), parsed.get("file").name, await parsed.get("file").text());
  const teapot = await fetch(base + "/status/418");
  show(
    "status",
    teapot.status,
    teapot.statusText,
    teapot.ok,
    teapot.headers.getSetCookie(),
    await thrown(() => teapot.headers.set("a", "b")),
    (await teapot.blob()).size,
  );
  show("none", (await fetch(base + "/status/204")).body, (await fetch(base + "/echo", { method: "HEAD" })).body);
  show("broken", await failure((await fetch(base + "/broken")).text()));
  show(
    "many",
    new Set(
      await Promise.all(
        Array.from({ length: 200 }, async (_, i) => (await echo({ method: "POST", body: `${i}` })).body),
      ),
    ).size,
  );
}

async function redirects() {
  for (const status of [301, 303, 307]) {
    const response = await fetch(`${base}/status/${status}?to=/echo`, {
      method: "POST",
      body: "kept",
      headers: { authorization: "mine" },
    });
    show("redirect", response.redirected, response.url.slice(base.length), await response.json());
  }
  show("elsewhere", await echo({ headers: { authorization: "mine", "x-one": "1" } }, `/status/302?to=${other}/echo`));
  const manual = await fetch(base + "/status/302?to=/echo", { redirect: "manual" });
  show("manual", manual.status, manual.headers.get("location"));
  show(
    "refused",
    await failure(echo({ redirect: "error" }, "/status/302?to=/echo")),
    await failure(fetch(base + "/loop")),
    await failure(echo({ method: "POST", body: streamOf("a"), duplex: "half" }, "/status/307?to=/echo")),
  );
}

async function streams() {
  for await (const text of (await fetch(base + "/endless")).body.pipeThrough(new TextDecoderStream())) {
    show("first", text);
    break;
  }
  const controller = new AbortController();
  const reader = (await fetch(base + "/endless", { signal: controller.signal })).body.getReader();
  await reader.read();
  controller.abort();
  show(
    "abort",
    await failure(reader.read()),
    await failure(fetch(base, { signal: controller.signal })),
    await failure(fetch(base + "/silent", { signal: AbortSignal.timeout(20) })),
  );
}

messages().then(bodies).then(redirects).then(streams);
