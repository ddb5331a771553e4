// Tests of the client's own logic, against scripted nodes. Build the SDK first; "make test-sdks" does both.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { Sandbar } from "../dist/index.js";

/** Starts a server that expects exactly the given requests in order. Each step is ["METHOD target", respond]. */
async function scriptedNode(t, ...steps) {
  const expected = steps.map(([request]) => request);
  const received = [];
  const server = createServer((request, response) => {
    if (request.url === "/healthz") return response.end();
    const [, respond] = steps[received.length] ?? ["", refuse(418, "unexpected")];
    received.push(`${request.method} ${request.url.replace("/v1/sandboxes/", "")}`);
    request.resume().on("end", () => respond(response, request));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close().closeAllConnections();
    assert.deepEqual(received, expected);
  });
  return `http://127.0.0.1:${server.address().port}`;
}

async function scriptedSandbox(t, spec, ...steps) {
  return new Sandbar({ url: await scriptedNode(t, ...steps), token: "secret" }).getSandbox("a", spec);
}

async function stoppedNode() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  await once(server.close(), "close");
  return url;
}

const reply = (body) => (response) => response.end(body);
const refuse = (status, code) => (response) => response.writeHead(status).end(JSON.stringify({ status, code }));
const hangUp = (response) => response.destroy();
const stdout = (text) => `event: stdout\ndata: {"data": "${btoa(text)}"}\n\n`;

test("a request whose answer is lost is repeated only if that is safe", async (t) => {
  const mkdir = "PUT a/dir?path=d";
  const box = await scriptedSandbox(t, undefined, ["POST a/rename", hangUp], [mkdir, hangUp], [mkdir, reply()]);
  await assert.rejects(box.files.rename("x", "y"), { name: "OutcomeUnknownError" });
  await box.files.mkdir("d");
});

test("a request moves past a stopped node and a node that refuses it", async (t) => {
  const draining = await scriptedNode(t, ["POST a/rename", refuse(503, "unavailable")]);
  const healthy = await scriptedNode(t, ["POST a/rename", reply()], ["POST a/rename", reply()]);
  const url = [await stoppedNode(), draining, healthy];
  const { files } = new Sandbar({ url, token: "secret", retryForMs: 0 }).getSandbox("a");
  await files.rename("x", "y");
  await files.rename("x", "y");
});

test("retries end with an UnavailableError", async () => {
  const box = new Sandbar({ url: await stoppedNode(), token: "secret", retryForMs: 1 }).getSandbox("a");
  await assert.rejects(box.sleep(), { name: "UnavailableError", status: 0 });
});

test("a handle applies its spec once, again after a deletion, and never to destroy the sandbox", async (t) => {
  const mkdir = "PUT a/dir?path=d&existing=true";
  const box = await scriptedSandbox(
    t,
    { size: "s" },
    ["DELETE a", reply()],
    ["PUT a", refuse(409, "spec_conflict")],
    ["PATCH a?keepNetwork=true", reply("{}")],
    [mkdir, reply()],
    [mkdir, refuse(404, "sandbox_not_found")],
    ["PUT a", reply("{}")],
    [mkdir, reply()],
  );
  await box.destroy();
  await box.files.mkdir("d");
  await box.files.mkdir("d");
});

test("a broken download continues at the same byte", async (t) => {
  let first;
  const start = (response) => (first = response.setHeader("ETag", '"v1"')).write("abc");
  const rest = (response, { headers }) =>
    response.writeHead(headers.range === "bytes=2-" && headers["if-range"] === '"v1"' ? 206 : 200).end("cdef");
  const box = await scriptedSandbox(t, undefined, ["GET a/files?path=f", start], ["GET a/files?path=f", rest]);
  let text = "";
  for await (const chunk of box.files.stream("f")) {
    text += Buffer.from(chunk);
    first.destroy();
  }
  assert.equal(text, "abcdef");
});

test("a broken command continues only with a key, and repeats no output", async (t) => {
  const endsEarly = ["POST a/exec", reply(stdout("abc"))];
  const replay = ["POST a/exec", reply(`${stdout("ab")}${stdout("cde")}event: result\ndata: {"exitCode": 3}\n\n`)];
  const box = await scriptedSandbox(t, undefined, endsEarly, replay, endsEarly);
  const result = await box.exec("x", { idempotencyKey: "k" });
  assert.deepEqual([result.stdout, result.exitCode], ["abcde", 3]);
  await assert.rejects(box.exec("x"), { name: "OutcomeUnknownError" });
});

test("a list follows its cursor", async (t) => {
  const box = await scriptedSandbox(
    t,
    undefined,
    ["GET a/dir?path=d", reply('{"entries": [1, 2], "nextCursor": "c"}')],
    ["GET a/dir?path=d&cursor=c", reply('{"entries": [3]}')],
  );
  assert.deepEqual(await box.files.list("d"), [1, 2, 3]);
});

test("a result keeps an integer that a number cannot hold", async (t) => {
  const json = '{"result": [12345678901234567891, "12345678901234567891", 1.5]}';
  const box = await scriptedSandbox(t, undefined, ["POST a/run", reply(json)]);
  assert.deepEqual((await box.runCode("x")).result, [12345678901234567891n, "12345678901234567891", 1.5]);
});

test("a name that a URL would resolve is refused locally", async (t) => {
  const client = new Sandbar({ url: await scriptedNode(t), token: "secret" });
  for (const name of ["", ".", ".."]) {
    assert.throws(() => client.getSandbox(name), { name: "InvalidRequestError" });
    await assert.rejects(client.deleteSecret(name), { name: "InvalidRequestError" });
  }
});
