// The steps come in order, mostly on one sandbox.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { get } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { AuthenticationError, CommandExitError, NotFoundError, Sandbox, Template, TimeoutError } from "e2b";

const { E2B_API_URL, E2B_API_KEY, SITE } = process.env;
const metadata = { "team name": "a&b=c%20é", language: "js" };
const box = await Sandbox.create({ metadata, envs: { WHO: "ana" } });
const sh = async (line, options) => (await box.commands.run(line, options)).stdout;
const listed = async (query) => (await Sandbox.list({ query }).nextItems()).map((info) => info.sandboxId);
async function until(holds) {
  for (const deadline = Date.now() + 60_000; !(await holds()); await pause(50))
    assert.ok(Date.now() < deadline, `still waiting for ${holds}`);
}

test("lifecycle and metadata", async () => {
  assert.deepEqual((await box.getInfo()).metadata, metadata);
  assert.deepEqual(await listed({ metadata }), [box.sandboxId]);
  assert.deepEqual(await listed({ metadata: { "team name": "a" } }), []);
  assert.ok((await box.getMetrics())[0].memTotal > 0);
  const brief = await Sandbox.create({ apiKey: `e2b_${Buffer.from(E2B_API_KEY).toString("hex")}` });
  await brief.setTimeout(1000);
  await until(async () => !(await brief.isRunning()));
  await assert.rejects(Sandbox.connect(brief.sandboxId), NotFoundError);
  await assert.rejects(Sandbox.create({ apiKey: "e2b_00" }), AuthenticationError);
});

test("commands", async () => {
  assert.equal(
    await sh('echo "$USER $PWD $WHO $X"; sudo id -un', { envs: { X: "é" } }),
    "user /home/user ana é\nroot\n",
  );
  assert.equal(await sh("id -un; pwd", { user: "root", cwd: "/etc" }), "root\n/etc\n");
  assert.equal((await sh("head -c 5000000 /dev/zero")).length, 5_000_000);
  await assert.rejects(
    sh("echo no >&2; exit 3"),
    (error) => error instanceof CommandExitError && error.exitCode === 3 && error.stderr === "no\n",
  );
  await assert.rejects(sh("sleep 100", { timeoutMs: 500 }), TimeoutError);
  const cat = await box.commands.run("cat", { background: true, stdin: true });
  await cat.disconnect();
  const again = await box.commands.connect(cat.pid);
  await box.commands.sendStdin(cat.pid, "line");
  await box.commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, "line");
  assert.equal(await box.commands.kill(cat.pid), false);
});

test("PTYs", async () => {
  let screen = "";
  const pty = await box.pty.create({ cols: 80, rows: 24, onData: (data) => void (screen += Buffer.from(data)) });
  await box.pty.resize(pty.pid, { cols: 91, rows: 17 });
  await box.pty.sendInput(pty.pid, Buffer.from("stty size; exit\n"));
  await pty.wait();
  assert.match(screen, /17 91/);
});

test("files and watches", async () => {
  const seen = [];
  const watch = await box.files.watchDir("/home/user", ({ type, name }) => void seen.push(`${type} ${name}`), {
    recursive: true,
  });
  const bytes = new Uint8Array(randomBytes(3 << 20));
  await box.files.makeDir("d");
  await box.files.write([
    { path: 'd/a "é".bin', data: bytes.buffer },
    { path: "/etc/extra/b", data: "\ufeffb\r\n" },
  ]);
  assert.deepEqual(await box.files.read('/home/user/d/a "é".bin', { format: "bytes" }), bytes);
  assert.equal(await sh("wc -c </etc/extra/b; echo guest >d/c"), "6\n");
  await until(() => seen.includes("create d/c"));
  await watch.stop();
  await box.files.rename("d/c", "e/c");
  assert.deepEqual(
    (await box.files.list("e")).map(({ path, size, owner }) => [path, size, owner]),
    [["/home/user/e/c", 6, "user"]],
  );
  await box.files.remove("d");
  await assert.rejects(box.files.read("d/x"), NotFoundError);
});

test("network rules", async () => {
  const curl = `curl -sS ${SITE} || true`;
  const host = new URL(SITE).hostname;
  await box.updateNetwork({ denyOut: ["0.0.0.0/0"] });
  assert.doesNotMatch(await sh(curl), /^key/);
  await box.updateNetwork({
    allowOut: [host],
    denyOut: ["0.0.0.0/0"],
    rules: { [host]: [{ transform: { headers: { Key: "open-sesame" } } }] },
  });
  assert.equal(await sh(curl), "key true");
});

test("pause and resume keep processes, and a port has a host name", async () => {
  await box.commands.run("python3 -m http.server 8000 -d e", { background: true });
  await sh("until curl -s localhost:8000; do sleep 0.1; done");
  await box.pause();
  assert.equal(await box.isRunning(), false);
  assert.deepEqual(await listed({ metadata, state: ["paused"] }), [box.sandboxId]);
  await Sandbox.connect(box.sandboxId);
  assert.equal(
    await text(
      await new Promise((resolve) => get(`${E2B_API_URL}/c`, { headers: { Host: box.getHost(8000) } }, resolve)),
    ),
    "guest\n",
  );
});

test("snapshots", async () => {
  const { snapshotId } = await box.createSnapshot();
  await box.files.write("e/c", "later");
  const copy = await Sandbox.create(snapshotId);
  assert.equal((await copy.commands.run("curl -s localhost:8000/c")).stdout, "guest\n");
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  assert.equal(await copy.kill(), true);
});

test("the home directory outlives the VM's disk", async () => {
  await sh("echo kept >~/.history");
  const restart = await fetch(`${E2B_API_URL}/v1/sandboxes/${box.sandboxId}/restart`, {
    method: "POST",
    headers: { Authorization: `Bearer ${E2B_API_KEY}` },
    body: '{"resetSystem": true}',
  });
  assert.equal(restart.status, 200);
  assert.equal(await sh("cat ~/.history; test ! -e /etc/extra"), "kept\n");
});

test("what is not supported is refused by name", async () => {
  await assert.rejects(box.files.write("m", "", { metadata: { a: "b" } }), /does not support E2B's metadata on files/);
  await assert.rejects(
    box.files.watchDir("/tmp", () => {}),
    /does not support E2B's watches outside/,
  );
  await assert.rejects(
    Sandbox.create({ volumeMounts: { "/mnt": "v" } }),
    /does not support E2B's option "volumeMounts"/,
  );
  await assert.rejects(Template.build(Template().fromBaseImage(), "mine"), /does not support E2B's template builds/);
  assert.equal(await box.kill(), true);
  assert.equal(await box.kill(), false);
});

test("the code interpreter", async () => {
  const notebook = await Interpreter.create();
  await notebook.runCode("x = 1");
  const lines = [];
  assert.equal(
    (await notebook.runCode("print('é'); x + 1", { onStdout: ({ line }) => void lines.push(line) })).text,
    "2",
  );
  assert.equal(lines.join(""), "é\n");
  const { results } = await notebook.runCode(
    "import pandas as pd\nframe = pd.DataFrame({'a': [1, 2]}); frame.plot(); frame",
  );
  assert.match(results.find((result) => result.isMainResult).html, /<table/);
  assert.match(results.find((result) => result.png).png, /^iVBOR/);
  assert.equal((await notebook.runCode("1 / 0")).error.name, "ZeroDivisionError");
  await assert.rejects(notebook.runCode("x = 5\nwhile True: pass", { timeoutMs: 2000 }), TimeoutError);
  assert.equal((await notebook.runCode("x")).text, "5");
  const context = await notebook.createCodeContext({ cwd: "/tmp" });
  assert.equal(
    (await notebook.runCode("import os; [os.getcwd(), 'x' in dir()]", { context })).results[0].json.join(),
    "/tmp,false",
  );
  await notebook.removeCodeContext(context);
  assert.equal((await notebook.runCode("6 * 7", { language: "js" })).text, "42");
  assert.deepEqual((await notebook.runCode("echo $PWD", { language: "bash" })).logs.stdout, ["/home/user\n"]);
  await notebook.kill();
});
