import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const { SANDBAR_URL, SANDBAR_TOKEN } = process.env;
const bearer = (token) => ({ headers: { Authorization: `Bearer ${token}` } });
const overHTTP = (query, token) =>
  new StreamableHTTPClientTransport(new URL(`${SANDBAR_URL}/v1/mcp${query}`), { requestInit: bearer(token) });
const { token } = await (
  await fetch(`${SANDBAR_URL}/v1/tokens`, {
    method: "POST",
    body: '{"namespace": "default", "sandbox": "a&b"}',
    ...bearer(SANDBAR_TOKEN),
  })
).json();

async function connect(t, transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  t.after(() => client.close());
  const call = (name, given) => client.callTool({ name, arguments: given }, undefined, { timeout: 600_000 });
  return { client, call, says: async (name, given) => (await call(name, given)).content[0].text };
}

test("over HTTP, bound by a token", async (t) => {
  const { client, call, says } = await connect(t, overHTTP("", token));
  const { tools } = await client.listTools();
  assert.deepEqual(tools.map(({ name }) => name).sort(), [
    "list_files",
    "read_file",
    "run_code",
    "run_command",
    "write_file",
  ]);
  assert.doesNotMatch(JSON.stringify(tools.map(({ inputSchema }) => Object.keys(inputSchema.properties))), /sandbox/);
  assert.equal(await says("list_files", {}), "There are no files.");
  assert.equal(
    (await call("run_code", { code: "1", sandbox: "other" }).catch(() => ({ isError: true }))).isError,
    true,
  );
  await call("write_file", { path: "d/é.txt", content: "one\n".repeat(10_000) });
  assert.match(await says("read_file", { path: "d/é.txt" }), /^one\n[^]*call again with offset 32000/);
  assert.equal(await says("run_code", { code: "console.log(1); 6 * 7", language: "javascript" }), "1\nResult: 42");

  const long = await call("run_command", { command: "seq 100000; printf '\\e[31mbad\\e[0m' >&2; exit 2" });
  assert.match(long.content[0].text, /^1\n2\n[^]*bytes left out[^]*\n100000\nstderr:\nbad\nExit code 2/);
  assert.ok(long.isError && long.content[0].text.length < 13_000);
  const chart = await call("run_code", {
    code: "import matplotlib.pyplot as plt\nkept = 3; plt.plot([1, 2]); plt.savefig('c.png')",
    timeout_seconds: 600,
  });
  assert.deepEqual([chart.content[1].mimeType, chart.content[1].data.slice(0, 5)], ["image/png", "iVBOR"]);
  assert.match(await says("run_code", { code: "kept / 0" }), /ZeroDivisionError/);
});

test("over stdio, bound by a flag", async (t) => {
  const { client, call, says } = await connect(
    t,
    new StdioClientTransport({ command: "sandbar", args: ["mcp", "--sandbox", "a&b"], env: process.env }),
  );
  assert.equal((await client.listTools()).tools.length, 5);
  assert.equal(await says("run_code", { code: "kept" }), "Result: 3");
  assert.equal((await call("read_file", { path: "c.png" })).content[1].type, "image");
  assert.equal((await call("read_file", { path: "none" })).isError, true);
});

test("no other sandbox can be chosen, and one must be", async (t) => {
  await assert.rejects(connect(t, overHTTP("?sandbox=other", token)), /reaches only sandbox/);
  await assert.rejects(connect(t, overHTTP("", SANDBAR_TOKEN)), /name a sandbox/);
  await assert.rejects(connect(t, overHTTP("?sandbox=a", "wrong")), /unauthorized/);
});
