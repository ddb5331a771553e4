// Each SDK has this scenario. TestEachSDK installs the package, and kills the first node at /halfway.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import * as sdk from "@sandbar-edge/sdk";
import { SandbarExecutor } from "@sandbar-edge/sdk/codemode";

const { getSandbox, temporarySandbox, Sandbar } = sdk;
const { CONTROL, SITE, SANDBAR_URL } = process.env;
const control = async (path) => (await fetch(CONTROL + path)).text();
const fails = (promise, kind, code) =>
  assert.rejects(
    promise,
    (error) => (assert.ok(error instanceof kind, error.stack), assert.equal(error.code, code), true),
  );
const gives = async (box, code, want, options) =>
  assert.deepEqual(await box.runCode(code, options).then(({ result, error }) => error ?? result), want);
async function until(items, holds) {
  for (const iterator = items[Symbol.asyncIterator](); ;) {
    const { done, value } = await iterator.next();
    assert.ok(!done, `it ended before ${holds}`);
    if (holds(value)) return;
  }
}
async function shows(terminal, text) {
  let seen = "";
  await until(terminal, (data) => (seen += Buffer.from(data)).includes(text));
  return seen;
}

// The spec comes before whichever request is first, and again after a deletion.
const name = "ts|Ana-B_c/é?#%";
const spec = { region: "b", size: "nano", env: { WHO: "ana" }, labels: { sdk: "ts" } };
const box = getSandbox(name, spec);
await Promise.all([gives(box, "process.env.WHO", "ana"), box.files.write("first", ""), gives(box, "6 * 7", 42)]);
await getSandbox(name).destroy();
await gives(box, "process.env.WHO", "ana");
await getSandbox(name).destroy();
await gives(box, "await env.same(process.env.WHO)", "ana", { bindings: { same: (value) => value } });
await gives(getSandbox(name, { env: { MORE: "1" } }), "process.env.MORE", "1");
await fails(getSandbox(name, { template: "other" }).runCode("1"), sdk.ConflictError, "spec_conflict");
await fails(getSandbox("ts-none").info(), sdk.NotFoundError, "sandbox_not_found");
await fails(box.runCode("1", { timeout: 1 }), sdk.InvalidRequestError, "invalid_request");
await fails(
  new Sandbar({ token: "wrong" }).runCode("await env.f()", { bindings: { f() {} } }),
  sdk.AccessError,
  "unauthorized",
);
assert.throws(() => getSandbox(".."), sdk.InvalidRequestError);
await fails(box.unexposePort("../../ts-none"), sdk.InvalidRequestError, "invalid_request");

// Runs, and bindings.
assert.equal((await box.runCode("null.x")).error.name, "TypeError");
await gives(new Sandbar(), "input.n + 1", 2, { input: { n: 1 } });
const db = { query: async (text, size) => text.repeat(size), fail: () => Promise.reject(new Error("no such table")) };
await gives(
  box,
  "[...await Promise.all([1, 200, 70000].map(async (n) => (await env.db.query('é'.repeat(n), 2)).length)), " +
    "await env.db.fail().catch((e) => e.message.includes('no such table'))]",
  [2, 400, 140000, true],
  { bindings: { db } },
);
const executor = new SandbarExecutor();
assert.deepEqual(
  await executor.execute(
    "```js\nasync () => { console.log('hi'); return twice(await tools.list_files({ n: 2 })) };\n```",
    [{ name: "tools", fns: { "list-files": ({ n }) => n }, prelude: "const twice = (n) => 2 * n" }],
  ),
  { result: 4, logs: ["hi"] },
);
assert.match((await executor.execute("async () => codemode.f()", { f: db.fail })).error, /no such table/);
assert.match(
  (await new SandbarExecutor({ runner: new Sandbar({ token: "wrong" }) }).execute("() => 1", [])).error,
  /token/,
);

// Files.
const bytes = new Uint8Array(randomBytes(24 << 20));
await box.files.write("d/large", new Blob([bytes]).stream());
await box.files.write("d/a b+&.sh", "\ufeffé\r\n", { mode: 0o750 });
await fails(box.files.write("d/large", "", { exclusive: true }), sdk.ConflictError, "precondition_failed");
assert.equal(await box.files.readText("d/a b+&.sh"), "\ufeffé\r\n");
await box.files.mkdir("d/e/f");
await box.files.rename("d/a b+&.sh", "d/moved");
assert.deepEqual(
  (await box.files.list("d")).map((entry) => entry.name),
  ["e", "large", "moved"],
);
assert.equal((await box.files.stat("d/moved")).mode, 0o750);
await box.files.remove("d/e", { recursive: true });
assert.equal(await box.files.exists("d/e"), false);
await fails(box.files.read("d/e"), sdk.NotFoundError, "file_not_found");

// The network.
const visit = `await fetch("${SITE}").then((r) => r.text(), () => "denied")`;
await gives(box, visit, "denied");
await new Sandbar().setSecret("ts", "s3cret-value", { hosts: ["site.test"] });
await box.setNetwork({ rules: [{ host: "site.test", cleartext: true, headers: { Key: "${secret:ts}" } }] });
await gives(box, visit, "welcome");
const stale = await getSandbox(name, { network: { preset: "open" }, labels: { stale: "yes" } }).create();
assert.deepEqual([stale.spec.network.preset, stale.spec.labels.stale, stale.networkPinned], ["locked", "yes", true]);

// Integers arrive exactly.
const exact = { n: 1234567890123456789n, text: "1234567890123456789", small: [2 ** 60, 0.1234567890123456] };
const python =
  '{"n": 1234567890123456789, "text": "1234567890123456789", "small": [1152921504606847000, 0.1234567890123456]}';
await gives(box, python, exact, { language: "python" });
await gives(box, python, exact, { language: "python", onStdout() {} });

// Commands.
const done = await box.exec(["sh", "-c", 'od -An -tx1; echo "$1 $WHO" >&2; exit 3', "sh", "$HOME"], {
  stdin: Uint8Array.of(255, 0),
});
assert.deepEqual([done.stdout, done.stderr, done.exitCode], [" ff 00\n", "$HOME ana\n", 3]);
const pieces = [];
assert.equal(
  (await box.exec("printf '\\303'; sleep 0.2; printf '\\251'", { onStdout: (text) => pieces.push(text) })).stdout,
  "é",
);
assert.deepEqual(pieces, ["é"]);
for await (const event of box.execStream("echo; exec sleep 777")) if (event.type === "stdout") break;
await assert.rejects(box.exec("exec sleep 777", { signal: AbortSignal.timeout(300) }), { name: "TimeoutError" });
assert.equal((await box.exec("while pgrep -f 'sleep 77[7]'; do sleep 0.1; done", { timeoutMs: 60_000 })).exitCode, 0);
await box.exec(
  "git init -qb trunk /tmp/lib.git && cd /tmp/lib.git && echo hi >f && git add f && " +
    "git -c user.name=u -c user.email=u@example.com commit -qm f",
);
assert.equal(
  await box.files.readText(`${await box.gitCheckout("file:///tmp/lib.git", { branch: "trunk", depth: 1 })}/f`),
  "hi\n",
);
await fails(box.gitCheckout("--upload-pack=touch", { dir: "x" }), sdk.CommandError, "command_failed");

// Processes and previews.
const server = await box.startProcess("echo 'port (8000)'; exec python3 -m http.server 8000 -d lib");
assert.equal(await server.waitForLog("(8000)"), "port (8000)");
await server.waitForPort(8000);
assert.equal(
  await control(`/visit?url=${encodeURIComponent((await box.exposePort(8000, { public: true })).url + "f")}`),
  "hi\n",
);
await fails(server.waitForLog(/never/i, { timeoutMs: 50 }), sdk.WaitTimeoutError, "wait_timeout");
await server.kill();
assert.equal((await server.waitForExit()).signal, "SIGTERM");
await fails(server.waitForPort(8001), sdk.ProcessExitedError, "process_exited");

// Snapshots, forks and the scoped form.
const scratch = await temporarySandbox({ region: "b", labels: { scratch: "ts" } });
await scratch.files.write("f", "before");
const snapshot = await scratch.snapshot("one");
const fork = await scratch.fork("ts-fork");
await scratch.files.write("f", "after");
await scratch.restore(snapshot.id);
assert.deepEqual([await scratch.files.readText("f"), await fork.files.readText("f")], ["before", "before"]);
await scratch[Symbol.asyncDispose]();
const left = [];
for await (const info of new Sandbar().listSandboxes({ labels: { scratch: "ts" } })) left.push(info.name);
assert.deepEqual(left, ["ts-fork"]);
await fork.destroy();
await fails(fork.runCode("1"), sdk.NotFoundError, "sandbox_not_found");

// All of these go through the first node, which also owns doomed.
const doomed = getSandbox("ts-doomed", { region: "a" });
await gives(doomed, "var lost = 1; require('fs').writeFileSync('kept', 'yes')", null);
const cat = await box.startProcess("cat");
const log = cat.streamLogs();
await cat.write("one\n");
assert.equal((await log.next()).value.text, "one\n");
const watcher = await box.watch();
const terminal = await box.terminal({ cols: 91, rows: 17 });
terminal.write("stty size; read -r; echo gap$((1 + 1))\r");
await shows(terminal, "17 91");
const once = (file) => `echo x >>/tmp/${file}; echo begun; until test -e go; do sleep 0.1; done; cat /tmp/${file}`;
const [keyed, bare] = [box.execStream(once("keyed"), { idempotencyKey: "k" }), box.execStream(once("bare"))];
const alone = new Sandbar({ url: SANDBAR_URL.split(",")[0], retryForMs: 100 });
const stranded = alone.getSandbox(name).execStream(once("stranded"), { idempotencyKey: "s" });
for (const stream of [keyed, bare, stranded]) assert.equal((await stream.next()).value.text, "begun\n");
const download = box.files.stream("d/large");
const parts = [(await download.next()).value];

await control("/halfway");

for (const stream of [bare, stranded]) await fails(stream.next(), sdk.OutcomeUnknownError, "outcome_unknown");
await gives(doomed, "typeof lost + require('fs').readFileSync('kept')", "undefinedyes");
await cat.write("two\n", { close: true });
await until(watcher, (change) => change.type === "overflow");
await box.files.write("go", "");
await until(watcher, (change) => change.path === "/workspace/go");
watcher.close();
for (const [stream, want] of [
  [log, "two\n"],
  [keyed, "x\n"],
]) {
  let text = "";
  for await (const event of stream) text += event.text ?? "";
  assert.equal(text, want);
}
assert.equal((await box.exec("cat /tmp/bare")).stdout, "x\n");
for await (const part of download) parts.push(part);
assert.ok(Buffer.concat(parts).equals(bytes));
const other = await box.terminal();
other.write("\r");
other.close();
assert.doesNotMatch(await shows(terminal, "gap2"), /17 91/);
terminal.write("exit 5\r");
for await (const data of terminal) assert.ok(data.length > 0);
assert.equal(terminal.exitCode, 5);
await box.restart();
await fails(cat.info(), sdk.NotFoundError, "not_found");
await fails(alone.runCode("1"), sdk.UnavailableError, "unavailable");
await box.destroy();
