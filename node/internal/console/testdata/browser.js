// These tests run in order on one cluster, and each builds on the tests before it.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, test as plainTest } from "node:test";
import { api, balancer, enter, ENTRY_PID, link, look, nodes, openBrowser, screen, sees, site, until } from "./rig.js";

const front = await balancer();
const { context, faults, close } = await openBrowser();
const page = await context.newPage();
after(close);

let failed = false;
/** A step builds on those before it, so after a failure the rest fail at once. */
const test = (name, step) =>
  plainTest(name, async () => {
    assert.ok(!failed, "an earlier step failed");
    failed = true;
    await step();
    failed = false;
  });

const hostile = `<img src=x onerror=alert(1)>"'%/?#`;
const click = (name, role = "link") => page.getByRole(role, { name, exact: true }).first().click();
const shows = (text) => page.getByText(text).first().waitFor();
const live = (viewer) => viewer.locator(".window .status", { hasText: "live" }).waitFor();
const ticket = async (body) => (await api("POST", "S/user-123/tickets", body)).ticket;

test("a wrong token is refused, and the printed link signs in", async () => {
  await page.goto(front);
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await shows("unknown, expired or revoked");
  await look(page, "sign-in");
  await page.goto(link.replace(nodes[0], front));
  await shows("sandbar run user-123");
  assert.equal(page.url(), `${front}/`);
  await look(page, "empty");
});

test("sandboxes across regions can be paged and searched", async () => {
  const regions = ["us-east", "eu-west", "ap-south"];
  await api("PUT", "S/user-123", { region: "eu-west", size: "s", labels: { plan: "pro" } });
  await api("PUT", `S/${encodeURIComponent(`z${hostile}`)}`, { labels: { "<b>": hostile } });
  for (let i = 1; i < 30; i++) {
    await api("PUT", `S/user-${123 + 7 * i}`, { region: regions[i % 3], labels: { plan: i % 4 ? "free" : "pro" } });
    if (i % 3 !== 1 && i < 12) await api("POST", `S/user-${123 + 7 * i}/run`, { code: "1" });
  }
  await api("POST", "S/user-123/exec", { command: "git init -q ." });
  for (const text of [...regions, "Healthy", "31 sandboxes"]) await shows(text);
  await page.getByRole("row", { name: /user-123.*running.*eu-west/ }).waitFor();
  await look(page, "overview");
  await click("Next", "button");
  await click(`z${hostile}`);
  await page.getByRole("heading", { name: `z${hostile}` }).waitFor();
  await click("← Sandboxes");
  await page.getByLabel("Search sandboxes").fill("USER-12");
  await page.waitForFunction(() => document.querySelectorAll("tbody tr").length === 1);
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "user-123" }).waitFor();
});

test("the agent's commands scroll by", async () => {
  await sees(page, "git init");
  await api("POST", "S/user-123/run", {
    code:
      'const rows = [["north", 1280], ["south", 940], ["east", 1715]];\n' +
      'require("fs").writeFileSync("sales.csv", rows.join("\\n"));\nrows.length',
  });
  await api(
    "PUT",
    "S/user-123/files?path=report.py",
    'import csv\nfor region, total in csv.reader(open("sales.csv")):\n' +
      '    print(f"{region:6} {total:>5} " + "#" * (int(total) // 50))\n',
  );
  await api("POST", "S/user-123/exec", { command: "python3 report.py" });
  await api("POST", "S/user-123/processes", { command: "python3 -um http.server 3000" });
  assert.match(await sees(page, "Serving HTTP"), /= 3\n.*done[^]*> python3 report.py[^]*east +1715 #+\n.*exit 0/);
  await look(page, "activity");
});

test("a shell is the same after a reload, for a second viewer, and after its entry node dies", async () => {
  await click("Terminals");
  await shows("No terminals yet");
  await look(page, "no-terminals");
  await click("New shell", "button");
  await sees(page, "user@sandbox");
  await enter(page, `printf '\\e[6n\\e[c\\e]52;c;eA==\\a'; read -rsd c; read -rst 1 -n 1; echo "more: $?"; ls -la`);
  await sees(page, "more: 142");
  await sees(page, "sales.csv");
  await look(page, "terminal");
  await enter(page, "yes");
  await until(page, (text) => text.startsWith("y\ny\n"));
  await page.keyboard.press("Control+c");
  await sees(page, "user@sandbox");

  await enter(page, "clear; echo behind; seq -f '%g é漢' 99999 | less");
  await sees(page, "20 é漢");
  await page.keyboard.insertText("Gg".repeat(20) + "500g");
  const before = await until(page, (text) => text.startsWith("500 é漢") && text.endsWith(":"));
  await page.reload();
  await until(page, (text) => text === before);
  const second = await context.newPage();
  await second.goto(link.replace(nodes[0], nodes[2]));
  await second.goto(`${nodes[2]}/#/sandboxes/user-123/terminals`);
  await until(second, (text) => text === before);
  await second.getByLabel("Only watch").check();
  await until(second, (text) => text === before);

  await page.bringToFront();
  process.kill(Number(ENTRY_PID), "SIGKILL");
  await page.locator(".window .status", { hasText: "connecting" }).waitFor();
  await live(page);
  assert.equal(await screen(page), before);
  await page.keyboard.press("q");
  await until(page, (text) => text.startsWith("behind\n"));
  await enter(page, "top -d 0.5");
  await sees(second, "PID USER");
  await second.reload();
  await sees(second, "PID USER");
  await second.close();
  await page.keyboard.press("q");
  await page.keyboard.press("Control+]");
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "Terminals");
  await click("New JavaScript REPL", "button");
  await sees(page, "Ctrl-D ends");
  await enter(page, "rows[2]");
  await sees(page, '["east",1715]');
  await page.keyboard.press("Control+d");
  await shows("Exited with 0");
  assert.equal((await api("GET", "S/user-123")).node, "dev-2");
});

test("the other tabs do their jobs, and show names and output as text", async () => {
  await click("Code");
  await page.getByLabel("Code").fill(`console.log(${JSON.stringify(hostile)});\n({ best: rows.at(-1) })`);
  await page.keyboard.press("Control+Enter");
  await page.locator(".output", { hasText: /<img src=x[^]*1715/ }).waitFor();
  await look(page, "code");
  await page.getByLabel("Language").selectOption("python");
  const svg =
    '<svg xmlns="http://www.w3.org/2000/svg" width="80" height="80" onload="alert(1)">' +
    '<circle r="40" cx="40" cy="40"/></svg>';
  await page.getByLabel("Code").fill(`import matplotlib.pyplot as plt
from IPython.display import HTML, SVG, display
plt.bar(["Oslo", "Bern"], [20, 22])
display(HTML(${JSON.stringify(hostile)}), SVG('${svg}'))
{"total": 42, "id": 1234567890123456789}`);
  await click("Run", "button");
  const drawn = () =>
    page.waitForFunction(
      () => [...document.querySelectorAll(".picture")].filter((image) => image.naturalWidth >= 80).length === 2,
    );
  await drawn();
  await page.locator(".value", { hasText: "1234567890123456789" }).waitFor();
  await look(page, "python");
  await click("Charts");
  await page.locator(".gallery").waitFor();
  await drawn();
  await look(page, "charts");

  await click("Files");
  const file = {
    name: "<b onmouseover=alert(1)>é #?.html",
    mimeType: "text/html",
    buffer: Buffer.from("\ufeff<script>alert(1)</script>\r\n"),
  };
  await shows("sales.csv");
  await page.locator("input[type=file]").setInputFiles(file);
  await shows(file.name);
  await look(page, "files");
  await click(file.name);
  await shows("<script>alert(1)</script>");
  const [saved] = await Promise.all([page.waitForEvent("download"), click("Download", "button")]);
  assert.deepEqual(readFileSync(await saved.path()), file.buffer);
  await look(page, "file");

  await click("Processes");
  await click("python3 -um http.server 3000");
  await shows("Serving HTTP");
  await look(page, "processes");

  await click("Previews");
  await page.getByLabel("Port").fill("3000");
  await click("Expose", "button");
  await click("3000");
  await page.frameLocator("iframe").getByText("sales.csv").waitFor();
  await look(page, "previews");

  await click("Snapshots");
  await page.getByLabel("Label").fill("before the refactor");
  await click("Take snapshot", "button");
  await page.getByRole("cell", { name: "before the refactor" }).waitFor();
  await look(page, "snapshots");

  await click("Recordings");
  await click("Play js");
  await sees(page, '["east",1715]');
  await look(page, "recordings");
  await page.getByRole("button", { name: "Play", exact: true }).waitFor();
  await page.getByLabel("Position").press("Home");
  await until(page, (text) => !text.includes("east"));

  await api("PUT", "/v1/namespaces/default", {
    rates: { currency: "USD", cpuHour: 0.07, memoryGbHour: 0.009, storedGbMonth: 0.02, egressGb: 0.05 },
  });
  await api("POST", "S/user-123/run", { code: 'await fetch("https://paste.example/new", { method: "POST" })' });
  await click("Audit");
  await shows("snapshot.create");
  await page
    .getByRole("row")
    .filter({ hasText: /egress.request.*POST \S*paste.example\S*new.*policy_denied/s })
    .waitFor();
  await look(page, "audit");

  await click("Metrics");
  await api("POST", "S/user-123/exec", { command: "timeout 2 sh -c 'while :; do :; done'" });
  await page.getByRole("img", { name: /CPU.* [1-9]\d\d?% at most/ }).waitFor();
  await page.getByRole("img", { name: /Memory: [\d.]+\sMiB now/ }).waitFor();
  await shows(/[\d.]+ USD/);
  await look(page, "metrics");
  await page.goto(`${front}/#/namespace`);
  await shows("egress.request");
  await shows(/[\d.]+ USD/);
  await look(page, "namespace");
  assert.equal(await page.locator("main img, main b, main script").count(), 0);
});

const origin = await site({
  // This page is the manual's example "terminals-page".
  "/": () => /```html terminals-page\n([^]*?)```/.exec(readFileSync("../../../docs/guides/terminals.md", "utf8"))[1],
  "/session": async () =>
    JSON.stringify({
      node: front,
      sandbox: "user-123",
      ticket: await ticket({ mode: "control", session: "embedded" }),
      url: (await api("PUT", "S/user-123/ports/5173")).url,
    }),
  "/addon":
    async () => `<link rel="stylesheet" href="/node_modules/@xterm/xterm/css/xterm.css"><body><script type="module">
    import { Terminal } from "/node_modules/@xterm/xterm/lib/xterm.mjs";
    import { SandboxAddon } from "/node_modules/@cloudflare/sandbox/dist/xterm/index.js";
    const terminal = new Terminal({ cols: 91, rows: 17 });
    const addon = new SandboxAddon({
      getWebSocketUrl: ({ sandboxId }) => "${front.replace("http", "ws")}/v1/sandboxes/" + sandboxId +
        "/terminal?ticket=${await ticket({ mode: "control", session: "addon" })}",
      onStateChange: (state, error) => (document.title = error?.message ?? state),
    });
    terminal.loadAddon(addon);
    terminal.open(document.body);
    addon.connect({ sandboxId: "user-123" });
  </script>`,
  "/access": async () =>
    JSON.stringify({ url: nodes, sandbox: "user-123", ticket: await ticket({ mode: "control", session: "sdk" }) }),
  "/sdk": () => `<!doctype html>
    <link rel="stylesheet" href="/node_modules/@xterm/xterm/css/xterm.css"><body><script type="module">
    import { Terminal } from "/node_modules/@xterm/xterm/lib/xterm.mjs";
    import { SandbarAddon } from "/sdk/xterm.js";
    const terminal = new Terminal({ cols: 93, rows: 19 });
    terminal.open(document.body);
    terminal.focus();
    terminal.loadAddon(new SandbarAddon({
      access: async () => (await fetch("/access")).json(),
      onState: ({ state, exitCode = "", error = "" }) => (document.title = [state, exitCode, error].join(" ")),
    }));
  </script>`,
});

test("Cloudflare's addon attaches, and does not start a finished shell again", async () => {
  await page.goto(`${origin}/addon`);
  await sees(page, "user@sandbox");
  await enter(page, "stty size");
  await sees(page, "17 91");
  await page.reload();
  await sees(page, "17 91");
  await page.waitForFunction(() => document.title === "connected");
  const again = page.waitForEvent("websocket");
  await enter(page, "exit 5");
  await (await again).waitForEvent("framereceived", ({ payload }) => payload === '{"type":"exit","code":5}');
});

test("the SDK runs in a page, and its addon outlives a ticket", async () => {
  await page.goto(`${origin}/sdk`);
  await page.waitForFunction(() => document.title === "live");
  const outcome = await page.evaluate(
    async ([url, token]) => {
      const { Sandbar } = await import("/sdk/index.js");
      const run = (token) =>
        new Sandbar({ url, token })
          .getSandbox("user-123")
          .runCode("await env.twice(21)", { bindings: { twice: (n) => 2 * n } });
      const box = new Sandbar({ url, token }).getSandbox("user-123");
      await box.files.write("page.txt", new Blob(["é"]));
      return [
        (await run(token)).result,
        await run("wrong").catch((error) => error.name),
        (await box.exec("cat page.txt")).stdout,
      ];
    },
    [nodes, link.split("#token=")[1]],
  ); // The first of these nodes is dead by now.
  assert.deepEqual(outcome, [42, "AccessError", "é"]);
  await enter(page, "stty size");
  await sees(page, "19 93");
  const again = page.waitForEvent("websocket");
  await api("DELETE", "S/user-123/tickets");
  await again;
  await page.waitForFunction(() => document.title === "live");
  await enter(page, "exit 6");
  await page.waitForFunction(() => document.title === "exited 6");
});

test("the manual's page embeds a terminal, and a Vite server that hot-reloads", async () => {
  await api(
    "PUT",
    "S/user-123/archive?path=app",
    execFileSync("tar", ["-cC", "testdata/vite", "."], { maxBuffer: 1 << 28 }),
  );
  const { id } = await api("POST", "S/user-123/processes", {
    command: "node_modules/.bin/vite --host 127.0.0.1",
    cwd: "app",
  });
  await api("POST", `S/user-123/processes/${id}/wait`, { port: 5173, timeoutMs: 300_000 });
  const connected = page.waitForEvent("console", (message) => message.text() === "[vite] connected.");
  await page.goto(origin);
  await page.frameLocator("iframe").getByText("First draft").waitFor();
  await connected;
  const frame = page.frames()[1];
  const kept = await frame.evaluate(() => {
    window.sameDocument = true;
    document.cookie = "third=party; SameSite=None; Secure";
    return document.cookie + location.search;
  });
  assert.equal(kept, "", "third-party cookies are not blocked, or the frame sees its token");
  await sees(page, "user@sandbox");
  await page.locator("#terminal").click();
  await enter(page, "sed -i s/First/Second/ app/text.js");
  await frame.getByText("Second draft").waitFor();
  assert.ok(await frame.evaluate(() => window.sameDocument));
});

test("no page had a fault", () => assert.deepEqual(faults, []));
